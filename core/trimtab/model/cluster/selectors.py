"""Label selectors and node selectors."""

import re
from collections.abc import Mapping

from msgspec import Struct

Label = tuple[str, str]
Labels = Mapping[str, str]

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True, order=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value (None if absent) passes. A malformed requirement passes nothing."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return bool(self.values) and value not in self.values
            case "Exists":
                return not self.values and value is not None
            case "DoesNotExist":
                return not self.values and value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")


class Selector(Struct, frozen=True, cache_hash=True):
    """All requirements must hold, so an empty selector matches everything. A null selector is None."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Labels) -> "Selector":
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    def matches(self, labels: Labels) -> bool:
        return all(requirement.accepts(labels.get(requirement.key)) for requirement in self.requirements)

    def __str__(self) -> str:
        return ", ".join(map(str, self.requirements))


class NodeTerm(Struct, frozen=True, cache_hash=True):
    """One of the alternatives in a node affinity. `fields` are on `metadata.name`. An empty term matches nothing."""

    labels: tuple[Requirement, ...] = ()
    fields: tuple[Requirement, ...] = ()
