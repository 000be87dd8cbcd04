"""Errors that reach the user as one message, with no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class TrimtabError(Exception):
    """A failure that the message explains in full. Exit status 1."""


class InputError(TrimtabError):
    """Bad flags, config or files. The message names the file, object, field and fix. Exit status 2."""


class PluginError(TrimtabError):
    """A plugin raised, or returned something other than its hook promises."""


class KubeError(TrimtabError):
    """The API server refused a request with `status`, or did not answer (`status` is 0)."""

    def __init__(self, message: str, *, status: int = 0, causes: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.status = status
        # The types of the causes in the refusal's details, such as NodeCapacity.
        self.causes = causes


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Leaves the block quietly if the API server answers with one of these."""
    try:
        yield
    except KubeError as error:
        if error.status not in statuses:
            raise


class ProviderError(TrimtabError):
    """A provider's call failed. `code` is the cloud's own name for the cause, if it has one."""

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class NoCapacityError(ProviderError):
    """A stockout or an exhausted quota: another group may do better."""


class ThrottledError(ProviderError):
    """Too many calls, or a clash with another writer. Nothing changed, and the same call may work shortly."""


class GoneError(ProviderError):
    """The group no longer exists."""


class RefusedError(ProviderError):
    """No group can safely be made like this one, and trying again will not help. The message says why."""


class DeniedError(ProviderError):
    """A permission is missing. The message names it."""
