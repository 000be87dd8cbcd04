"""Flags and dumps, which need neither the network nor the client library."""

import re

import pytest

from tests.plugins.gce.cloud import ROOT, A, B
from tests.support.objects import node
from trimtab.model.settings import Settings
from trimtab.plugin import InputError, ProviderConfig, Taint
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_gce import hooks
from trimtab_gce.catalog.facts import shipped
from trimtab_gce.config import parse_config

URL = f"{ROOT}/zones/{A}/instanceGroups/web"


def nodes(*texts, **others):
    return ProviderConfig(nodes=texts, **others)


def discovery(text, **others):
    return ProviderConfig(node_group_auto_discovery=(text,), **others)


BAD_FLAGS = {
    "no groups": (ProviderConfig(), "Add --nodes=MIN:MAX:URL"),
    "no sizes": (nodes("web"), "--nodes=web: write it as MIN:MAX:URL"),
    "only a URL": (nodes(URL), "write it as MIN:MAX:URL"),
    "negative": (nodes(f"-1:3:{URL}"), "whole numbers, 0 or more"),
    "inverted": (nodes(f"5:3:{URL}"), "the minimum (5) is above the maximum (3)"),
    "a manager's URL": (nodes(f"0:3:{URL.replace('Groups', 'GroupManagers')}"), "instanceGroups/NAME"),
    "plain http": (nodes(f"0:3:{URL.replace('https', 'http')}"), "must look like https://"),
    "twice": (nodes(f"0:3:{URL}", f"0:4:{URL.replace('www', 'content')}"), "also given with other sizes"),
    "another cloud's": (discovery("asg:tag=x"), "write it as mig:namePrefix="),
    "no prefix": (discovery("mig:min=0,max=3"), "write it as mig:namePrefix="),
    "a pattern": (discovery("mig:namePrefix=k8s.*,max=3"), "not a pattern"),
    "unknown key": (discovery("mig:namePrefix=a,max=3,zone=b"), "remove 'zone'"),
    "max of 0": (discovery("mig:namePrefix=a,max=0"), "max must be at least 1"),
    "no file": (nodes(f"0:3:{URL}", cloud_config="absent.conf"), "--cloud-config=absent.conf: cannot read it"),
    "not INI": (nodes(f"0:3:{URL}", cloud_config=__file__), "not an INI file"),
    "timeout": (nodes(f"0:3:{URL}", flags={"gce-call-timeout": "10"}), "--gce-call-timeout=10: '10' is not a duration"),
    "endpoint": (nodes(f"0:3:{URL}", flags={"gce-endpoint": "127.0.0.1:1"}), "give a scheme"),
    "an emulator with no home": (
        discovery("mig:namePrefix=a,max=3", flags={"gce-endpoint": "http://127.0.0.1:1"}),
        "set project-id and local-zone",
    ),
}


@pytest.mark.parametrize(("config", "message"), BAD_FLAGS.values(), ids=BAD_FLAGS)
def test_bad_flags_say_what_to_write(config, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Plugins([hooks]).provider("gce").check(config)


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}], ids=["plain", "on Windows"])
def test_the_cloud_config_is_read_in_its_own_dialect(tmp_path, saved):
    path = tmp_path / "gce.conf"
    path.write_text(
        '[Global]\nnode-tags = a\nnode-tags = b\nmultizone\n\tproject-id = "acme" ; ours\nlocal-zone=z\n', **saved
    )
    config = parse_config(discovery("mig:namePrefix=a,max=3", cloud_config=str(path)))
    assert (config.project, config.zone) == ("acme", "z")


def gke_node(name, pool, zone=A, machine_type="n1-standard-4", labels=None, **fields):
    own = {"cloud.google.com/gke-nodepool": pool, "node.kubernetes.io/instance-type": machine_type}
    labels = own | {"topology.kubernetes.io/zone": zone} | (labels or {})
    return node(name, labels=labels, provider_id=f"gce://acme/{zone}/{name}", **fields)


def test_gke_nodes_become_priced_groups_by_pool_and_zone():
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("nvidia.com/gpu", "node.kubernetes.io/unschedulable")]
    t4 = {"cloud.google.com/gke-accelerator": "nvidia-tesla-t4"}
    dump = [
        gke_node("a1", "web"),
        gke_node("a2", "web", taints=[{"key": "example.com/warming", "effect": "NoSchedule"}]),
        gke_node("b1", "web", B),
        gke_node("g1", "gpu", labels=t4, resources={"nvidia.com/gpu": "1"}, taints=taints),
        gke_node("s1", "spot", "europe-west1-b", labels={"cloud.google.com/gke-spot": "true"}),
        gke_node("x1", "new", machine_type="x9-future-2"),
        node("not-gke"),
        {"metadata": {"name": "bare", "labels": None}},
    ]
    plugins, listed = Plugins([hooks]), shipped().machines["n1-standard-4"]
    groups = {g.name: describe(g, plugins, Settings()) for g in plugins.groups_from_objects({"Node": dump})}
    assert {name: (group.listed.target, group.hourly_price) for name, group in groups.items()} == {
        f"web/{A}": (2, listed.price),
        f"web/{B}": (1, listed.price),
        f"gpu/{A}": (1, pytest.approx(listed.price + shipped().gpu_rates["t4"].price)),
        "spot/europe-west1-b": (1, listed.spot_price),
        f"new/{A}": (1, None),
    }
    assert groups[f"gpu/{A}"].estimate.taints == (Taint("nvidia.com/gpu"),)
    assert groups[f"web/{A}"].estimate.taints == ()
    assert "from 0 to 1000 nodes" in groups[f"web/{A}"].listed.assumptions[0]
    assert "in europe-west1 cost what they would in us-central1" in groups["spot/europe-west1-b"].listed.assumptions[-1]
    assert groups["spot/europe-west1-b"].price_basis == "spot"
    assert "topology.gke.io/zone" in groups[f"web/{A}"].balancing_ignored_labels
