"""Which other machine types can boot from an instance template."""

from collections.abc import Callable, Mapping
from typing import Any

from trimtab.plugin import RefusedError
from trimtab_gce.api.refs import last_part
from trimtab_gce.api.resources import MachineType
from trimtab_gce.catalog import machines
from trimtab_gce.catalog.facts import family_of

Json = Mapping[str, Any]

# These do without gVNIC.
_OLDER = frozenset({"e2", "n1", "n2", "n2d", "t2a", "t2d", "c2", "c2d", "a2", "m1", "m2"})
_THIRD = frozenset({"c3", "c3d", "a3", "z3"})
_ONLY_HYPERDISK = frozenset({"n4", "n4a", "n4d", "c4", "c4a", "c4d", "m4", "g4", "a4"})
_BY_DISK = {
    "pd-standard": _OLDER | {"m3"},
    "pd-balanced": _OLDER | _THIRD | {"m3", "g2"},
    "pd-ssd": _OLDER | _THIRD | {"m3", "g2"},
    "hyperdisk-balanced": _THIRD | _ONLY_HYPERDISK,
}


def boot_rule(properties: Json, architecture: str) -> Callable[[MachineType], bool]:
    """Raises RefusedError if a disk ties the template to its family."""
    own = last_part(properties["machineType"])
    listed, families = machines.known(own), _families(properties, family_of(own))

    def can_boot(other: MachineType) -> bool:
        facts = machines.updated(machines.known(other.name), other)
        return (
            family_of(other.name) in families
            and facts.architecture == architecture
            and bool(other.accelerators) == bool(listed and listed.gpu_model)
            and not other.bundled_local_ssds.partition_count
            and ("metal" in other.name) == ("metal" in own)
        )

    return can_boot


def _families(properties: Json, own: str) -> frozenset[str]:
    default = next((disk for disk, families in _BY_DISK.items() if own in families), "its family's default")
    disks = {last_part(disk.get("initializeParams", {}).get("diskType", default)) for disk in properties["disks"]}
    if unknown := sorted(disks - _BY_DISK.keys()):
        raise RefusedError(f"its template is tied to its family by a disk of type {unknown[0]}")
    families = frozenset.intersection(*(_BY_DISK[disk] for disk in disks))
    if own in _OLDER and {nic.get("nicType") for nic in properties.get("networkInterfaces", ())} != {"GVNIC"}:
        families &= _OLDER
    if own not in _ONLY_HYPERDISK:
        # Its pods' persistent disks would not attach there.
        families -= _ONLY_HYPERDISK
    scheduling = properties.get("scheduling", {})
    spot = scheduling.get("preemptible") or scheduling.get("provisioningModel") == "SPOT"
    # On demand, e2 VMs must migrate.
    return families - {"e2"} if scheduling.get("onHostMaintenance") == "TERMINATE" and not spot else families


def refuse_ties(properties: Json) -> None:
    features = properties.get("advancedMachineFeatures", {})
    reservation = properties.get("reservationAffinity", {}).get("consumeReservationType", "")
    ties = {
        "minCpuPlatform": properties.get("minCpuPlatform", "Automatic").lower() not in ("", "automatic"),
        "local SSDs": "lssd" in properties["machineType"]
        or any(d.get("type") == "SCRATCH" for d in properties["disks"]),
        "guestAccelerators": properties.get("guestAccelerators"),
        "a reservation": reservation.startswith("SPECIFIC"),
        "confidentialInstanceConfig": any(properties.get("confidentialInstanceConfig", {}).values()),
        "advancedMachineFeatures": any(value for name, value in features.items() if name != "enableUefiNetworking"),
        "resourcePolicies": properties.get("resourcePolicies"),
        "sole-tenant nodes": properties.get("scheduling", {}).get("nodeAffinities"),
        "Tier 1 networking": "TIER_1" in properties.get("networkPerformanceConfig", {}).values(),
    }
    if tie := next((name for name, present in ties.items() if present), None):
        raise RefusedError(f"its template is tied to its family by {tie}")
