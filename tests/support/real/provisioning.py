"""A made group's whole life under the real `trimtab run`, whichever provider makes it."""

import json

from tests.support import objects
from tests.support.waiting import eventually


def make_and_wind_down(api, kubelets, start, folder, instance_type, made):
    """The source must be too small for a pod of 6 CPUs. `start` takes flags, and `made` lists what bears the mark."""
    config = folder / "provisioning.json"
    rule = {"instanceTypes": [instance_type]}
    config.write_text(json.dumps({"apiVersion": "trimtab.dev/v1alpha1", "kind": "Config", "provisioning": [rule]}))
    large = api.create(objects.deployment("large", 1, cpu="6"))
    trimtab = start(f"--config={config}", "--leader-elect=false")
    (pod,) = eventually(lambda: kubelets.running("large"), "the pod to run in a made group", timeout=90)
    node = api.get(f"/api/v1/nodes/{pod['spec']['nodeName']}")
    assert node["metadata"]["labels"]["node.kubernetes.io/instance-type"] == instance_type
    assert made()

    trimtab.kill()
    api.scale(large, 0)
    start("--leader-elect=false")
    eventually(lambda: not made(), "the next process, with provisioning off, to delete what was made", timeout=90)
    assert (len(kubelets.booted), kubelets.killed_undrained) == (1, [])
