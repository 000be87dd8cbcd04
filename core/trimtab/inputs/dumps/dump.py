"""A cluster as files describe it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

import msgspec

from trimtab.inputs.files.documents import too_deep
from trimtab.inputs.files.objects import FileObject, read_objects
from trimtab.kube.decode import KINDS, Decoder
from trimtab.model.cluster.index import ClusterObject, cluster_of
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError
from trimtab.planning.expanders import PRIORITY_CONFIG_MAP

_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_USED_KINDS = {kind.lower(): kind for kind in (*KINDS, "CronJob") if "." not in kind}


class Dump:
    """Each object once. It keeps its files in memory, so let go of it before planning."""

    def __init__(self, objects: Iterable[FileObject], listed_kinds: Iterable[str] = ()) -> None:
        self._by_kind: dict[str, dict[tuple[str, str, str], FileObject]] = defaultdict(dict)
        for obj in objects:
            if obj.kind not in KINDS or obj.full_kind in KINDS:
                self._put(obj)
        self.listed_kinds = frozenset(listed_kinds)
        for of_kind in self._by_kind.values():
            _check_spelling(next(iter(of_kind.values())), self._by_kind)

    @classmethod
    def read(cls, paths: Iterable[str]) -> "Dump":
        listed_kinds: set[str] = set()
        return cls(read_objects(paths, listed_kinds), listed_kinds)

    @property
    def kinds(self) -> list[str]:
        """Those of which it has an object."""
        return sorted(self._by_kind)

    @property
    def unseen_kinds(self) -> frozenset[str]:
        return frozenset(kind for kind in KINDS - self.listed_kinds if not any(self._of_full_kind(kind)))

    def of_kind(self, kind: str) -> list[FileObject]:
        """In order of name, so that the order of the files changes nothing."""
        objects = self._by_kind.get(kind, {})
        return [objects[key] for key in sorted(objects)]

    def built_in(self, kind: str) -> list[FileObject]:
        """As `of_kind`, less the custom resources that share the name."""
        return [obj for obj in self.of_kind(kind) if obj.built_in]

    def modelled(self) -> Iterator[FileObject]:
        """The objects that planning reads."""
        for kind in sorted(KINDS):
            objects = sorted(self._of_full_kind(kind), key=lambda obj: (obj.namespace, obj.name))
            yield from (obj for obj in objects if kind != "ConfigMap" or obj.name == PRIORITY_CONFIG_MAP)

    def cluster(self) -> Cluster:
        decoder = Decoder()
        return cluster_of(filter(None, (decoded(decoder, obj) for obj in self.modelled())), self.unseen_kinds)

    def for_plugins(self) -> Mapping[str, Sequence[dict[str, Any]]]:
        return _JsonByKind(self, [kind for kind in self.kinds if kind not in ("Pod", "Secret")])

    def _of_full_kind(self, kind: str) -> Iterator[FileObject]:
        return (obj for obj in self._by_kind.get(kind.partition(".")[0], {}).values() if obj.full_kind == kind)

    def _put(self, obj: FileObject) -> None:
        # Built-in kinds have moved between groups, as Deployment did from `extensions` to `apps`.
        key = (obj.namespace, obj.name, "" if obj.built_in else obj.api_group)
        objects = self._by_kind[obj.kind]
        if key not in objects or not _is_older(obj, objects[key]):
            objects[key] = obj


def decoded(decoder: Decoder, obj: FileObject) -> ClusterObject | None:
    # An empty selector's meaning depends on the API version, which a typed list keeps apart from its items.
    raw = msgspec.json.encode(obj.json()) if obj.kind == "PodDisruptionBudget" else obj.raw
    try:
        return decoder.decode(obj.full_kind, raw)
    except (ValueError, RecursionError) as error:
        raise field_error(obj, error) from None


@contextmanager
def blaming(obj: FileObject, within: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise field_error(obj, error, within) from None


def field_error(obj: FileObject, error: ValueError | RecursionError, within: str = "") -> InputError:
    """`within` is the path of the part that was being decoded."""
    if isinstance(error, RecursionError):
        return too_deep(obj.where)
    if isinstance(error, UnicodeError):
        return InputError(f"{obj.where}: is not UTF-8 text. Save the file as UTF-8.")
    problem, _, path = str(error).partition(" - at `$")
    field = f"{within}{path.strip('.`')}".rstrip(".")
    if problem.startswith("Expected `str") and problem.endswith(("`int`", "`float`", "`bool`")):
        problem += "; put the value in quotes"
    elif problem.startswith("Expected `int") and problem.endswith(("`str`", "`float`")):
        problem += "; write a whole number, without quotes"
    elif ";" not in problem:
        problem += "; correct it as the Kubernetes API reference describes"
    return InputError(f"{obj.where}: {field}{': ' if field else ''}{problem}.")


def _check_spelling(obj: FileObject, kinds: Iterable[str]) -> None:
    """Unknown kinds are ignored, so a misspelt one would otherwise vanish from the plan without a word."""
    kind = obj.kind
    if obj.built_in:
        near = get_close_matches(kind.lower()[:100], _USED_KINDS, n=1, cutoff=0.85)
        meant = _USED_KINDS[near[0]] if near else kind
    else:
        twins = (each for each in kinds if each.lower() == kind.lower() and each[0].isupper() and not each.isupper())
        meant = next(twins, kind) if kind.islower() or kind.isupper() else kind
    if meant != kind or not _KIND.fullmatch(kind):
        fix = "Write it in plain letters, as in Deployment." if meant == kind else f"Did you mean {meant}?"
        raise InputError(f"{obj.where}: there is no kind {kind!r}. {fix}")


def _is_older(obj: FileObject, other: FileObject) -> bool:
    mine, theirs = obj.resource_version, other.resource_version
    return mine.isdecimal() and theirs.isdecimal() and (len(mine), mine) < (len(theirs), theirs)


class _JsonByKind(Mapping[str, Sequence[dict[str, Any]]]):
    """Dicts take ten times the memory of their JSON, so only the kinds that a plugin asks for are built."""

    def __init__(self, dump: Dump, kinds: list[str]) -> None:
        self._dump = dump
        self._built: dict[str, list[dict[str, Any]] | None] = dict.fromkeys(kinds)

    def __getitem__(self, kind: str) -> Sequence[dict[str, Any]]:
        built = self._built[kind] = self._built[kind] or [obj.json() for obj in self._dump.of_kind(kind)]
        return built

    def __iter__(self) -> Iterator[str]:
        return iter(self._built)

    def __len__(self) -> int:
        return len(self._built)
