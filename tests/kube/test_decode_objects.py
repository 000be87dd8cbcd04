"""Every kind but pods, and the dumps of real clusters."""

import json

import pytest

from trimtab.inputs.files.objects import read_objects
from trimtab.kube.api.resources import api_resources
from trimtab.kube.decode import KINDS, Decoder
from trimtab.model.cluster.nodes import Taint
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.quantity import GIB

ZONE_A = (NodeTerm((Requirement("zone", "In", ("a",)),)),)
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


def decode(kind, source):
    return Decoder().decode(
        kind, json.dumps(source | {"metadata": {"name": "x", **source.get("metadata", {})}}).encode()
    )


def conditions(**statuses):
    return {"status": {"conditions": [{"type": kind, "status": status} for kind, status in statuses.items()]}}


def annotated(annotations):
    return {"metadata": {"annotations": annotations}}


CASES = {
    "a node": (
        "Node",
        {
            "metadata": {"annotations": {"trimtab.dev/hold": "1", "example.com/other": "2"}},
            "spec": {"providerID": "p://1", "unschedulable": True, "taints": [{"key": "k", "effect": "NoExecute"}]},
            "status": {
                "capacity": {"cpu": "2"},
                "allocatable": {"cpu": "1930m"},
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-01T00:01:00Z"}],
            },
        },
        {
            "annotations": {"trimtab.dev/hold": "1"},
            "provider_id": "p://1",
            "cordoned": True,
            "taints": (Taint("k", "", "NoExecute"),),
            "capacity": {"cpu": 2000},
            "allocatable": {"cpu": 1930},
            "ready": True,
            "ready_changed": 60,
        },
    ),
    "allocatable defaults to capacity": ("Node", {"status": {"capacity": {"pods": 9}}}, {"allocatable": {"pods": 9}}),
    "a node that has not reported": ("Node", {}, {"ready": False}),
    "a silent node": ("Node", conditions(Ready="Unknown"), {"ready": False}),
    "disk pressure": ("Node", conditions(Ready="True", DiskPressure="True"), {"ready": False}),
    "no network": ("Node", conditions(Ready="True", NetworkUnavailable="True"), {"ready": False}),
    "memory pressure": ("Node", conditions(Ready="True", MemoryPressure="True"), {"ready": True}),
    "suspended": ("Node", conditions(Suspended="True"), {"suspended": True}),
    "a namespace is labelled with its name": ("Namespace", {}, {"labels": {"kubernetes.io/metadata.name": "x"}}),
    "replicas default to one": ("ReplicaSet", {}, {"replicas": 1, "key": "default/x", "template": None}),
    "a job's are its parallelism": ("Job", {"spec": {"parallelism": 4}}, {"replicas": 4, "kind": "Job"}),
    "a DaemonSet has none": ("DaemonSet", {}, {"replicas": None}),
    "a budget with no selector": ("PodDisruptionBudget", {}, {"selector": None, "unready_may_go": False}),
    "an empty selector in v1": ("PodDisruptionBudget", {"spec": {"selector": {}}}, {"selector": Selector()}),
    "and in v1beta1": (
        "PodDisruptionBudget",
        {"apiVersion": "policy/v1beta1", "spec": {"selector": {}}},
        {"selector": None},
    ),
    "a healthy budget": (
        "PodDisruptionBudget",
        {"status": {"disruptionsAllowed": 2, "currentHealthy": 5, "desiredHealthy": 3}},
        {"allowed": 2, "unready_may_go": True},
    ),
    "a budget whose status lags": (
        "PodDisruptionBudget",
        {"metadata": {"generation": 2}, "status": {"observedGeneration": 1, "disruptionsAllowed": 2}},
        {"allowed": 0},
    ),
    "AlwaysAllow": (
        "PodDisruptionBudget",
        {"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}},
        {"unready_may_go": True},
    ),
    "a config map": ("ConfigMap", {"data": {"priorities": "10: [a]"}}, {"data": {"priorities": "10: [a]"}}),
    "a bound claim": (
        "PersistentVolumeClaim",
        annotated({"pv.kubernetes.io/bind-completed": "yes"})
        | {"spec": {"volumeName": "pv", "resources": {"requests": {"storage": "1Gi"}}}},
        {"bound": True, "volume": "pv", "size": GIB},
    ),
    "a claim that only names its volume": ("PersistentVolumeClaim", {"spec": {"volumeName": "pv"}}, {"bound": False}),
    "the beta annotation beats the field": (
        "PersistentVolumeClaim",
        annotated({BETA_CLASS: "old", "volume.kubernetes.io/selected-node": "n1"})
        | {"spec": {"storageClassName": "new"}},
        {"storage_class": "old", "selected_node": "n1"},
    ),
    "a lost claim": ("PersistentVolumeClaim", {"status": {"phase": "Lost"}}, {"lost": True}),
    "a CSI volume": (
        "PersistentVolume",
        {
            "spec": {
                "csi": {"driver": "disks", "volumeHandle": "h"},
                "claimRef": {"namespace": "shop", "name": "db"},
                "nodeAffinity": {
                    "required": {
                        "nodeSelectorTerms": [
                            {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]}
                        ]
                    }
                },
            }
        },
        {"driver": "disks", "handle": "h", "claim": "shop/db", "node_affinity": ZONE_A, "available": False},
    ),
    "a migrated in-tree volume": (
        "PersistentVolume",
        annotated({"pv.kubernetes.io/migrated-to": "disks", BETA_CLASS: "old"}) | {"status": {"phase": "Available"}},
        {"driver": "disks", "handle": "x", "storage_class": "old", "node_affinity": None, "available": True},
    ),
    "a storage class": (
        "StorageClass",
        annotated({"storageclass.kubernetes.io/is-default-class": "true"})
        | {
            "provisioner": "disks",
            "volumeBindingMode": "WaitForFirstConsumer",
            "allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}],
        },
        {"waits_for_consumer": True, "allowed_topologies": ZONE_A, "default": True},
    ),
    "attach limits": (
        "CSINode",
        {"spec": {"drivers": [{"name": "disks", "allocatable": {"count": 0}}, {"name": "files"}]}},
        {"limits": {"disks": 0}},
    ),
    "a node with no driver, as Go writes it": ("CSINode", {"spec": {"drivers": None}}, {"limits": {}}),
    "a driver": ("CSIDriver", {"spec": {"storageCapacity": True}}, {"reports_capacity": True}),
    "the largest volume beats the capacity": (
        "CSIStorageCapacity",
        {"storageClassName": "fast", "capacity": "9Gi", "maximumVolumeSize": "1Gi", "nodeTopology": {}},
        {"size": GIB, "nodes": Selector()},
    ),
    "an attachment": (
        "VolumeAttachment",
        {"spec": {"attacher": "disks", "nodeName": "n1", "source": {"persistentVolumeName": "pv"}}},
        {"driver": "disks", "node": "n1", "volume": "pv"},
    ),
}


@pytest.mark.parametrize(("kind", "source", "expected"), CASES.values(), ids=CASES)
def test_decoding(kind, source, expected):
    decoded = decode(kind, source)
    assert {field: getattr(decoded, field) for field in expected} == expected


def test_a_heartbeat_changes_nothing():
    def beating(at):
        return decode(
            "Node", {"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": at}]}}
        )

    assert beating("2026-01-01T00:00:00Z") == beating("2026-01-01T00:05:00Z")


def test_an_error_in_a_template_gives_its_whole_path():
    with pytest.raises(ValueError, match=r"`\$\.spec\.template\.spec\.overhead\.cpu`"):
        decode("Job", {"spec": {"template": {"spec": {"overhead": {"cpu": "lots"}}}}})


def test_every_kind_that_is_decoded_is_watched():
    assert {resource.kind for resource in api_resources("kube-system")} == KINDS


def test_the_dumps_of_real_clusters(shared):
    folders = sorted((shared / "data" / "dumps").iterdir())
    assert folders
    for folder in folders:
        decoder = Decoder()
        sources = [obj for obj in read_objects([folder]) if obj.kind in KINDS]
        assert sources, folder
        for source in sources:
            whole, decoded = source.json(), decoder.decode(source.kind, source.raw)
            if source.kind == "Pod" and whole["status"]["phase"] in ("Succeeded", "Failed"):
                assert decoded is None
                continue
            assert decoded.name == whole["metadata"]["name"]
            if isinstance(decoded, Pod):
                containers = whole["spec"]["containers"] + whole["spec"].get("initContainers", [])
                asked = [container.get("resources", {}).get("requests", {}) for container in containers]
                assert set(decoded.shape.requests) == {name for each in asked for name in each if each[name] != "0"}
                assert decoded.node == whole["spec"].get("nodeName")
