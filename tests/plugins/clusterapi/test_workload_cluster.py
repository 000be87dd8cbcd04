"""Telling this cluster's groups from those of the management cluster's other clusters."""

import pytest

from tests.plugins.clusterapi.meddling import Meddling
from tests.plugins.clusterapi.reading import CAPI, groups, merged, running
from tests.support.objects import node, rule
from trimtab_clusterapi.groups import workload_cluster

SHOP, OTHER = (CAPI.scalable(name, kind="MachineSet", cluster=name) for name in ("shop", "other"))
OF_SHOP = {f"{CAPI.group}/cluster-name": "shop", f"{CAPI.group}/cluster-namespace": "default"}


def node_of(name, **options):
    return node(f"node-{name}", **{"provider_id": f"cloud://{name}"} | options)


def control_plane_machine(group, name):
    return merged(running(group, name), {"metadata": {"ownerReferences": [{"kind": "KubeadmControlPlane"}]}})


def twin(machine):
    """Another cluster's Machine, with the same node name and provider id."""
    return merged(
        running(OTHER, "twin"), {"status": machine["status"], "spec": {"providerID": machine["spec"]["providerID"]}}
    )


A = running(SHOP, "a")
# What the input holds besides the two groups, and for each cluster that is listed, whether its group may be touched.
CASES = {
    "nothing to go by": ([], {"other": True, "shop": True}),
    "a node's annotations": ([node_of("x", annotations=OF_SHOP)], {"shop": True}),
    "a namesake in another namespace": (
        [node_of("x", annotations=OF_SHOP | {f"{CAPI.group}/cluster-namespace": "east"})],
        {},
    ),
    "a control-plane Machine": ([node_of("cp"), control_plane_machine(SHOP, "cp")], {"shop": True}),
    "a control plane that is elsewhere": (
        [node_of("x"), control_plane_machine(OTHER, "cp")],
        {"other": False, "shop": True},
    ),
    "the same node name with another id": (
        [node_of("a"), A, merged(twin(A), {"spec": {"providerID": "cloud://z"}})],
        {"shop": True},
    ),
    "the same id, and annotations": ([node_of("a", annotations=OF_SHOP), A, twin(A)], {"shop": True}),
    "the same id, and one more node": ([node_of("a"), node_of("b"), A, twin(A), running(SHOP, "b")], {"shop": True}),
    "the same id, and nothing else": ([node_of("a"), A, twin(A)], {"other": False, "shop": False}),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_which_groups_of_a_dump_are_this_clusters(objects, expected):
    found = {group.cluster: not group.unknown for group in groups(SHOP, OTHER, *objects)}
    assert found == {f"default/{name}": touched for name, touched in expected.items()}


def test_the_nodes_of_a_live_cluster_are_read_until_they_tell(capi, connect, monkeypatch):
    monkeypatch.setattr(workload_cluster, "LOOK_AGAIN_SECONDS", 0)
    monkeypatch.setattr(workload_cluster, "_PAGE", 1)
    for name in ("other", "shop"):
        capi.add(name, cluster=name)
    meddling = Meddling()
    provider = connect(rights=[*capi.dialect.rights(), rule("", "nodes", "list")], meddling=meddling)
    assert [group.cluster for group in provider.groups()] == ["default/other", "default/shop"]

    capi.api.create(node_of("a-stranger"))
    capi.api.create(node_of("control-plane", annotations=OF_SHOP))
    assert [group.cluster for group in provider.groups()] == ["default/shop"]

    meddling.reads.clear()
    assert ([group.cluster for group in provider.groups()], meddling.reads) == (["default/shop"], [])


def test_nodes_tell_the_market_of_a_group_whose_template_cannot_be_read(capi, connect):
    spot_nodes = {"on-demand": 0, "mixed": 1, "spot": 2}
    for name, count in spot_nodes.items():
        for machine in capi.machines(capi.add(name, 2))[:count]:
            labelled = {"metadata": {"labels": {"cluster.x-k8s.io/interruptible": ""}}}
            capi.api.patch(node(machine["status"]["nodeRef"]["name"]), labelled)
    meddling = Meddling()
    provider = connect(rights=[*capi.dialect.rights(), rule("", "nodes", "list")], meddling=meddling)

    markets = {g.name.rpartition("/")[2]: (g.template.spot, g.template.partly_spot) for g in provider.groups()}
    assert markets == {"on-demand": (False, False), "mixed": (False, True), "spot": (True, False)}
    meddling.reads.clear()
    provider.groups()
    assert meddling.reads == []
