"""Keeps a plugin's faults, and its writes, within bounds."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from trimtab.model.errors import ProviderError, TrimtabError
from trimtab.model.groups import NodeGroup
from trimtab.plugin.manager import PluginError
from trimtab.plugin.provider import Provider

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Not an executor, whose threads would keep the process from ending if the call hangs."""
    answer: Future[T] = Future()

    def work() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return answer


@contextmanager
def blamed_on(provider: str) -> Iterator[None]:
    try:
        yield
    except TrimtabError:
        raise
    except Exception as error:
        raise PluginError(f"the provider {provider} failed: {error!r}") from error


class GuardedProvider:
    """Refuses each write while `guard` gives a reason."""

    def __init__(self, provider: Provider, guard: Callable[[], str | None]) -> None:
        self._provider = provider
        self._guard = guard

    def groups(self) -> Sequence[NodeGroup]:
        return self._provider.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        self._writable().grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        self._writable().remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._writable().give_up(group, count)

    def _writable(self) -> Provider:
        if reason := self._guard():
            raise ProviderError(f"the provider was not called, because {reason}")
        return self._provider
