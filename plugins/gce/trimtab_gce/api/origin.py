"""The mark on a MIG or instance template that trimtab made. Neither has labels, so it is their description."""

import msgspec
from msgspec import Struct

from trimtab_gce.api.refs import Location, Mig

# What the names of made groups and their templates start with.
NAME_PREFIX = "trimtab-"
_LEAD = "Made by trimtab: "


class Origin(Struct, frozen=True, rename="camel"):
    # The MIG's own name. A user's copy under another name is not ours.
    name: str
    source: str
    cluster: str
    instance_type: str
    zone: str
    # The one that last managed it.
    installation: str
    # A digest of all that was copied.
    revision: str
    max_size: int

    def __post_init__(self) -> None:
        Mig.parse(self.source)

    @property
    def mig(self) -> Mig:
        return Mig(Location(Mig.parse(self.source).location.project, self.zone), self.name)

    def __str__(self) -> str:
        return _LEAD + msgspec.json.encode(self).decode()


def origin_of(name: str, description: str, *, template: bool = False) -> Origin | None:
    if not description.startswith(_LEAD):
        return None
    try:
        origin = msgspec.json.decode(description.removeprefix(_LEAD), type=Origin)
    except msgspec.DecodeError:
        return None
    return origin if origin.name == (name.rpartition("-")[0] if template else name) else None
