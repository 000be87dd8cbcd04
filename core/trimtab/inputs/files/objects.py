"""The one reader of users' JSON and YAML."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from trimtab.inputs.files.documents import documents, too_deep
from trimtab.inputs.files.sources import files_under, read_utf8, source_name, too_large
from trimtab.model.errors import InputError


class FileObject(Struct, frozen=True, gc=False):
    """A Kubernetes object, still as JSON. `raw` is a view that keeps its whole file in memory."""

    source: str
    api_version: str
    kind: str
    namespace: str
    name: str
    raw: Raw
    resource_version: str = ""

    @property
    def where(self) -> str:
        """How a message about it begins: `pods.yaml: Pod shop/cart`."""
        return f"{self.source}: {self.kind} {self.namespace}{'/' if self.namespace else ''}{self.name}".rstrip()

    @property
    def api_group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def built_in(self) -> bool:
        """False for custom resources, which may well be called Node or Job too."""
        return "." not in self.api_group or self.api_group.endswith(".k8s.io")

    @property
    def full_kind(self) -> str:
        """With the group of a custom resource, as in `Widget.example.com`."""
        return self.kind if self.built_in else f"{self.kind}.{self.api_group}"

    def json(self) -> dict[str, Any]:
        """A new dict, with `kind` and `apiVersion` filled in where a typed list left them out."""
        try:
            body: dict[str, Any] = msgspec.json.decode(self.raw)
        except RecursionError:
            raise too_deep(self.where) from None
        except ValueError as error:
            raise InputError(f"{self.where}: {error}. Correct it, and save the file as UTF-8.") from None
        return body | {"kind": self.kind} | ({"apiVersion": self.api_version} if self.api_version else {})


class _FileMetadata(Struct, rename="camel", gc=False):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    resource_version: str | int | None = None


class _Header(Struct, rename="camel", gc=False):
    api_version: str | None = None
    kind: str | None = None
    metadata: _FileMetadata | None = None
    items: list[Raw] | UnsetType | None = UNSET


# Scalars are let through, to be named for what they are.
_HEADER: msgspec.json.Decoder[Any] = msgspec.json.Decoder(_Header | list[Raw] | str | float | bool | None)
# A List of Lists is real, as from `jq -s`. Each level reads its contents once more.
_MAX_LIST_DEPTH = 5
# Ten times the objects of the largest cluster that Kubernetes supports.
MAX_OBJECTS = 2_000_000
_IF_NO_KIND = "Add it, or dump the objects with `kubectl get -o json`."


def read_objects(
    paths: Iterable[str | Path], listed_kinds: set[str] | None = None, *, if_no_kind: str = _IF_NO_KIND
) -> Iterator[FileObject]:
    """The objects in files, folders and `-`, in order, duplicates included. Raises InputError.

    Each list adds its items' kind to `listed_kinds` ("" for a mixed one): an empty PodList shows there are no pods.
    `if_no_kind` is the fix to offer for a document without one.
    """
    for path in dict.fromkeys(map(str, paths)):
        in_folder = Path(path).is_dir()
        for file in files_under(path) if in_folder else [path]:
            reader = _ObjectReader(
                source_name(file), in_folder, set() if listed_kinds is None else listed_kinds, if_no_kind
            )
            try:
                for number, document in enumerate(documents(reader.source, read_utf8(file)), 1):
                    reader.admit(1)
                    yield from reader.objects(document, (number,))
            except MemoryError:
                raise too_large(reader.source) from None


def listed_object(source: str, api_version: str, kind: str, raw: Raw) -> FileObject:
    """An item of one of the API's typed lists."""
    return next(_ObjectReader(source, False, set()).objects(raw, (1,), api_version, kind))


class _ObjectReader(Struct):
    source: str
    # Folders hold other JSON and YAML too, such as a chart's values.
    skip_strangers: bool
    listed_kinds: set[str]
    if_no_kind: str = _IF_NO_KIND
    count: int = 0

    def admit(self, count: int) -> None:
        self.count += count
        if self.count > MAX_OBJECTS:
            raise InputError(f"{self.source}: holds more than the limit of {MAX_OBJECTS:,} objects. Dump fewer kinds.")

    def objects(self, raw: Raw, place: tuple[int, ...], api_version: str = "", kind: str = "") -> Iterator[FileObject]:
        header = self._header(raw, place)
        if isinstance(header, list):
            header = _Header(items=header)
        if not isinstance(header, _Header):
            if header is not None and not self.skip_strangers:
                raise self._error(place, "is plain text, not a Kubernetes object. Give kubectl `-o json` or `-o yaml`.")
            return
        api_version, kind = header.api_version or api_version, header.kind or kind
        if header.items is not UNSET and (not kind or kind.endswith("List")):
            yield from self._items(header.items or [], place, api_version, kind.removesuffix("List"))
        elif kind:
            meta = header.metadata or _FileMetadata()
            name, version = meta.name or meta.generate_name or "", str(meta.resource_version or "")
            yield FileObject(self.source, api_version, kind, meta.namespace or "", name, raw, version)
        elif header.metadata or not (self.skip_strangers or bytes(raw) == b"{}"):
            raise self._error(place, f"has no `kind`. {self.if_no_kind}")

    def _items(self, items: list[Raw], place: tuple[int, ...], api_version: str, kind: str) -> Iterator[FileObject]:
        if len(place) > _MAX_LIST_DEPTH:
            raise self._error(place[:1], f"has lists within lists, past the limit of {_MAX_LIST_DEPTH}. Flatten them.")
        self.admit(len(items))
        self.listed_kinds.add(kind)
        for number, item in enumerate(items, 1):
            yield from self.objects(item, (*place, number), api_version if kind else "", kind)

    def _header(self, raw: Raw, place: tuple[int, ...]) -> object:
        try:
            return _HEADER.decode(raw)
        except RecursionError:
            raise too_deep(self.source) from None
        except UnicodeError:
            raise self._error(place, "is not UTF-8 text. Save the file as UTF-8.") from None
        except msgspec.DecodeError as error:
            raise self._error(place, f"is malformed: {error}. Correct that field; numbers need quotes.") from None

    def _error(self, place: tuple[int, ...], problem: str) -> InputError:
        items = "".join(f", item {number}" for number in place[1:])
        return InputError(f"{self.source}: document {place[0]}{items} {problem}")
