"""Every field of a pod or a node is modelled, harmless or blocking. One that Kubernetes adds must be classed here."""

import re

import msgspec
import pytest
from kubernetes.client import models

from trimtab.kube.decode import READERS, Decoder
from trimtab.kube.decode.pods.known_fields import HARMLESS

# Decoding treats these as it does a field that it has never heard of. `workloadRef` is 1.35's `schedulingGroup`.
BLOCKING = {
    "Pod.spec": "evictionResponders workloadRef",
    "Pod.spec.volumes": """
        awsElasticBlockStore azureDisk cinder fc flexVolume flocker gcePersistentDisk iscsi photonPersistentDisk
        portworxVolume rbd scaleIO storageos vsphereVolume""",
}
# Outside a pod's spec, where decoding checks nothing. docs/scheduling.md lists `declaredFeatures` as a limit.
PASSED_OVER = {
    "Pod": "apiVersion kind",
    "Pod.status": """
        ephemeralContainerStatuses extendedResourceClaimStatus hostIP hostIPs message
        nodeAllocatableResourceClaimStatuses observedGeneration podIP podIPs qosClass reason resize
        volumeHealth""",
    "Node": "apiVersion kind",
    "Node.spec": "configSource externalID podCIDR podCIDRs podPreemptionPolicy",
    "Node.spec.taints": "timeAdded",
    "Node.status": """
        addresses config daemonEndpoints declaredFeatures features images nodeInfo phase runtimeHandlers
        volumesAttached volumesInUse""",
}


def unclassed(fields_of, path, name, schema):
    """`fields_of(name)` gives a type's fields, each with the name of its own type."""
    read = {field.encode_name: field.type for field in msgspec.inspect.type_info(schema).fields}
    classed = {*HARMLESS.get(schema, ()), *BLOCKING.get(path, "").split(), *PASSED_OVER.get(path, "").split()}
    for key, member in fields_of(name).items():
        inner = struct_in(read.get(key))
        if inner and (inner in HARMLESS or f"{path}.{key}" in PASSED_OVER):
            yield from unclassed(fields_of, f"{path}.{key}", member, inner)
        elif key not in read and key not in classed:
            yield f"{path}.{key}"


def struct_in(info):
    parts = (getattr(info, "item_type", None), *getattr(info, "types", ()))
    return getattr(info, "cls", None) or next((struct_in(part) for part in parts if part), None)


@pytest.fixture(scope="module")
def served(api_server):
    schemas = api_server.api.get("/openapi/v3/api/v1")["components"]["schemas"]
    by_name = {name.rpartition(".")[2]: schema for name, schema in schemas.items()}

    def fields_of(name):
        found = by_name[name]["properties"]
        return {key: "".join(re.findall(r"schemas/[\w.-]+\.(\w+)", str(value))) for key, value in found.items()}

    return fields_of


def in_the_client(name):
    model = getattr(models, f"V1{name}")
    types = {key: model.openapi_types[attribute] for attribute, key in model.attribute_map.items()}
    return {key: "".join(re.findall(r"V1(\w+)", each)) for key, each in types.items()}


@pytest.mark.parametrize("kind", ["Pod", "Node"])
def test_every_field_that_the_api_server_has_is_classed(served, kind):
    assert list(unclassed(served, kind, kind, READERS[kind].schema)) == []


@pytest.mark.parametrize("kind", ["Pod", "Node"])
def test_so_is_every_field_of_the_later_release_that_the_client_describes(kind):
    assert list(unclassed(in_the_client, kind, kind, READERS[kind].schema)) == []


@pytest.mark.parametrize(
    ("kind", "part", "path"),
    [("Pod", "PodSpec", "spec"), ("Pod", "Toleration", "spec.tolerations"), ("Node", "NodeStatus", "status")],
)
def test_a_field_that_a_release_added_would_be_found(kind, part, path):
    def fields_of(name):
        return in_the_client(name) | ({"novel": ""} if name == part else {})

    assert list(unclassed(fields_of, kind, kind, READERS[kind].schema)) == [f"{kind}.{path}.novel"]


def test_each_blocking_field_does_block():
    specs = {name: {name: {}} for name in BLOCKING["Pod.spec"].split()}
    specs |= {name: {"volumes": [{"name": "v", name: {}}]} for name in BLOCKING["Pod.spec.volumes"].split()}
    for name, spec in specs.items():
        pod = Decoder().decode("Pod", msgspec.json.encode({"metadata": {"name": "p"}, "spec": spec}))
        assert name in pod.shape.unmodelled
