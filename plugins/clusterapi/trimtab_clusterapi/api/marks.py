"""The value of the deletion mark. Cluster API looks only for the key; the value tells our marks from other people's."""

from datetime import UTC, datetime

from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.schema import Machine
from trimtab_clusterapi.keys import DECREMENT

_OURS = "trimtab.dev/v1 "


def new_mark() -> str:
    return f"{_OURS}{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def is_ours(mark: str) -> bool:
    return mark.startswith(_OURS)


def abandoned(family: Family) -> list[Machine]:
    """The Machines that still show a removal of ours that is not going to happen."""

    def is_left_over(machine: Machine) -> bool:
        unused = DECREMENT in machine.metadata.annotations and machine.name not in family.passed_over
        return unused or is_ours(_mark(family, machine))

    return list(filter(is_left_over, family.live)) if family.surplus <= 0 else []


def rival(family: Family, machine_name: str) -> str | None:
    """Why somebody else's mark keeps this Machine from being the next to go. Such a mark is never ours to lift."""
    for other in family.marked:
        if other.name != machine_name and other.name in family.staying and not is_ours(_mark(family, other)):
            return (
                f"Cluster API would delete Machine {other.name} in its place; "
                f"delete that Machine, or remove its annotation {family.keys.delete_machine}"
            )
    return None


def _mark(family: Family, machine: Machine) -> str:
    return machine.metadata.annotations.get(family.keys.delete_machine, "")
