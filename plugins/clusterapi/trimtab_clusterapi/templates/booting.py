"""Which other types can boot from a machine template. Cluster API shows no image, so their names must tell."""

import re
from collections.abc import Callable

from trimtab.plugin import RefusedError
from trimtab_clusterapi.api.schema import Json

CanBoot = Callable[[str], bool]

# Each field that ties a machine to its type or host, with the values that do not.
_AWS_TIES: dict[str, tuple[object, ...]] = {
    "cpuOptions": ({"confidentialCompute": "Disabled"},),
    "capacityReservationId": (),
    "placementGroupName": (),
    "networkInterfaces": (),
    "networkInterfaceType": ("interface",),
    "tenancy": ("default",),
    "hostID": (),
    "dynamicHostAllocation": (),
    "marketType": ("OnDemand", "Spot"),
}
_GCP_TIES: dict[str, tuple[object, ...]] = {"guestAccelerators": (), "confidentialCompute": ("Disabled",)}

# From the fifth generation on, and from these, EC2's families run on Nitro.
_FIRST_ON_NITRO = {"a": 1, "d": 3, "f": 2, "g": 4, "i": 4, "im": 4, "is": 4, "p": 4, "t": 3, "x": 2, "z": 1}

_GCP_OLDER = frozenset({"e2", "n1", "n2", "n2d", "t2a", "t2d", "c2", "c2d", "a2", "m1", "m2"})
_GCP_THIRD = frozenset({"c3", "c3d", "a3", "z3"})
_GCP_ONLY_HYPERDISK = frozenset({"n4", "n4a", "n4d", "c4", "c4a", "c4d", "m4", "g4", "a4"})
_GCP_BY_DISK = {
    "pd-standard": _GCP_OLDER | {"m3"},
    "pd-balanced": _GCP_OLDER | _GCP_THIRD | {"m3", "g2"},
    "pd-ssd": _GCP_OLDER | _GCP_THIRD | {"m3", "g2"},
    "hyperdisk-balanced": _GCP_THIRD | _GCP_ONLY_HYPERDISK,
}


def boot_rule(kind: str, machine: Json) -> CanBoot:
    """`machine` is the template's `spec.template.spec`. Raises RefusedError."""
    rules = {"AWSMachineTemplate": _on_aws, "GCPMachineTemplate": _on_gcp}
    if kind not in rules:
        raise RefusedError(f"its machines come from a {kind}; only {' and '.join(rules)} can be copied")
    if not isinstance(machine.get("instanceType"), str):
        raise RefusedError(f"its {kind} has no spec.template.spec.instanceType")
    return rules[kind](machine)


def _on_aws(machine: Json) -> CanBoot:
    _refuse_ties(machine, _AWS_TIES)
    platform, has_disks = _ec2_traits(machine["instanceType"])

    def can_boot(name: str) -> bool:
        other_platform, other_has_disks = _ec2_traits(name)
        # The bootstrap may keep pods on an instance store.
        return other_platform == platform and other_has_disks >= has_disks

    return can_boot


def _ec2_traits(name: str) -> tuple[str, bool]:
    """Its hypervisor, which decides the drivers and boot modes that an image needs, and whether it has local disks."""
    match = re.fullmatch(r"([a-z]+)(\d+)([a-z-]*)\.(.+)", name)
    if not match or match[1] == "mac":
        return name, False
    series, generation, features, size = match.groups()
    # The last two are Nitro's exceptions in their generations.
    nitro = int(generation) >= _FIRST_ON_NITRO.get(series, 5) or len(series) > 2 or name.startswith(("i3en", "p3dn"))
    has_disks = "d" in features or series in ("d", "h", "i", "im", "is")
    return "metal" if size.startswith("metal") else "nitro" if nitro else "xen", has_disks


def _on_gcp(machine: Json) -> CanBoot:
    _refuse_ties(machine, _GCP_TIES)
    if "SPECIFIC" in str(machine.get("reservationAffinity", "")).upper():
        raise RefusedError("its template's reservationAffinity ties it to its type")
    disks = {machine.get("rootDeviceType") or "pd-standard"}
    disks |= {disk.get("deviceType") or "pd-standard" for disk in machine.get("additionalDisks") or ()}
    if unknown := sorted(disks - _GCP_BY_DISK.keys()):
        raise RefusedError(f"its template's disk of type {unknown[0]} ties it to its family")
    own = machine["instanceType"]
    family = "n1" if own.startswith("custom-") else own.partition("-")[0]
    families = frozenset.intersection(*(_GCP_BY_DISK[disk] for disk in disks))
    if family in _GCP_OLDER:
        # Newer families need a gVNIC driver, which nothing shows that the image has.
        families &= _GCP_OLDER
    if family not in _GCP_ONLY_HYPERDISK:
        # Its pods' persistent disks would not attach there.
        families -= _GCP_ONLY_HYPERDISK
    return lambda name: name.partition("-")[0] in families and all((w in name) == (w in own) for w in ("lssd", "metal"))


def _refuse_ties(machine: Json, ties: dict[str, tuple[object, ...]]) -> None:
    for field, harmless in ties.items():
        if machine.get(field) and machine[field] not in harmless:
            raise RefusedError(f"its template's {field} ties it to its type")
