"""What a group's next node will be, from its annotations and its infrastructure template."""

from trimtab.plugin import NodeTemplate, Taint, parse_resources
from trimtab_clusterapi.api.schema import Infrastructure, Json, Scalable
from trimtab_clusterapi.templates.annotations import GroupAnnotations

_ARCHITECTURE = "kubernetes.io/arch"
_OPERATING_SYSTEM = "kubernetes.io/os"
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_ZONE = "topology.kubernetes.io/zone"

# Where the providers for AWS, GCP and Azure keep a machine's settings, in templates and in pools.
_SETTINGS_PATHS = ((), ("template", "spec"), ("template",), ("awsLaunchTemplate",))
_TYPE_FIELDS = ("instanceType", "machineType", "vmSize")
_MARKET_FIELDS = ("marketType", "capacityType", "provisioningModel", "scaleSetPriority")


def node_template(
    head: Scalable, annotations: GroupAnnotations, infrastructure: Infrastructure | None, default_architecture: str
) -> NodeTemplate:
    """Raises ValueError for a bad annotation."""
    machine = head.spec.template.spec
    infrastructure = infrastructure or Infrastructure(spec=machine.provider_spec.value)
    settings = _settings(infrastructure.spec)
    reported = infrastructure.status.node_info
    platform = {
        _ARCHITECTURE: reported.architecture or default_architecture,
        _OPERATING_SYSTEM: reported.operating_system,
    }
    labels = {
        **{key: value for key, value in platform.items() if value},
        **{key: value for key, value in head.spec.template.metadata.labels.items() if _reaches_the_node(key)},
        **machine.metadata.labels,
        **annotations.labels(),
    }
    taints = [Taint(taint.key, taint.value, taint.effect) for taint in machine.taints] + annotations.taints()
    reference, markets = machine.infrastructure_ref, _markets(settings)
    return NodeTemplate(
        instance_type=labels.get(_INSTANCE_TYPE) or _instance_type(settings),
        capacity=_capacity(infrastructure),
        stated=annotations.resources(),
        labels=labels,
        taints=tuple({(taint.key, taint.effect): taint for taint in taints}.values()),
        zones=(labels[_ZONE],) if _ZONE in labels else _zones(head, settings),
        # Templates are immutable, so another image means another name.
        image=f"{head.metadata.namespace}/{reference.name}@{machine.version}" if reference.name else "",
        revision=machine.bootstrap.config_ref.name or machine.bootstrap.data_secret_name,
        spot=markets == {"spot"},
        partly_spot=len(markets) > 1,
        volume_limits=annotations.volume_limits(),
        dra_gpus=annotations.dra_gpus(),
    )


def _reaches_the_node(label: str) -> bool:
    """Whether Cluster API copies a Machine's label to its node."""
    domain = label.partition("/")[0]
    return domain == "node-role.kubernetes.io" or f".{domain}".endswith(
        (".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")
    )


def _capacity(infrastructure: Infrastructure) -> dict[str, int]:
    try:
        return parse_resources(infrastructure.status.capacity)
    except ValueError as error:
        raise ValueError(f"status.capacity of its template {infrastructure.metadata.name}: {error}") from error


def _settings(spec: Json) -> Json:
    settings: Json = {}
    for path in _SETTINGS_PATHS:
        found = spec
        for step in path:
            found = found[step] if isinstance(found.get(step), dict) else {}
        settings |= found
    return settings


def _instance_type(settings: Json) -> str | None:
    return next((settings[field] for field in _TYPE_FIELDS if isinstance(settings.get(field), str)), None)


def _markets(settings: Json) -> set[str]:
    policy = settings.get("mixedInstancesPolicy")
    shares = policy.get("instancesDistribution") if isinstance(policy, dict) else None
    if isinstance(shares, dict) and (percentage := shares.get("onDemandPercentageAboveBaseCapacity", 100)) != 100:
        return {"spot", "on-demand"} if percentage or shares.get("onDemandBaseCapacity") else {"spot"}
    return {"spot" if _is_spot(settings) else "on-demand"}


def _is_spot(settings: Json) -> bool:
    return (
        any(settings.get(options) is not None for options in ("spotMarketOptions", "spotVMOptions"))
        or any(str(settings.get(field)).lower() == "spot" for field in _MARKET_FIELDS)
        or settings.get("preemptible") is True
    )


def _zones(head: Scalable, settings: Json) -> tuple[str, ...]:
    placement = settings.get("placement")
    in_line = placement.get("availabilityZone") if isinstance(placement, dict) else settings.get("zone")
    domains = head.spec.failure_domains or (head.spec.template.spec.failure_domain or in_line,)
    return tuple(domain for domain in domains if isinstance(domain, str) and domain)
