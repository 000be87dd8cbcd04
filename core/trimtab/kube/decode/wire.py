"""Reading JSON into structs that name only the fields we need, so that the parser skips the rest."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")

RawJson: TypeAlias = bytes | msgspec.Raw
# JSON puts no bound on a number, but the API does.
Int32: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]
Int64: TypeAlias = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
# YAML lets people write `cpu: 1`.
Quantity: TypeAlias = str | Int64 | float
Quantities: TypeAlias = dict[str, Quantity]


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of an object, as the API writes it."""


class Metadata(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    generation: Int64 = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Reader(Generic[T]):
    def __init__(self, schema: type[T]) -> None:
        self.schema = schema
        self._decode = msgspec.json.Decoder(schema).decode

    def __call__(self, raw: RawJson) -> T:
        """Raises ValueError, with the path of the field at fault."""
        try:
            return self._decode(raw)
        except msgspec.ValidationError:
            # Go reads a null anywhere as an absent field. Nulls are rare, so they may take the slow path.
            return self.convert(msgspec.json.decode(raw))

    def essentials(self, raw: RawJson) -> T:
        """With nothing but the schema's own fields, so that it can be stored."""
        return self(raw)

    def convert(self, parsed: object) -> T:
        return msgspec.convert(without_nulls(parsed), self.schema)


def seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(member) for key, member in value.items() if member is not None}
    if isinstance(value, list):
        return [without_nulls(member) for member in value if member is not None]
    return value
