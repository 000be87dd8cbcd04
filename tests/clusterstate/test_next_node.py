"""What a group's next node is taken to be."""

from collections import Counter

import pytest

from tests.support.builders import LONG_AGO, NOW, group, node, pod, pods, resources, shape, snapshot
from trimtab.control.state.learning import learn_nodes
from trimtab.model.cluster.nodes import ARCHITECTURE, HOSTNAME, INSTANCE_TYPE, OPERATING_SYSTEM, REGION, ZONE, Taint
from trimtab.model.cluster.objects import Claim, Controller, CsiDriver, CsiNode, StorageCapacity, StorageClass, Volume
from trimtab.model.cluster.pods import Containers, Owner
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Instance
from trimtab.model.quantity import EPHEMERAL_STORAGE, GIB
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.expanders import CHEAPEST

SUSPECT = (Taint("suspect"),)
DISK_ZONE, OWN = "disks.example.com/site", "lvm.example.com/node"
BUILD = "node.kubernetes.io/windows-build"


def plan_for(groups, *objects, now=NOW, **history):
    return decide(snapshot(groups, *objects, **history), Settings(), now, [CHEAPEST])


def bought(groups, *objects, **history):
    return dict(Counter(new.group for new in plan_for(groups, *objects, **history).add))


@pytest.mark.parametrize(
    ("taints", "stated", "expected"),
    [
        pytest.param([SUSPECT], (), {}, id="its only node"),
        pytest.param([SUSPECT, (Taint("other"),)], (), {}, id="each node differently"),
        pytest.param([SUSPECT], SUSPECT, {"other": 2}, id="its template too"),
        pytest.param([SUSPECT, SUSPECT], (), {"other": 2}, id="all of several nodes"),
    ],
)
def test_booting_nodes_are_waited_for_unless_their_group_is_surely_tainted(taints, stated, expected):
    nodes = [node(f"n{index}", taints=each) for index, each in enumerate(taints)]
    booting = group(nodes=[each.name for each in nodes], target=len(nodes) + 2, taints=stated)
    assert bought([booting, group("other", price=1)], nodes, pods(8)) == expected


def learned_from(groups, *objects, known=None, now=NOW):
    world = snapshot(groups, *objects, learned_nodes=known or {})
    return learn_nodes(known or {}, world, decide(world, Settings(), now, [CHEAPEST]))


def full(*nodes):
    return [*nodes, *(pod(f"filler-{each.name}", node=each.name, cpu=4) for each in nodes)]


def next_labels(groups, *objects, **history):
    return plan_for(groups, *objects, **history).groups["empty"].template.labels


def test_taints_put_on_all_of_a_groups_nodes_later_are_not_expected_of_those_that_boot():
    known = learned_from([group(nodes=["n0", "n1"])])
    groups = [group(nodes=["n0", "n1"], target=4), group("other", price=1)]
    assert bought(groups, node("n0", taints=SUSPECT), node("n1", taints=SUSPECT), pods(8), learned_nodes=known) == {}


@pytest.mark.parametrize(
    ("change", "grows"),
    [({}, False), ({"image": "new"}, True), ({"revision": "2"}, True), ({"labels": {"a": "b"}}, True)],
)
def test_a_learned_taint_lapses_with_the_image_or_the_template(change, grows):
    known = learned_from([group(nodes=["n1"])], node("n1", taints=SUSPECT))
    assert bool(bought([group(**change)], pod(), learned_nodes=known)) == grows


def test_a_node_from_before_a_new_image_does_not_teach_its_taint_again_but_its_labels_stay():
    old = node("n1", taints=SUSPECT, labels={"team": "db"})
    known = learned_from([group(nodes=["n1"])], old)
    known = learned_from([group(nodes=["n1"], image="new")], old, known=known)
    assert bought([group(image="new")], pod(node_selector={"team": "db"}), learned_nodes=known) == {"workers": 1}


@pytest.mark.parametrize(("names", "grows"), [(["n1"], True), (["n1", "n2"], False)])
def test_a_taint_that_only_one_node_ever_had_does_not_bar_its_group_for_good(names, grows):
    known = learned_from([group(nodes=names)], [node(name, taints=SUSPECT) for name in names])
    assert bool(plan_for([group()], pod(), learned_nodes=known, now=NOW + 3 * 86400).add) == grows


def test_a_group_that_cannot_be_read_for_a_while_is_not_forgotten():
    known = learned_from([group(nodes=["n1"])], node("n1", taints=SUSPECT))
    assert learned_from([group(unknown="throttled", zones=())], known=known) == known
    assert learned_from([], known=known) == known


@pytest.mark.parametrize(("labelled", "grows"), [("a", False), ("b", False), ("ab", True)])
def test_a_label_that_only_some_of_a_groups_nodes_have_is_not_expected(labelled, grows):
    nodes = [node(name, labels={"team": "db"} if name in labelled else {}) for name in "ab"]
    assert bool(bought([group(nodes="ab")], full(*nodes), pod(node_selector={"team": "db"}))) == grows


def test_kubelets_and_cloud_controllers_set_the_old_labels_too():
    windows = group("empty", zone="b", instance_type="big", labels={OPERATING_SYSTEM: "windows", ARCHITECTURE: "arm64"})
    assert {key: value for key, value in next_labels([windows]).items() if "beta" in key} == {
        "beta.kubernetes.io/os": "windows",
        "beta.kubernetes.io/arch": "arm64",
        "beta.kubernetes.io/instance-type": "big",
        "failure-domain.beta.kubernetes.io/zone": "b",
    }


def test_an_old_label_that_is_stated_gives_the_new_one():
    assert next_labels([group("empty", labels={"beta.kubernetes.io/os": "windows"})])[OPERATING_SYSTEM] == "windows"


def test_an_empty_group_gets_what_is_set_on_every_node_and_not_what_is_another_groups_own():
    old_region = "failure-domain.beta.kubernetes.io/region"
    labels = {REGION: "north", old_region: "north", DISK_ZONE: "a", OWN: "n1", "team": "a", "topology.x/zone-id": "z1"}
    real = node("n1", labels=labels), CsiNode(name="n1", topology_keys=(DISK_ZONE,))
    plan = plan_for([group(nodes=["n1"]), group("empty", zone="b")], real, pod(node_selector={DISK_ZONE: "b"}))
    (new,) = plan.add
    assert {key: value for key, value in new.node.labels.items() if not key.endswith(("/os", "/arch"))} == {
        HOSTNAME: new.name,
        OWN: new.name,
        ZONE: "b",
        DISK_ZONE: "b",
        REGION: "north",
        old_region: "north",
    }
    assert [line for line in plan.assumptions if "empty" in line] == [
        f"no node of empty shows it yet, but a new one is taken to have the label {DISK_ZONE}=b"
    ]


def test_a_label_that_follows_the_zone_comes_from_nodes_in_that_zone():
    nodes = [node(zone, zone=zone, labels={"topology.x/zone-id": f"id-{zone}"}) for zone in "ab"]
    wide = group(
        "wide", nodes="ab", zones=("a", "b"), instances=[Instance(id=z, provider_id=f"test://{z}") for z in "ab"]
    )
    assert next_labels([wide, group("empty", zone="b")], nodes)["topology.x/zone-id"] == "id-b"
    (new,) = plan_for([wide], full(*nodes), pod(node_selector={"topology.x/zone-id": "id-b"})).add
    assert new.node.labels[ZONE] == "b"


def test_a_drivers_label_that_some_nodes_lack_is_not_expected():
    groups = [group(nodes=["n1"]), group("plain", nodes=["n2"]), group("empty", zone="b")]
    driver = node("n1", labels={DISK_ZONE: "a"}), CsiNode(name="n1", topology_keys=(DISK_ZONE,))
    assert DISK_ZONE not in next_labels(groups, driver)


def test_with_no_node_at_all_volumes_show_where_their_driver_keeps_the_zone():
    volume = Volume(name="v", node_affinity=(NodeTerm((Requirement("disks.example.com/zone", "In", ("b",)),)),))
    waiting = pod(claims=("data",)), Claim(name="data", volume="v", bound=True)
    assert bought([group("a", price=0.1), group("b", zone="b")], volume, waiting) == {"b": 1}


@pytest.mark.parametrize("system", ["windows", "linux"])
def test_the_windows_build_comes_from_other_windows_nodes(system):
    real = node("n1", labels={OPERATING_SYSTEM: "windows", BUILD: "10.0.20348"})
    labels = next_labels([group(nodes=["n1"]), group("empty", labels={OPERATING_SYSTEM: system})], real)
    assert labels.get(BUILD) == ("10.0.20348" if system == "windows" else None)


def test_a_ready_node_whose_driver_has_yet_to_label_it_is_not_bought_again():
    groups = [group(nodes=["n1"]), group("new", zone="b", nodes=["n2"])]
    old, new = node("n1", labels={"topology.x/zone": "a"}), node("n2", zone="b", created=NOW - 20)
    assert plan_for(groups, old, new, pod(node_selector={"topology.x/zone": "b"})).placements == {"default/web-0": "n2"}


@pytest.mark.parametrize(
    ("shown", "domain", "expected"),
    [
        (("fsn1", "fsn1-dc14"), "fsn1", "fsn1-dc14"),
        (("fsn1", "fsn1-dc14"), "nbg1", "nbg1"),
        (("1", "north-1"), "2", "north-2"),
        (("a", "a"), "2", None),
    ],
)
def test_other_groups_nodes_show_the_zone_behind_a_failure_domain(shown, domain, expected):
    groups = [group(nodes=["n1"], zone=shown[0]), group("empty", zone=domain)]
    assert next_labels(groups, node("n1", zone=shown[1])).get(ZONE) == expected


def test_a_groups_real_zone_holds_for_booting_nodes_and_after_it_empties():
    real, waiting = node("n1", zone="fsn1-dc14"), pod(node_selector={ZONE: "fsn1-dc14"})
    assert bought([group(nodes=["n1"], zone="fsn1")], full(real), waiting) == {"workers": 1}
    assert bought([group(nodes=["n1"], zone="fsn1", target=2)], full(real), waiting) == {}
    known = learned_from([group(nodes=["n1"], zone="fsn1")], real)
    assert bought([group(zone="fsn1")], waiting, learned_nodes=known) == {"workers": 1}


def asking(**amounts):
    return pod(requests={**resources(1, "1Gi"), **amounts})


def having(name, amounts, **fields):
    size = FrozenMap({**resources(4, "16Gi", pods=110), **amounts})
    return node(name, capacity=size, allocatable=size, **fields)


@pytest.mark.parametrize(
    ("others", "stated", "wanted", "grows"),
    [(None, None, 1, True), (None, None, 20, True), (None, None, 10240, False), (5, None, 8, True), (90, 2, 3, False)],
)
def test_ephemeral_storage_that_is_not_stated_is_guessed_with_care(others, stated, wanted, grows):
    groups = [group("empty", capacity={EPHEMERAL_STORAGE: stated * GIB} if stated else {})]
    groups += [group(nodes=["n1"], max_size=1)] if others else []
    real = full(having("n1", {EPHEMERAL_STORAGE: others * GIB})) if others else []
    plan = plan_for(groups, real, asking(**{EPHEMERAL_STORAGE: wanted * GIB}))
    assert bool(plan.add) == grows
    assert any(EPHEMERAL_STORAGE in line for line in plan.assumptions) == (stated is None)


def test_a_larger_disk_is_hoped_for_only_until_a_node_shows_it():
    waiting = asking(**{EPHEMERAL_STORAGE: 20 * GIB})
    assert bought([group(target=1), group("other", price=1)], waiting) == {}
    assert bought([group(nodes=["n1"])], having("n1", {EPHEMERAL_STORAGE: 17 * GIB}), waiting) == {}


@pytest.mark.parametrize(
    ("known", "chosen"), [({}, "known"), ({"max_size": 0}, "cheap"), ({"taints": SUSPECT}, "cheap")]
)
def test_a_disk_that_is_known_to_suffice_beats_one_that_is_hoped_for(known, chosen):
    groups = [group("cheap", price=0.1), group("known", capacity={EPHEMERAL_STORAGE: 50 * GIB}, **known)]
    assert bought(groups, asking(**{EPHEMERAL_STORAGE: 20 * GIB})) == {chosen: 1}


@pytest.mark.parametrize(
    ("key", "age"),
    [("karpenter.sh/unregistered", 300), ("nvidia.com/gpu-not-ready", 300), ("example.com/warming", 30)],
)
def test_a_new_node_is_waited_for_whatever_its_start_up_taint_is_called(key, age):
    new = node("n2", taints=(Taint(key),), created=NOW - age)
    assert plan_for([group(nodes=["n1", "n2"])], full(node("n1")), new, pod()).placements == {"default/web-0": "n2"}


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(
    ("age", "stated", "goes"),
    [(30, (), False), (300, (), False), (1000, (), True), (30, SUSPECT, False), (300, SUSPECT, True)],
)
def test_a_young_node_is_not_removed_while_a_taint_may_yet_be_lifted(nodes, age, stated, goes):
    young = [node(f"n{index}", taints=SUSPECT, created=NOW - age) for index in range(nodes)]
    assert bool(plan_for([group(nodes=[each.name for each in young], taints=stated)], young).remove) == goes


@pytest.mark.parametrize(("types", "grows"), [("xy", True), ("xx", False)])
def test_a_device_is_expected_only_if_machines_of_different_types_all_have_it(types, grows):
    nodes = [having(f"n{i}", {"example.com/fuse": 9}, labels={INSTANCE_TYPE: kind}) for i, kind in enumerate(types)]
    groups = [group("empty"), *(group(each.name, nodes=[each.name], max_size=1) for each in nodes)]
    assert bool(bought(groups, full(*nodes), asking(**{"example.com/fuse": 1}))) == grows


def test_huge_pages_are_remembered_after_a_group_empties():
    known = learned_from([group(nodes=["n1"])], having("n1", {"hugepages-2Mi": GIB}))
    waiting = asking(**{"hugepages-2Mi": GIB})
    assert (bought([group()], waiting), bought([group()], waiting, learned_nodes=known)) == ({}, {"workers": 1})


def daemon_set(name="agent", rolling=False, containers=(), **size):
    containers = Containers(FrozenMap(dict.fromkeys(containers, FrozenMap())))
    return Controller(kind="DaemonSet", name=name, template=shape(name, **size), rolling=rolling, containers=containers)


def daemon(on, **fields):
    return pod(f"agent-{on}", node=on, owner=Owner("DaemonSet", "agent"), daemon=True, **fields)


def daemons_cpu(groups, *objects):
    statuses = plan_for(groups, *objects).groups
    return {name: sum(each.shape.requests["cpu"] for each in status.daemons) for name, status in statuses.items()}


@pytest.mark.parametrize(
    ("template", "real", "expected"),
    [
        pytest.param({"cpu": "100m"}, "600m", 600, id="grown"),
        pytest.param({"cpu": "600m"}, "100m", 100, id="shrunk"),
        pytest.param({"cpu": "600m", "rolling": True}, "100m", 600, id="a larger template is rolling out"),
        pytest.param({"cpu": "600m", "containers": ["new"]}, "100m", 600, id="outdated"),
    ],
)
def test_a_daemon_is_as_large_as_its_real_pods(template, real, expected):
    sizes = daemons_cpu([group(nodes=["n1"]), group("empty")], daemon("n1", cpu=real), daemon_set(**template))
    assert sizes == {"workers": expected, "empty": expected}


@pytest.mark.parametrize(("created", "expected"), [(LONG_AGO, 200), (NOW, 900)])
def test_a_groups_own_daemon_pod_counts_unless_a_newer_one_is_larger(created, expected):
    groups = [group(nodes=["n1"]), group("large", nodes=["n2"]), group("empty")]
    real = daemon("n1", cpu="200m"), daemon("n2", cpu="900m", created=created)
    assert daemons_cpu(groups, real, daemon_set(cpu="100m")) == {"workers": expected, "large": 900, "empty": 900}


@pytest.mark.parametrize("starting", [False, True])
@pytest.mark.parametrize(
    ("sizes", "room"),
    [
        pytest.param([{"cpu": 5}], 4, id="cpu"),
        pytest.param([{"memory": "17Gi"}, {"cpu": 1}], 3, id="memory"),
        pytest.param([{"gpus": 1}], 4, id="a device"),
        pytest.param([{"cpu": 2}, {"cpu": 3}], 1, id="together"),
        pytest.param([{"cpu": 2, "priority": 9}, {"cpu": 3}], 2, id="by priority"),
    ],
)
def test_a_daemon_that_does_not_fit_takes_no_room(sizes, room, starting):
    daemons = [daemon_set(f"d{index}", **size) for index, size in enumerate(sizes)]
    nodes = [node("n1", ready=False, created=NOW)] if starting else []
    plan = plan_for([group(nodes=[each.name for each in nodes], max_size=1)], nodes, daemons, pods(5))
    assert len(plan.placements) == room
    assert starting or any("taken to stay pending" in line for line in plan.assumptions)


LVM = (
    StorageClass(name="lvm", provisioner="lvm", waits_for_consumer=True),
    CsiDriver(name="lvm", reports_capacity=True),
)


def capacity(labels, free, largest=None):
    size = {"free": free * GIB, "size": (largest or free) * GIB}
    return StorageCapacity(name=str(labels), storage_class="lvm", nodes=Selector.of(labels), **size)


def claiming(*sizes):
    claims = [Claim(name=f"c{index}", storage_class="lvm", size=size * GIB) for index, size in enumerate(sizes)]
    return [*LVM, *claims, *(pod(f"{each.name}-0", claims=(each.name,)) for each in claims)]


@pytest.mark.parametrize("key", [OWN, HOSTNAME])
@pytest.mark.parametrize(
    ("free", "largest", "used", "claims", "nodes"),
    [
        (400, None, 0, [10], 1),
        (400, None, 0, [500], 0),
        (400, 50, 0, [100], 0),
        (0, None, 400, [300], 1),
        (400, None, 0, [300, 300], 2),
        (400, None, 0, [200, 200], 1),
    ],
)
def test_a_new_node_has_the_local_storage_that_its_groups_nodes_began_with(key, free, largest, used, claims, nodes):
    here = (NodeTerm((Requirement(key, "In", ("n1",)),)),)
    disk = (
        capacity({key: "n1"}, free, largest),
        Volume(name="v", storage_class="lvm", size=used * GIB, node_affinity=here),
    )
    groups = [group(nodes=["n1"]), group("diskless", price=0.1)]
    plan = plan_for(groups, full(node("n1", labels={OWN: "n1"})), disk, claiming(*claims))
    assert [new.group for new in plan.add] == ["workers"] * nodes


def test_local_storage_is_expected_of_an_emptied_group_its_type_and_a_node_that_has_yet_to_report():
    real = [node("n1", labels={OWN: "n1", INSTANCE_TYPE: "disk"})]
    disk, first = capacity({OWN: "n1"}, 400), group(nodes=["n1"], instance_type="disk", max_size=1)
    known = learned_from([first], real, disk)
    assert bought([group(instance_type="disk")], claiming(10), learned_nodes=known) == {"workers": 1}
    assert bought([first, group("twin", instance_type="disk")], full(*real), disk, claiming(10)) == {"twin": 1}
    young = node("n2", created=NOW - 20)
    assert bought([group(nodes=["n1", "n2"])], full(*real), young, disk, claiming(10)) == {}


def test_a_zones_storage_serves_new_nodes_in_that_zone_only():
    groups = [group(nodes=["n1"], price=1), group("b", zone="b"), group("c", zone="c", price=0.1)]
    zones = [capacity({"topology.x/zone": zone}, size) for zone, size in (("a", 400), ("b", 400), ("c", 5))]
    assert bought(groups, full(node("n1", labels={"topology.x/zone": "a"})), zones, claiming(10)) == {"b": 1}
