"""GKE nodes whose GPUs come through DRA have the accelerator label, and never advertise a GPU."""

import pytest

from tests.plugins.gce.cloud import kube_env
from tests.plugins.gce.test_template import group_of
from tests.support.builders import GPU, NOW, listed, node, pod, snapshot
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_gce import hooks

DRA = ["cloud.google.com/gke-nvidia-gpu-dra-driver", "cloud.google.com/gke-gpu-dra-driver"]


@pytest.mark.parametrize("label", [*DRA, "gke-no-default-nvidia-gpu-device-plugin"])
@pytest.mark.parametrize(("value", "ready"), [("true", 5), ("false", 0)])
def test_they_are_ready(label, value, ready):
    labels = {"cloud.google.com/gke-accelerator": "nvidia-l4", label: value}
    group = describe(listed(provider="gce", gpus=1, nodes="abcde"), Plugins([hooks]), Settings())
    plan = decide(snapshot([group], [node(name, labels=labels) for name in "abcde"], pod()), Settings(), NOW)
    assert (plan.counts.ready, plan.healthy, bool(plan.placements)) == (ready, bool(ready), bool(ready))


@pytest.mark.parametrize(("label", "gpus"), [*((label, 0) for label in DRA), ("other", 1)])
def test_their_group_promises_no_gpu_to_pods_that_ask_a_device_plugin(label, gpus):
    group = group_of("g2-standard-4", env=kube_env(node_labels=f"{label}=true"))
    assert group.estimate.allocatable.get(GPU, 0) == gpus


@pytest.mark.parametrize(("label", "devices"), [(DRA[0], 2), ("other", 0)])
def test_their_group_promises_its_gpus_as_devices_of_their_model(label, devices):
    group = group_of("g2-standard-24", env=kube_env(node_labels=f"{label}=true"))
    named = [each.value for device in group.estimate.devices for each in device.properties if "product" in each.name]
    assert named == ["NVIDIA L4"] * devices
