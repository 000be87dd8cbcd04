"""The mark on a MachineDeployment or machine template that trimtab made."""

import msgspec
from msgspec import Struct

from trimtab_clusterapi.api.schema import ObjectMeta
from trimtab_clusterapi.keys import MADE, MADE_FROM


class Origin(Struct, frozen=True, rename="camel", omit_defaults=True):
    # The MachineDeployment's own name, and its template's label. A user's copy under another name is not ours.
    name: str
    source: str
    cluster: str
    instance_type: str
    zone: str = ""
    # The one that last managed it.
    installation: str = ""
    # A digest of all that was copied.
    revision: str = ""
    # Its pod limit, where that is not the source's.
    pods: int = 0

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


def origin_of(own: ObjectMeta, *, template: bool = False) -> Origin | None:
    if MADE_FROM not in own.annotations:
        return None
    try:
        origin = msgspec.json.decode(own.annotations[MADE_FROM], type=Origin)
    except msgspec.DecodeError:
        return None
    name = own.name.rpartition("-")[0] if template else own.name
    return origin if origin.name == name == own.labels.get(MADE) else None
