"""A capture plans as its source does, and gives away nothing else."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from msgspec import structs

from tests.control.production.test_learned_nodes import LEARNED
from tests.support import objects
from tests.support.dumps import NOW, shop
from trimtab.cli.main import main
from trimtab.inputs.dumps.capture import capture_in, capture_lines, captured_snapshot
from trimtab.inputs.dumps.dump import Dump
from trimtab.model.cluster.nodes import Device, Node, Property, Taint
from trimtab.model.cluster.view import Cluster
from trimtab.model.groups import (
    Group,
    GroupOptions,
    Instance,
    InstanceState,
    LaunchFailure,
    NodeGroup,
    NodeTemplate,
    PriceBasis,
)
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Backoff, Disruption, History, LearnedSize, Request, Snapshot
from trimtab.plugin import manager

SAMPLE = Path(__file__).parents[1] / "released/0.1.0/capture.json"
SECRET = "hunter2"


def with_secrets(dump):
    for obj in dump:
        metadata = obj["metadata"]
        metadata["annotations"] = metadata.get("annotations", {}) | {"example.com/token": SECRET}
        metadata["managedFields"] = [{"manager": SECRET}]
        if obj["kind"] == "Node":
            obj["status"] |= {"addresses": [{"address": SECRET}], "images": [{"names": [SECRET]}]}
        if obj["kind"] == "Pod":
            obj["status"]["message"] = SECRET
            obj["spec"]["volumes"] = [{"name": "key", "secret": {"secretName": SECRET}}]
            probe = {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": SECRET}]}}
            private = {"image": SECRET, "command": [SECRET], "args": [SECRET], "env": [{"value": SECRET}]}
            obj["spec"]["containers"][0] |= private | {"livenessProbe": probe}
    return [
        *dump,
        objects.resource("v1", "Secret", "key") | {"stringData": {"key": SECRET}},
        objects.resource("v1", "ConfigMap", "settings") | {"data": {"priorities": SECRET}},
        objects.resource("v1", "ConfigMap", "cluster-autoscaler-priority-expander") | {"data": {"note": SECRET}},
        objects.resource("v1", "PersistentVolume", "disk", {"csi": {"volumeAttributes": {"password": SECRET}}}),
        objects.resource("storage.k8s.io/v1", "StorageClass", "disk")
        | {"provisioner": "a", "parameters": {"k": SECRET}},
    ]


@pytest.mark.parametrize("flags", [(), ("--consolidate",)])
def test_it_plans_as_its_source_with_no_secret_and_no_cloud_plugin(trimtab, plan, write, monkeypatch, flags):
    source = with_secrets(shop())
    expected, capture = plan(source, *flags), trimtab("capture", "-f", write(source))
    assert SECRET not in capture
    core_only = [plugin for plugin in manager.installed() if plugin.name == "expanders"]
    monkeypatch.setattr(manager, "installed", lambda: core_only)
    assert plan(source, *flags) != expected
    assert plan(capture, *flags) == expected
    assert trimtab("capture", "-f", write(capture)) == capture


def test_the_annotations_that_decoding_reads_are_kept(trimtab, write):
    def annotated(kind, *keys, **fields):
        return objects.resource("v1", kind, "a", annotations=dict.fromkeys(keys, "true")) | fields

    old_class = "volume.beta.kubernetes.io/storage-class"
    claim_keys = ("pv.kubernetes.io/bind-completed", "volume.kubernetes.io/selected-node", old_class)
    source = write(
        [
            annotated("Node", "cluster-autoscaler.kubernetes.io/scale-down-disabled"),
            annotated("PersistentVolume", "pv.kubernetes.io/migrated-to", old_class),
            annotated("PersistentVolumeClaim", *claim_keys, spec={"volumeName": "a"}),
            annotated("StorageClass", "storageclass.kubernetes.io/is-default-class", provisioner="a"),
        ]
    )
    before, after = (Dump.read([path]).cluster() for path in (source, write(trimtab("capture", "-f", source))))
    assert msgspec.structs.asdict(after) == msgspec.structs.asdict(before)


def test_every_field_of_a_group_and_of_the_history_survives(write):
    taints, failure = (Taint("gpu", "yes"),), LaunchFailure(message="sold out", code="X", no_capacity=True)
    instance = Instance(id="i", state=InstanceState.DELETING, provider_id="p", node_name="n", zone="a", given_up=True)
    template = NodeTemplate(
        instance_type="box", revision="2", stated={"cpu": 1}, labels={"a": "b"}, taints=taints, zones=("a",)
    )
    devices = (
        Device(driver="d", name="gpu-0", properties=(Property("d/model", "string", "T4"),), unmodelled="is odd"),
    )
    whole = Group(
        listed=NodeGroup(
            name="g",
            provider="cloud",
            min_size=1,
            max_size=3,
            target=2,
            instances=(replace(instance, instance_type="other", failure=failure, drift="old", protected="yes"),),
            template=replace(template, image="v2", spot=True, volume_limits={"disk": 3}, add_ons={"a/b": 2}),
            levels_zones=True,
            failure=failure,
            **{reason: reason for reason in ("unknown", "cannot_grow", "cannot_shrink", "rollout", "cluster")},
            assumptions=("guessed",),
        ),
        estimate=Node(
            name="",
            labels={"a": "b"},
            taints=taints,
            capacity={"cpu": 2},
            allocatable={"cpu": 1},
            volume_limits={"disk": 3},
            devices=devices,
        ),
        likely_devices=devices,
        size_source="here",
        instance_type="box",
        hourly_price=0.1,
        price_source="there",
        price_basis=PriceBasis.MIXED_MARKETS,
        prices_by_type={"other": 0.2},
        options=GroupOptions(**dict.fromkeys(vars(GroupOptions()), 1.0) | {"ignore_daemonsets_utilization": True}),
        balancing_ignored_labels=frozenset("a"),
        transient_taints=frozenset("b"),
        gpu_label="gpu",
        gpu_label_waivers=("dra",),
    )
    history = History(
        backoffs={"g": Backoff(until=2, failed_at=1, message="sold out", code="X")},
        learned_sizes={"box": LearnedSize(capacity={"cpu": 2}, allocatable={"cpu": 1}, seen=1)},
        learned_nodes={"g": LEARNED, "h": structs.replace(LEARNED, devices=devices, device_plugin=True)},
        disruptions=(Disruption(1, "g", Reason.EMPTY),),
        joined_groups={"g": "prod"},
        requests={"h": Request(count=2, at=1)},
        removals_stopped="paused",
    )
    lines = capture_lines(Snapshot(cluster=Cluster(), groups=(whole,), history=history), [], 5)
    dump = Dump.read([write(b"".join(lines).decode())])
    restored = captured_snapshot(capture_in(dump), dump)
    assert (restored.groups, restored.history) == ((whole,), history)


def test_the_sample_of_version_1_still_plans_as_it_did_and_at_its_own_time(capsys):
    assert main(["plan", "-f", str(SAMPLE), "-o", "json"]) == 0
    made = json.loads(capsys.readouterr().out)
    assert made["now"] == NOW
    assert [new["group"] for new in made["add"]] == ["MachineSet/infra/large"]
    assert made["hourlyCost"]["before"] == 1.75
    assert "PodDisruptionBudget shop/db" in made["kept"]["db-a"]


DAMAGED = {
    "a later version": ('"version":1', '"version":2', "version is 2, and this trimtab reads version 1. Upgrade"),
    "a bad field": ('"hourlyPrice":0.75', '"hourlyPrice":-1', "groups[0].hourlyPrice: Expected `float` >= 0"),
}


@pytest.mark.parametrize(("old", "new", "cause"), DAMAGED.values(), ids=DAMAGED)
def test_a_capture_that_cannot_be_read_says_why(refusal, write, old, new, cause):
    assert cause in refusal("plan", "-f", write(SAMPLE.read_text().replace(old, new)))


def test_two_captures_are_not_mixed(refusal, write):
    later = write(SAMPLE.read_text().replace(NOW, "2027-01-01T00:00:00Z"))
    assert "are different captures" in refusal("plan", "-f", SAMPLE, "-f", later)
