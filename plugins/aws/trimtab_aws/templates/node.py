"""The node that a group would launch next."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.plugin import InstanceType, NodeTemplate
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg
from trimtab_aws.catalog.instance_types import least_of
from trimtab_aws.templates import networking
from trimtab_aws.templates.launch_specs import LaunchSpec
from trimtab_aws.templates.managed import ManagedGroup
from trimtab_aws.templates.tags import Stated

_GIB = 2**30
_DISK = "ephemeral-storage"
# The root volume of the EKS images.
_DEFAULT_DISK_GIB = 20


def node_template(
    asg: Asg,
    *,
    region: str,
    specs: Sequence[LaunchSpec],
    types: Sequence[InstanceType],
    stated: Stated,
    managed: ManagedGroup | None,
) -> NodeTemplate:
    """`specs` and `types` are all that the group may launch from and as. It is planned for the least of them."""
    labels = {keys.REGION: region, **_zone_labels(asg), **_eks_labels(asg), **stated.labels}
    labels |= managed.labels if managed else {}
    windows = labels.get(keys.OPERATING_SYSTEM) == "windows"
    if windows:
        types = [_holding(networking.WINDOWS_MAX_PODS, each) for each in types]
    elif keys.EKS_NODEGROUP_TAG in asg.tags and not (managed and managed.custom_image):
        types = [_holding(min(each.resources["pods"], networking.managed_max_pods(each)), each) for each in types]
    least = least_of(types) if types else None
    efa_interfaces = min(spec.efa_interfaces for spec in specs)
    disk = min(spec.disk_gib or (managed and managed.disk_gib) or _DEFAULT_DISK_GIB for spec in specs) * _GIB
    spot = asg.markets == {"spot"} or all(spec.spot for spec in specs)
    return NodeTemplate(
        instance_type=least,
        capacity={_DISK: disk},
        # The kubelet reserves 1 GiB of the disk, and evicts when a tenth of it is left.
        reserved={**(least.reserved if least else {}), _DISK: _GIB + disk // 10},
        stated=stated.resources,
        add_ons=networking.add_on_resources(types, windows=windows, efa_interfaces=efa_interfaces),
        labels=labels,
        taints=tuple(sorted({*stated.taints, *(managed.taints if managed else ())})),
        zones=asg.zones,
        image=",".join(sorted({spec.image for spec in specs})),
        revision=", ".join(sorted({str(spec.source) for spec in specs})),
        spot=spot,
        partly_spot=not spot and ("spot" in asg.markets or any(spec.spot for spec in specs)),
        mixed=len(types) > 1,
    )


def _holding(pods: int, machine: InstanceType) -> InstanceType:
    return replace(machine, resources={**machine.resources, "pods": pods})


def _zone_labels(asg: Asg) -> dict[str, str]:
    return dict.fromkeys((keys.ZONE, keys.EBS_ZONE), asg.zones[0]) if asg.zones else {}


def _eks_labels(asg: Asg) -> dict[str, str]:
    name = asg.tags.get(keys.EKS_NODEGROUP_TAG)
    return {keys.EKS_NODEGROUP: name} if name else {}
