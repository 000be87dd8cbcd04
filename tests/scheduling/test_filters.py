"""Each filter's rules, on nodes a1 and a2 in zone a, b1 in zone b, and x1 in no zone."""

import pytest

from tests.scheduling.building import app, fitting, layout_of, near, node, pod, where
from trimtab.model.cluster.nodes import CORDON_TAINT, HOSTNAME, REGION, ZONE, Taint
from trimtab.model.cluster.objects import (
    Claim,
    CsiDriver,
    CsiNode,
    Namespace,
    StorageCapacity,
    StorageClass,
    Volume,
    VolumeAttachment,
)
from trimtab.model.cluster.pods import HostPort, Spread, Toleration
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector

ALL = "a1 a2 b1 x1"
TAINTED = node("b1", taints=(Taint("team", "db"),))
NAMED_A2 = NodeTerm(fields=(Requirement("metadata.name", "In", ("a2",)),))

RESOURCES = {
    "an exact fit": ([pod("db", "a1", requests={"cpu": 400})], pod(requests={"cpu": 600}), ALL),
    "one too many": ([pod("db", "a1", requests={"cpu": 400})], pod(requests={"cpu": 601}), "a2 b1 x1"),
    "no request passes an overcommitted node": ([pod("db", "a1", requests={"cpu": 2000})], pod(), ALL),
    "terminating pods still use": (
        [pod("db", "a1", requests={"cpu": 1000}, deleted=1)],
        pod(requests={"cpu": 1}),
        "a2 b1 x1",
    ),
    "absent is zero": ([node("b1", allocatable={"a/gpu": 1})], pod(requests={"a/gpu": 1}), "b1"),
    "pod slots": ([node("a1", allocatable={"pods": 1}), pod("db", "a1")], pod(), "a2 b1 x1"),
}

NODE_SELECTION = {
    "selector": ([], pod(node_selector={ZONE: "a"}), "a1 a2"),
    "NotIn passes where the label is absent": ([], pod(node_affinity=(where(ZONE, "NotIn", "a"),)), "b1 x1"),
    "terms are alternatives": ([], pod(node_affinity=(where(ZONE, "DoesNotExist"), NAMED_A2)), "a2 x1"),
    "selector and affinity both hold": ([], pod(node_selector={ZONE: "b"}, node_affinity=(NAMED_A2,)), ""),
    "Gt is strict and numeric": (
        [node(name, labels={"n": value}) for name, value in [("a1", "9"), ("a2", "10"), ("b1", "ten")]],
        pod(node_affinity=(where("n", "Gt", "9"),)),
        "a2",
    ),
    "no terms": ([], pod(node_affinity=()), ""),
    "empty and malformed terms": ([], pod(node_affinity=(NodeTerm(), where(ZONE, "NotIn"), NAMED_A2)), "a2"),
    "taint": ([TAINTED], pod(), "a1 a2 x1"),
    "tolerated": ([TAINTED], pod(tolerations=(Toleration("team", value="db"),)), ALL),
    "another effect": ([TAINTED], pod(tolerations=(Toleration(operator="Exists", effect="NoExecute"),)), "a1 a2 x1"),
    "a preference": ([node("b1", taints=(Taint("team", effect="PreferNoSchedule"),))], pod(), ALL),
    "cordon": ([node("b1", cordoned=True)], pod(), "a1 a2 x1"),
    "tolerated cordon": ([node("b1", cordoned=True)], pod(tolerations=(Toleration(CORDON_TAINT, "Exists"),)), ALL),
}

ON_ONE_ADDRESS = pod("db", "a1", host_ports=(HostPort(80, ip="10.0.0.1"),))
PORTS = {
    "the wildcard conflicts": ([ON_ONE_ADDRESS], pod(host_ports=(HostPort(80),)), "a2 b1 x1"),
    "another protocol": ([ON_ONE_ADDRESS], pod(host_ports=(HostPort(80, "UDP"),)), ALL),
    ":: is no wildcard": ([ON_ONE_ADDRESS], pod(host_ports=(HostPort(80, ip="::"),)), ALL),
}

AFFINITY = {
    "apart; a node without the key passes": ([pod("db", "a1")], pod(anti_affinity=(near("db"),)), "b1 x1"),
    "terminating pods count": ([pod("db", "a1", deleted=1)], pod(anti_affinity=(near("db", HOSTNAME),)), "a2 b1 x1"),
    "symmetry": ([pod("db", "a1", anti_affinity=(near("web"),))], pod(), "b1 x1"),
    "affinity is not symmetric": ([pod("db", "a1", affinity=(near("web"),))], pod(), ALL),
    "another namespace": ([pod("db", "a1", namespace="shop")], pod(anti_affinity=(near("db"),)), ALL),
    "a namespace by its labels": (
        [pod("db", "a1", namespace="shop"), Namespace(name="shop", labels={"app": "shop"})],
        pod(affinity=(near("db", namespaces=(), namespace_selector=app("shop")),)),
        "a1 a2",
    ),
    "one pod must match all terms": ([pod("db", "a1"), pod("mq", "a1")], pod(affinity=(near("db"), near("mq"))), ""),
    "the first pod needs only the key": ([], pod(affinity=(near("web"),)), "a1 a2 b1"),
    "the second joins it": ([pod("web", "b1")], pod(affinity=(near("web"),)), "b1"),
    "a pod in no domain is not the first": ([pod("web", "x1")], pod(affinity=(near("web"),)), "a1 a2 b1"),
}


def spreading(selector=None, node_selector=None, **fields):
    return pod(spread=(Spread(ZONE, selector or app("web"), **fields),), node_selector=node_selector or {})


IN_A = pod("web", "a1")
SPREAD = {
    "the key is needed": ([], spreading(), "a1 a2 b1"),
    "skew": ([IN_A], spreading(), "b1"),
    "a wider skew": ([IN_A], spreading(max_skew=2), "a1 a2 b1"),
    "a pod that does not count itself": ([pod("db", "a1")], spreading(app("db")), "a1 a2 b1"),
    "terminating pods do not count": ([pod("web", "a1", deleted=1)], spreading(), "a1 a2 b1"),
    "nor do other namespaces": ([pod("web", "a1", namespace="shop")], spreading(), "a1 a2 b1"),
    "an empty selector counts none": ([IN_A], spreading(Selector()), "a1 a2 b1"),
    "a tainted node is a domain": ([IN_A, TAINTED], spreading(), ""),
    "unless taints are honoured": ([IN_A, TAINTED], spreading(honor_taints=True), "a1 a2"),
    "an unselected node is no domain": ([IN_A], spreading(node_selector={ZONE: "a"}), "a1 a2"),
    "unless affinity is ignored": ([IN_A], spreading(node_selector={ZONE: "a"}, honor_affinity=False), ""),
    "too few domains": ([IN_A, pod("web", "b1")], spreading(min_domains=3), ""),
    "just enough domains": ([IN_A, pod("web", "b1")], spreading(min_domains=2), "a1 a2 b1"),
}


def bound(name="data", claim=None, **volume):
    volume = Volume(name=name, driver="csi", handle=name, claim=f"default/{name}", **volume)
    return [Claim(name=name, volume=name, bound=True, **(claim or {})), volume]


def waiting(name="data", provisioner="csi", allowed_topologies=(), size=5, **claim):
    lazy = StorageClass(
        name="lazy", provisioner=provisioner, waits_for_consumer=True, allowed_topologies=allowed_topologies
    )
    return [Claim(name=name, storage_class="lazy", size=size, **claim), lazy]


def free(name, host, size=5):
    return Volume(
        name=name, storage_class="lazy", size=size, available=True, node_affinity=(where(HOSTNAME, "In", host),)
    )


LOCAL = "kubernetes.io/no-provisioner"
USER = pod(claims=("data",))
ONE_DISK = CsiNode(name="a1", limits={"csi": 1})
VOLUMES = {
    "no claim": ([], USER, ""),
    "a lost claim": (bound(claim={"lost": True}), USER, ""),
    "unbound and not waiting": ([Claim(name="data")], USER, ""),
    "ReadWriteOncePod": (
        [*bound(claim={"access_modes": ("ReadWriteOncePod",)}), pod("db", "a1", claims=("data",))],
        USER,
        "",
    ),
    "volume affinity": (bound(node_affinity=(where(ZONE, "In", "b"),)), USER, "b1"),
    "volume affinity ignores fields": (bound(node_affinity=(NAMED_A2,)), USER, ALL),
    "zone labels spare a node that has none": (bound(labels={ZONE: "b__c"}), USER, "b1 x1"),
    "but not one that has another": (bound(labels={REGION: "east"}), USER, "x1"),
    "and are not read for ephemeral volumes": (
        bound(labels={ZONE: "b"}),
        pod(claims=("data",), ephemeral_claims=("data",)),
        ALL,
    ),
    "allowed topologies": (waiting(allowed_topologies=(where(ZONE, "In", "a"),)), USER, "a1 a2"),
    "a selected node": (waiting(selected_node="a2"), USER, "a2"),
    "a free volume that is large enough": (
        [*waiting(provisioner=LOCAL), free("v", "a1"), free("w", "b1", 4)],
        USER,
        "a1",
    ),
    "two claims need two free volumes": (
        [
            *waiting(provisioner=LOCAL),
            *waiting("logs", LOCAL, size=1),
            free("u", "a1"),
            free("v", "b1"),
            free("w", "b1", 1),
        ],
        pod(claims=("data", "logs")),
        "b1",
    ),
    "storage capacity": (
        [
            *waiting(),
            CsiDriver(name="csi", reports_capacity=True),
            StorageCapacity(name="a", storage_class="lazy", nodes=Selector.of({ZONE: "a"}), size=4),
            StorageCapacity(name="b", storage_class="lazy", nodes=Selector.of({ZONE: "b"}), size=5),
        ],
        USER,
        "b1",
    ),
    "attach limit": ([*bound(), *bound("other"), ONE_DISK, pod("db", "a1", claims=("other",))], USER, "a2 b1 x1"),
    "a shared volume counts once": ([*bound(), ONE_DISK, pod("db", "a1", claims=("data",))], USER, ALL),
    "one that is only attached counts twice": (
        [*bound(), ONE_DISK, VolumeAttachment(name="va", node="a1", driver="csi", volume="data")],
        USER,
        "a2 b1 x1",
    ),
}


def nominee(app="db", **fields):
    return pod(app, name="nominee", nominated_node="a1", **fields)


REPELLING = nominee(anti_affinity=(near("web"),))
NOMINATIONS = {
    "an equal keeps its room": ([nominee(requests={"cpu": 1000})], pod(requests={"cpu": 1}), "a2 b1 x1"),
    "a lower one does not": ([nominee(requests={"cpu": 1000}, priority=-1)], pod(requests={"cpu": 1}), ALL),
    "nor does it keep out itself": ([nominee(requests={"cpu": 1000})], nominee(requests={"cpu": 1000}), ALL),
    "it counts only on its own node": ([nominee()], pod(anti_affinity=(near("db"),)), "a2 b1 x1"),
    "it attracts nothing": ([nominee()], pod(affinity=(near("db"),)), ""),
    "its anti-affinity alone is overlooked": ([REPELLING], pod(), ALL),
    "but not once the filter runs": ([REPELLING], pod(anti_affinity=(near("mq"),)), "a2 b1 x1"),
    "an empty spread selector counts it": ([nominee()], spreading(Selector()), "a2 b1"),
    "it takes no free volume": (
        [*waiting(provisioner=LOCAL), *waiting("own", LOCAL), free("v", "a1"), nominee(claims=("own",))],
        USER,
        "a1",
    ),
}

CASES = RESOURCES | NODE_SELECTION | PORTS | AFFINITY | SPREAD | VOLUMES | NOMINATIONS


@pytest.mark.parametrize(("objects", "newcomer", "expected"), CASES.values(), ids=CASES)
def test_the_nodes_that_pass(objects, newcomer, expected):
    assert fitting(layout_of(*objects), newcomer) == expected


REASONS = {
    "one too many": "has 0.6 CPUs free; the pod needs 0.601 CPUs",
    "the wildcard conflicts": "already has a pod on host port 80/TCP",
    "symmetry": f"is ruled out by the anti-affinity of a pod there (app=web) in {ZONE}=a",
    "skew": f"would skew the pod's topology spread by 2 in {ZONE}=a; maxSkew is 1",
    "volume affinity": f"has {ZONE}=a; the volume of claim default/data asks for {ZONE}=b",
    "attach limit": "can attach 0 more csi volumes; the pod needs 1",
    "an equal keeps its room": "has 0 CPUs free; the pod needs 0.001 CPUs, counting the pods nominated to it",
}


@pytest.mark.parametrize(("case", "reason"), REASONS.items(), ids=REASONS)
def test_why_the_first_node_fails(case, reason):
    objects, newcomer, _ = CASES[case]
    assert layout_of(*objects).why_not(newcomer, 0) == reason


@pytest.mark.parametrize(
    ("operator", "value", "tolerated"),
    [("Gt", "950", True), ("Gt", "900", False), ("Gt", "1000", True), ("Lt", "-1", True), ("Lt", "900", False)]
    + [("Gt", value, False) for value in ("high", "", "0950", "+950", "950.5")],
)
def test_a_toleration_compares_the_taints_value_with_its_own(operator, value, tolerated):
    assert Toleration("sla", operator, "900").tolerates(Taint("sla", value)) == tolerated
