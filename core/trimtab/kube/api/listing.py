"""Reading a collection page by page."""

from collections.abc import Callable, Iterator, Mapping

import msgspec

from trimtab.model.errors import KubeError

# Large enough that round trips do not matter, and small enough (about 5 MB of pods) that memory does not.
PAGE_SIZE = 1000


class _ListMetadata(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    token: str = msgspec.field(default="", name="continue")


class ListPage(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None

    def __iter__(self) -> Iterator[msgspec.Raw]:
        """Each item is a view of the whole page: copy one to keep it."""
        return iter(self.items or ())


def pages(read: Callable[[str, Mapping[str, str]], bytes], path: str, params: Mapping[str, str]) -> Iterator[ListPage]:
    """One consistent snapshot. If it expires on the way (KubeError 410), the caller must start again."""
    query = {"limit": str(PAGE_SIZE), **params}
    while True:
        try:
            page = msgspec.json.decode(read(path, query), type=ListPage)
        except msgspec.DecodeError as error:
            raise KubeError(f"GET {path}: the answer is not a list: {error}") from None
        yield page
        # A short or empty page need not be the last.
        if not page.metadata.token:
            return
        query["continue"] = page.metadata.token
