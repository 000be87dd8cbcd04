"""Reads JSON that another release may have written, so that a value which this one does not know costs only itself."""

from typing import Any, TypeVar

import msgspec

S = TypeVar("S", bound=msgspec.Struct)


def salvage(text: str, kind: type[S]) -> tuple[S, list[str]]:
    """What can be read, and the names of the fields that lost something. Every field of `kind` needs a default."""
    try:
        return msgspec.json.decode(text, type=kind), []
    except (msgspec.DecodeError, RecursionError):
        fields = fields_in(text)

    def fits(name: str, value: object) -> bool:
        try:
            msgspec.convert({name: value}, kind)
        except msgspec.ValidationError:
            return False
        return True

    lossy = [name for name, value in fields.items() if not fits(name, value)]
    for name in lossy:
        value = fields.pop(name)
        if isinstance(value, list) and fits(name, []):
            fields[name] = [entry for entry in value if fits(name, [entry])]
        elif isinstance(value, dict) and fits(name, {}):
            fields[name] = {key: entry for key, entry in value.items() if fits(name, {key: entry})}
    return msgspec.convert(fields, kind), lossy or list(kind.__struct_fields__)


def fields_in(text: str) -> dict[str, Any]:
    """Empty if the text is not a JSON object."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
