"""Misspelt and misplaced keys in manifests, which the API server would drop with only a warning."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache

from trimtab.inputs.files.objects import FileObject

_Path = tuple[str, ...]
_LIST_OF = re.compile(r"[Ll]ist\[(\w+)\]")
# Nobody writes these by hand, so they are neither checked nor suggested.
_PASSED_OVER = ("status", "managedFields", "ephemeralContainers")


def stray_keys(obj: FileObject) -> Iterator[str]:
    """A key that resembles no field may be from another release of Kubernetes, and passes."""
    return (f"{obj.where}: {each}" for each in _strays(obj.json(), f"V1{obj.kind}", (), ""))


def _strays(value: object, root: str, path: _Path, written: str) -> Iterator[str]:
    fields = _schema(root).get(path)
    if fields and isinstance(value, list):
        for index, item in enumerate(value):
            yield from _strays(item, root, path, f"{written}[{index}]")
    elif fields and isinstance(value, dict):
        for key, member in value.items():
            place = f"{written}.{key}".removeprefix(".")
            if key in fields:
                yield from _strays(member, root, (*path, key), place)
            elif member not in (None, {}, []) and (fix := _fix(root, path, key[:100])):
                yield f"{place} is not a field, and is ignored. {fix}"


@cache
def _fix(root: str, path: _Path, key: str) -> str | None:
    schema = _schema(root)
    by_lower_case = {name.lower(): name for name in schema[path]}
    # One letter off, a key is a misspelling even if another level has a field of that name.
    if near := get_close_matches(key.lower(), by_lower_case, n=1, cutoff=0.9):
        return f"Rename it to {by_lower_case[near[0]]}"
    # A slip of indentation moves a key up or down its own branch.
    if homes := [home for home, fields in schema.items() if key in fields and home[: len(path)] == path[: len(home)]]:
        nearest = min(homes, key=lambda home: (abs(len(home) - len(path)), home))
        return f"Move it to {'.'.join((*nearest, key))}"
    if near := get_close_matches(key.lower(), by_lower_case, n=1, cutoff=0.8):
        return f"Rename it to {by_lower_case[near[0]]}"
    return "Move it under requests or limits" if "requests" in schema[path] else None


@cache
def _schema(root: str) -> dict[_Path, tuple[str, ...]]:
    """The fields at each path."""
    return dict(_fields(root, ()))


def _fields(type_name: str, path: _Path) -> Iterator[tuple[_Path, tuple[str, ...]]]:
    # Imported here because the client is slow to load, and a plan without manifests has no use for it.
    from kubernetes.client import models

    if model := getattr(models, _LIST_OF.sub(r"\1", type_name), None):
        yield path, tuple(model.attribute_map.values())
        for attribute, key in model.attribute_map.items():
            if key not in _PASSED_OVER:
                yield from _fields(model.openapi_types[attribute], (*path, key))
