"""The simulated cluster and cloud, with no autoscaler in them."""

import asyncio
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.builders import GPU, listed, node, pod, shape
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.nodes import CORDON_TAINT, HOSTNAME, ZONE, Taint
from trimtab.model.cluster.pods import PodTerm, SoftRules, Spread
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.errors import KubeError, NoCapacityError, ProviderError
from trimtab.model.policy import NodeCount
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.cluster.budgets import PodBudget
from trimtab.simulation.cluster.workloads import SimulatedWorkload
from trimtab.simulation.ports import VirtualRuntime


def deploy(world, replicas, app="web", *, kind="ReplicaSet", **fields):
    workload = world.workloads.add(
        SimulatedWorkload(name=app, shape=shape(app, **fields), replicas=replicas, kind=kind)
    )
    world.run(10)
    return workload


def where(world, workload):
    return Counter(pod.node for pod in world.workloads.pods(workload))


def add_nodes(world, *nodes):
    for each in nodes:
        world.store.put(each)


def test_a_month_passes_at_once_and_a_tasks_error_comes_out(world):
    async def sleeper():
        await asyncio.sleep(30 * 86400)
        raise ValueError("awake")

    start = world.clock.now()
    world.clock.spawn(sleeper())
    with pytest.raises(ValueError, match="awake"):
        world.run(31 * 86400)
    assert world.clock.now() - start == 30 * 86400


def test_a_hung_call_times_out_and_still_lands_late(world):
    world.add_group(listed())
    world.cloud.links["workers"].hang(100)
    outcomes = []

    async def impatient():
        call = VirtualRuntime(world.clock, world.random("test")).call(world.cloud.grow, world.cloud["workers"], 2)
        outcomes.extend(await asyncio.gather(asyncio.wait_for(call, 5), return_exceptions=True))

    world.clock.spawn(impatient())
    world.run(99)
    assert (type(outcomes[0]), world.cloud["workers"].target) == (TimeoutError, 0)
    assert world.cloud.groups()[0].unknown
    world.run(2)
    assert world.cloud["workers"].target == 2


def test_a_write_whose_reply_is_lost_takes_effect(world):
    world.add_group(listed())
    world.cloud.links["workers"].lose_replies(10)
    with pytest.raises(ProviderError):
        world.cloud.grow(world.cloud["workers"], 1)
    assert world.cloud["workers"].target == 1


def test_a_node_registers_then_is_ready_then_shows_its_gpu_at_its_real_size(world):
    world.add_group(
        listed(gpus=1), Traits(boot_seconds=100, ready_seconds=50, device_seconds=99, allocatable={"cpu": 5})
    )
    world.cloud.grow(world.cloud["workers"], 1)
    stages = []
    for seconds in (90, 40, 50, 100):
        world.run(seconds)
        stages.append(
            [(n.ready, GPU in n.allocatable, n.allocatable["cpu"]) for n in world.store.view().nodes.values()]
        )
    assert stages == [[], [(False, False, 5)], [(True, False, 5)], [(True, True, 5)]]


def test_a_group_balances_its_zones(world):
    world.add_group(listed(target=5, zones=("a", "b"), labels={"disks/zone": "a"}))
    zones = Counter((node.labels[ZONE], node.labels["disks/zone"]) for node in world.store.view().nodes.values())
    assert zones == {("a", "a"): 3, ("b", "b"): 2}


@pytest.mark.parametrize(("stockout", "reported"), [(Stockout.REPORTED, True), (Stockout.SILENT, False)])
def test_a_stockout_leaves_the_target_unfilled_until_it_ends(world, stockout, reported):
    world.add_group(listed(), Traits(stockout=stockout))
    world.cloud.grow(world.cloud["workers"], 2)
    world.run(600)
    assert (world.cloud["workers"].instances, bool(world.cloud["workers"].failure)) == ((), reported)
    world.traits["workers"].stockout = None
    world.run(70)
    assert (len(world.cloud["workers"].instances), world.cloud["workers"].failure) == (2, None)
    world.traits["workers"].stockout = Stockout.REFUSED
    with pytest.raises(NoCapacityError):
        world.cloud.grow(world.cloud["workers"], 1)


def test_a_reclaimed_instance_takes_its_pods_along_and_is_replaced(world):
    world.add_group(listed(target=1))
    world.daemon_sets.add("agent", shape("agent", cpu="100m"))
    web = deploy(world, 2)
    (first,) = world.machines
    world.cloud.reclaim("workers", first.instance)
    world.run(5)
    assert where(world, web) == {None: 2}
    world.run(90)
    (second,) = world.machines
    assert Counter((pod.node, pod.ready) for pod in world.store.view().pods()) == {(second.node, True): 3}


def test_the_scheduler_spreads_where_packing_would_fill_one_node(world):
    add_nodes(world, node("n1"), node("n2"), node("n3"))
    assert where(world, deploy(world, 3)) == {"n1": 1, "n2": 1, "n3": 1}


RANKINGS = {
    "the emptier node": ([node("best"), node("other"), pod("db-0", node="other", cpu=2, memory="8Gi")], {}),
    "the larger node": ([node("best", cpu=16, memory="64Gi"), node("other")], {}),
    "balance, at equal fullness": (
        [node("best"), node("other"), pod("a-0", node="best", memory="4Gi"), pod("b-0", node="other", cpu=2, memory=0)],
        {"memory": "4Gi"},
    ),
    "no soft taint, however full": (
        [node("best"), node("other", taints=(Taint("x", effect="PreferNoSchedule"),)), pod("a-0", node="best", cpu=3)],
        {},
    ),
    "away from its siblings, though fuller": (
        [node("best", cpu=32), node("other", cpu=32), pod("web-0", node="other"), pod("a-0", node="best", cpu=2)],
        {},
    ),
    "preferred node affinity, though fuller": (
        [node("best", zone="b"), node("other"), pod("a-0", node="best", cpu=3)],
        {"soft": SoftRules(node_affinity=((1, NodeTerm((Requirement(ZONE, "In", ("b",)),))),))},
    ),
    "preferred pod affinity, though fuller": (
        [node("best"), node("other"), pod("a-0", node="best", cpu=3)],
        {"soft": SoftRules(pod_affinity=((1, PodTerm(HOSTNAME, Selector.of({"app": "a"}), ("default",))),))},
    ),
    "its own soft spread, though fuller": (
        [node("best", zone="b"), node("other"), pod("b-0", node="best", cpu=3), pod("a-0", node="other")],
        {"soft": SoftRules(spread=(Spread(ZONE, Selector.of({"app": "a"})),))},
    ),
    "the zone without its siblings": (
        [
            node("best", zone="b"),
            node("other"),
            node("x"),
            pod("web-0", node="x"),
            pod("a-0", node="best", cpu="40m", memory=0),
        ],
        {},
    ),
}


@pytest.mark.parametrize(("objects", "fields"), RANKINGS.values(), ids=RANKINGS)
def test_the_scheduler_prefers(world, objects, fields):
    add_nodes(world, *objects)
    world.store.put(newcomer := pod("web-new", unschedulable=False, **fields))
    world.run(1)
    assert world.store.current(newcomer).node == "best"


def test_a_nominated_pod_gets_its_node_and_keeps_others_out(world):
    add_nodes(world, node("n1", cpu=1, cordoned=True))
    older, nominee = pod("a-0", created=0), pod("b-0", created=1)
    add_nodes(world, older, nominee)
    world.run(1)
    world.store.update_pod(nominee, nominated_node="n1")
    world.store.update_node("n1", cordoned=False, taints=())
    world.run(1)
    assert [world.store.current(each).node for each in (older, nominee)] == [None, "n1"]


def test_a_pod_that_only_a_nomination_kept_out_is_retried_when_that_is_cleared(world):
    add_nodes(world, node("n1"), nominee := pod("picky", cpu=3, node_selector={"a": "b"}))
    world.run(1)
    world.store.update_pod(nominee, nominated_node="n1")
    world.store.put(other := pod("other", cpu=3, unschedulable=False))
    world.run(1)
    assert world.store.current(other).unschedulable
    world.store.update_pod(nominee, nominated_node=None)
    world.run(1)
    assert world.store.current(other).node == "n1"


def test_a_nominated_node_beats_a_better_one(world):
    add_nodes(world, node("small", cpu=1), node("large", cpu=64), nominee := pod(nominated_node="small"))
    world.run(1)
    assert world.store.current(nominee).node == "small"


def test_a_failed_attempt_clears_the_nomination(world):
    add_nodes(world, node("n1", cordoned=True), nominee := pod())
    world.run(1)
    world.store.update_pod(nominee, nominated_node="n1")
    world.run(60)
    assert world.store.current(nominee).nominated_node == "n1"
    add_nodes(world, node("tiny", cpu="1m"))
    world.run(1)
    assert world.store.current(nominee).nominated_node is None


@pytest.mark.parametrize(("others", "nomination"), [([], "n1"), ([node("gpu", taints=(Taint("gpu"),))], None)])
def test_a_held_node_turning_ready_brings_back_only_pods_that_a_taint_turned_away(world, others, nomination):
    add_nodes(world, *others, node("n1", cordoned=True), nominee := pod())
    world.machines.set_ready("n1", False)
    world.run(1)
    world.store.update_pod(nominee, nominated_node="n1")
    world.machines.set_ready("n1", True)
    world.run(1)
    assert world.store.current(nominee).nominated_node == nomination


def test_a_pod_preempts_no_more_than_it_needs(world):
    add_nodes(world, node())
    filler = deploy(world, 4, "filler", priority=-100)
    web = deploy(world, 1, cpu=2)
    assert (where(world, web), where(world, filler)) == ({"n1": 1}, {"n1": 2, None: 2})


def test_a_cordon_is_mirrored_as_a_taint_and_daemons_start_regardless(world):
    world.daemon_sets.add("agent", shape("agent"))
    add_nodes(world, node(cordoned=True))
    web = deploy(world, 1)
    assert world.store.node("n1").taints == (Taint(CORDON_TAINT),)
    assert [pod.name for pod in world.store.view().load("n1").pods] == ["agent-n1"]
    world.store.update_node("n1", cordoned=False)
    world.run(1)
    assert where(world, web) == {"n1": 1}


def test_a_replica_set_sheds_pending_pods_first_and_then_doubled_up_ones(world):
    add_nodes(world, node("n1", cpu=1), node("n2", cpu=3))
    web = deploy(world, 5)
    world.workloads.scale(web, 2)
    world.run(10)
    assert where(world, web) == {"n1": 1, "n2": 1}


def test_a_stateful_pod_comes_back_under_its_name_once_it_has_gone(world):
    add_nodes(world, node())
    database = deploy(world, 2, "db", kind="StatefulSet")
    first = world.workloads.pods(database)[0]
    world.store.delete_pod(first, 30)
    world.run(1)
    assert [pod.name for pod in world.workloads.pods(database)] == ["db-1"]
    world.run(5)
    assert {pod.name for pod in world.workloads.pods(database)} == {"db-0", "db-1"}
    assert world.budgets.evict(first, 30) is Eviction.GONE


def protect(world, name="web", **spec):
    world.budgets.add(PodBudget(name=name, selector=Selector.of({"app": "web"}), **spec))


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({"max_unavailable": NodeCount(0)}, 0),
        ({"max_unavailable": NodeCount(30, percent=True)}, 2),
        ({"min_available": NodeCount(30, percent=True)}, 3),
        ({"min_available": NodeCount(4)}, 1),
    ],
)
def test_evictions_stop_at_the_budget_until_replacements_are_ready(world, spec, allowed):
    add_nodes(world, node(cpu=16))
    protect(world, **spec)
    web = deploy(world, 5)
    for _ in range(2):
        assert world.store.view().disruption_budgets["default/web"].allowed == allowed
        answers = Counter(world.budgets.evict(each, 30) for each in world.workloads.pods(web))
        assert answers == +Counter({Eviction.STARTED: allowed, Eviction.BLOCKED: 5 - allowed})
        world.run(10)


@pytest.mark.parametrize(("always", "answer"), [(False, Eviction.BLOCKED), (True, Eviction.STARTED)])
def test_an_unready_pod_of_a_breached_budget(world, always, answer):
    add_nodes(world, node(), sick := replace(pod(node="n1"), ready=False))
    protect(world, min_available=NodeCount(1), always_allow_unready=always)
    assert world.budgets.evict(sick, 30) is answer


def test_a_pod_under_two_budgets_cannot_be_evicted(world):
    add_nodes(world, node(), covered := pod(node="n1"))
    protect(world, "one")
    protect(world, "two")
    with pytest.raises(KubeError) as error:
        world.budgets.evict(covered, 30)
    assert error.value.status == 500


def test_a_frozen_watch_hides_changes_and_turns_stale(world):
    world.api.freeze_watch(60)
    add_nodes(world, node())
    seen = []
    for _ in range(3):
        world.run(25)
        seen.append((len(world.api.cached().nodes), bool(world.api.stale())))
    assert seen == [(0, False), (0, True), (1, False)]
