"""Requests, buffers and gangs: as model values, and as the objects that Kueue and others write."""

from tests.support import objects
from tests.support.builders import NOW, pods, shape
from trimtab.model.cluster.batch import (
    ATOMIC_SCALE_UP,
    COSCHEDULING,
    CapacityBuffer,
    Condition,
    PodGroup,
    PodSet,
    PodTemplate,
    ProvisioningRequest,
    Status,
)

GROUP = "autoscaling.x-k8s.io"


def buffer(replicas=2, name="spare", *, cpu=1, memory="1Gi", like=None, **fields):
    """With its template, whose further fields are in `like`."""
    template = PodTemplate(name=name, shape=shape(name, cpu=cpu, memory=memory, **(like or {})))
    return [template, CapacityBuffer(name=name, template=name, replicas=replicas, **fields)]


def request(*sets, name="job", provisioned=None, **fields):
    """With its templates. Each set is a count and the keywords of `shape`."""
    templates = [PodTemplate(name=f"{name}-{i}", shape=shape(name, **like)) for i, (_, like) in enumerate(sets)]
    pod_sets = tuple(PodSet(template.name, count) for template, (count, _) in zip(templates, sets, strict=True))
    if provisioned is not None:
        fields["status"] = Status(conditions=(Condition("Provisioned", True, "CapacityIsFound", "", provisioned),))
    return [*templates, ProvisioningRequest(**{"name": name, "pod_sets": pod_sets, "created": NOW, **fields})]


def gang(members, minimum, name="train", **fields):
    return [PodGroup(name=name, minimum=minimum), *pods(members, name, gang=(COSCHEDULING, name), **fields)]


def conditions(status):
    return {each.type: (each.holds, each.reason) for each in status.conditions}


def definition(kind, group, version):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
    return objects.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec)


def template_object(name, **template):
    made = objects.resource("v1", "PodTemplate", name, namespace="default")
    return made | {"template": objects.pod_template(name, **template)}


def request_object(name, counts, kind=ATOMIC_SCALE_UP, **spec):
    """`counts` are by template."""
    sets = [{"count": count, "podTemplateRef": {"name": template}} for template, count in counts.items()]
    spec = {"provisioningClassName": kind, "podSets": sets, **spec}
    return objects.resource(f"{GROUP}/v1", "ProvisioningRequest", name, spec, namespace="default")


def buffer_object(name, namespace="default", **spec):
    return objects.resource(f"{GROUP}/v1beta1", "CapacityBuffer", name, spec, namespace=namespace)
