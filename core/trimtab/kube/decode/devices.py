"""The objects of `resource.k8s.io`. Drivers' configuration is not read, and so is never captured."""

from collections.abc import Iterator

from msgspec import field
from msgspec.structs import replace

from trimtab.kube.decode.interning import shared
from trimtab.kube.decode.pods.schema import Present
from trimtab.kube.decode.selectors import NodeSelector, node_terms
from trimtab.kube.decode.wire import Int64, Metadata, Quantity, Wire
from trimtab.model.cluster import devices as model
from trimtab.model.cluster.nodes import CAPACITY, Device, Property, Taint
from trimtab.model.cluster.pods import Toleration
from trimtab.model.quantity import parse_quantity


class _Cel(Wire):
    expression: str


class _Selector(Wire):
    cel: _Cel | None = None


class _ClassSpec(Wire):
    selectors: tuple[_Selector, ...] = ()


class ClassObject(Wire):
    metadata: Metadata
    spec: _ClassSpec = field(default_factory=_ClassSpec)


def device_class(source: ClassObject) -> model.DeviceClass:
    return model.DeviceClass(name=source.metadata.name, selectors=_expressions(source.spec.selectors))


def _expressions(selectors: tuple[_Selector, ...]) -> tuple[str, ...]:
    """A selector of another sort is left empty, which cannot be evaluated."""
    return tuple(selector.cel.expression if selector.cel else "" for selector in selectors)


class _Attribute(Wire):
    number: Int64 | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class _Capacity(Wire):
    value: Quantity


class _DeviceTaint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


def _taint(source: _DeviceTaint) -> Taint | None:
    """The scheduler takes any other effect to mean none."""
    return Taint(source.key, source.value, source.effect) if source.effect in ("NoSchedule", "NoExecute") else None


class _TaintSelector(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()


class _TaintRuleSpec(Wire):
    taint: _DeviceTaint
    device_selector: _TaintSelector | None = None


class TaintRuleObject(Wire):
    metadata: Metadata
    spec: _TaintRuleSpec


def taint_rule(source: TaintRuleObject) -> model.DeviceTaintRule:
    if (selector := source.spec.device_selector) is None:
        return model.DeviceTaintRule(name=source.metadata.name)
    return model.DeviceTaintRule(
        name=source.metadata.name,
        taint=_taint(source.spec.taint),
        driver=selector.driver,
        pool=selector.pool,
        device=selector.device,
        device_class=selector.device_class_name,
        selectors=_expressions(selector.selectors),
    )


class _Traits(Wire):
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, _Capacity] = {}
    taints: tuple[_DeviceTaint, ...] = ()
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False
    node_name: str = ""


class _Device(_Traits, kw_only=True):
    name: str
    # Where v1beta1 has the rest.
    basic: _Traits | None = None


class _Pool(Wire):
    name: str
    generation: Int64 = 0
    resource_slice_count: Int64 = 1


class _SliceSpec(Wire):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    devices: tuple[_Device, ...] = ()


class SliceObject(Wire):
    metadata: Metadata
    spec: _SliceSpec


def resource_slice(source: SliceObject) -> model.ResourceSlice:
    spec = source.spec
    return model.ResourceSlice(
        name=source.metadata.name,
        driver=shared(spec.driver),
        pool=spec.pool.name,
        generation=spec.pool.generation,
        slices_in_pool=spec.pool.resource_slice_count,
        node=spec.node_name,
        reach=node_terms(spec.node_selector),
        devices=tuple(_device(device.name, device.basic or device, spec) for device in spec.devices),
    )


def _device(name: str, source: _Traits, spec: _SliceSpec) -> Device:
    unmodelled = ""
    if source.consumes_counters:
        unmodelled = "is a partition (consumesCounters)"
    elif source.allow_multiple_allocations:
        unmodelled = "is shared by capacity (allowMultipleAllocations)"
    elif not (spec.node_name or spec.node_selector or spec.all_nodes):
        unmodelled = "names its own nodes (perDeviceNodeSelection)"
    return Device(
        driver=shared(spec.driver),
        name=shared(name),
        properties=tuple(sorted(map(shared, _properties(source, spec.driver)))),
        taints=tuple(filter(None, map(_taint, source.taints))),
        unmodelled=unmodelled,
    )


def _properties(source: _Traits, driver: str) -> Iterator[Property]:
    for name, each in source.attributes.items():
        values = {"int": each.number, "bool": each.flag, "string": each.string, "version": each.version}
        for kind, value in values.items():
            if value is not None:
                text = str(value).lower() if kind == "bool" else str(value)
                yield Property(model.qualified(name, driver), kind, text)
    for name, capacity in source.capacity.items():
        try:
            parse_quantity(capacity.value)
        except ValueError as error:
            raise ValueError(f"{error} - at `$.spec.devices[].capacity.{name}.value`") from None
        yield Property(model.qualified(name, driver), CAPACITY, str(capacity.value))


class _Terms(Wire):
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Int64 = 0
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: Present | None = None


class _Exactly(_Terms, kw_only=True):
    device_class_name: str
    name: str = ""


class _Request(_Terms, kw_only=True):
    """In v1beta1 it has the fields of `exactly` itself."""

    name: str
    device_class_name: str = ""
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()

    @property
    def alternatives(self) -> "tuple[_Exactly | _Request, ...]":
        return (self.exactly,) if self.exactly else (self,) if self.device_class_name else self.first_available


class _Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class _Wanted(Wire):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()


class _ClaimSpec(Wire):
    devices: _Wanted = field(default_factory=_Wanted)


class _Result(Wire):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(Wire):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class _Consumer(Wire):
    resource: str
    name: str


class _ClaimStatus(Wire):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class ClaimObject(Wire):
    metadata: Metadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)


class _TemplateSpec(Wire):
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)


class TemplateObject(Wire):
    metadata: Metadata
    spec: _TemplateSpec = field(default_factory=_TemplateSpec)


def resource_claim(source: ClaimObject) -> model.ResourceClaim:
    metadata, status = source.metadata, source.status
    return model.ResourceClaim(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        spec=_claim_spec(source.spec.devices),
        allocation=_allocation(status.allocation) if status.allocation else None,
        reserved_for=tuple(c.name if c.resource == "pods" else f"{c.resource}/{c.name}" for c in status.reserved_for),
        deleting=metadata.deletion_timestamp is not None,
    )


def claim_template(source: TemplateObject) -> model.ResourceClaimTemplate:
    namespace, name = source.metadata.namespace or "default", source.metadata.name
    return model.ResourceClaimTemplate(namespace=namespace, name=name, spec=_claim_spec(source.spec.spec.devices))


def _allocation(source: _Allocation) -> model.Allocation:
    devices = ((each.driver, each.pool, each.device) for each in source.devices.results if not each.admin_access)
    return model.Allocation(tuple(devices), node_terms(source.node_selector))


def _claim_spec(source: _Wanted) -> model.ClaimSpec:
    requests = (tuple(_alternatives(request)) for request in source.requests)
    constraints = (each for each in source.constraints if each.match_attribute)
    return shared(
        model.ClaimSpec(
            requests=tuple(filter(None, requests)),
            constraints=tuple(model.MatchAttribute(each.match_attribute, each.requests) for each in constraints),
            unmodelled=next(_unmodelled(source), ""),
        )
    )


def _alternatives(request: _Request) -> Iterator[model.DeviceRequest]:
    for each in request.alternatives:
        if each.count < 0:
            raise ValueError(f"request {request.name} has a count of {each.count}; write 1 or more")
        yield model.DeviceRequest(
            name=f"{request.name}/{each.name}" if request.first_available else request.name,
            device_class=each.device_class_name,
            selectors=_expressions(each.selectors),
            count=None if each.allocation_mode == "All" else each.count or 1,
            admin_access=each.admin_access,
            tolerations=tuple(replace(t, operator=t.operator or "Equal") for t in each.tolerations),
        )


def _unmodelled(source: _Wanted) -> Iterator[str]:
    if not all(constraint.match_attribute for constraint in source.constraints):
        yield "has a constraint other than matchAttribute"
    for request in source.requests:
        if not request.alternatives:
            yield "has a request with neither `exactly` nor `firstAvailable`"
        if any(each.allocation_mode == "All" for each in request.first_available[1:]):
            yield "asks for all devices in a later alternative, where Kubernetes 1.34 allocates other numbers"
        for each in request.alternatives:
            if each.capacity:
                yield "asks for a share of a device's capacity"
            if each.allocation_mode not in ("", "ExactCount", "All"):
                yield f"has the allocationMode {each.allocation_mode}"
