import itertools
import math
import random
from functools import cache

import pytest
from msgspec.structs import replace

from tests.support import naive
from tests.support.builders import NOW, group, nodes_of, pod, pods, shape, snapshot
from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Taint
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import HostPort, PodTerm, Spread, Toleration
from trimtab.model.cluster.selectors import Selector
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.expanders import BUILT_IN, CHEAPEST, LEAST_WASTE
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.scheduling.layout import Layout

pytestmark = pytest.mark.slow

SIZES = [(2, 4), (2, 16), (4, 8), (4, 16), (8, 16), (8, 64), (16, 64)]


def consolidating(percent):
    budget = Budget(nodes=NodeCount(percent, percent=True))
    return Settings(policies=(Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, budgets=(budget,)),))


def random_rules(rng, app, apps):
    own, other = Selector.of({"app": app}), Selector.of({"app": rng.choice(apps)})
    rules = [
        {"node_selector": {ZONE: rng.choice("abc")}},
        {"tolerations": (Toleration("special", "Exists"),)},
        {"host_ports": (HostPort(rng.choice([80, 81])),)},
        {"anti_affinity": (PodTerm(rng.choice([HOSTNAME, HOSTNAME, ZONE]), rng.choice([own, other]), ("default",)),)},
        {"spread": (Spread(rng.choice([ZONE, ZONE, HOSTNAME]), own, max_skew=rng.randint(1, 2)),)},
        {"priority": rng.choice([0, 100])},
    ]
    if rng.random() < 0.3:
        rules.append({"affinity": (PodTerm(rng.choice([HOSTNAME, ZONE]), other, ("default",)),)})
    return {key: value for rule in rng.sample(rules, rng.randint(0, 2)) for key, value in rule.items()}


def random_cluster(seed, *, running, pending):
    """Running pods are scattered as the scheduler would allow, so the nodes are half empty."""
    rng = random.Random(seed)
    groups = [
        group(
            f"g{number}{zone}",
            cpu=cpu,
            memory=f"{gib}Gi",
            zone=zone,
            price=round((cpu * 0.03 + gib * 0.004) * rng.uniform(0.8, 1.3), 4),
            nodes=[f"n{number}{zone}{i}" for i in range(rng.randint(0, 2 if running else 0))],
            min_size=rng.choice([0, 0, 0, 1]),
            max_size=rng.choice([3, 50, 50]),
            taints=(Taint("special"),) if rng.random() < 0.15 else (),
        )
        for number, (cpu, gib) in enumerate(rng.sample(SIZES, 3))
        for zone in "abc"
    ]
    daemons = [Controller(kind="DaemonSet", name="agent", template=shape("agent", cpu="100m", memory="200Mi"))]
    layout = Layout(snapshot(groups).cluster)
    apps, made = [f"app{number}" for number in range(rng.randint(2, 7))], []
    for app in apps:
        fields = {"cpu": rng.choice(["250m", "700m", 1, 3]), "memory": rng.choice(["512Mi", "2Gi", "7Gi"])}
        for each in pods(rng.randint(1, 9), app, **fields, **random_rules(rng, app, apps)):
            rows = layout.fits(each).nonzero()[0].tolist()
            if rows and rng.random() < running:
                row = rng.choice(rows)
                layout.place(each, row)
                made.append(replace(each, node=layout.nodes[row].name, running=True, ready=True, unschedulable=False))
            elif pending:
                made.append(each)
    return groups, [*daemons, *made]


@pytest.mark.parametrize("seed", range(120))
def test_a_scale_up_is_feasible(seed):
    groups, objects = random_cluster(seed, running=0.5 * (seed % 2), pending=True)
    world = snapshot(groups, objects, steering=seed % 3 == 0)
    expanders = [CHEAPEST] if seed % 4 else [BUILT_IN[seed // 4 % len(BUILT_IN)]]
    plan = decide(world, Settings(balance_similar_node_groups=seed % 5 == 0, scale_down_enabled=False), NOW, expanders)
    assert naive.faults(world, plan) == []


@pytest.mark.parametrize("seed", range(80))
def test_removals_are_feasible_and_save(seed):
    groups, objects = random_cluster(seed, running=1, pending=False)
    world = snapshot(groups, objects)
    settings = [Settings(max_drain_parallelism=10), consolidating(100), consolidating(100), consolidating(30)][seed % 4]
    plan = with_lower_bound(decide(world, settings, NOW), world, settings)
    assert naive.faults(world, plan) == []
    assert plan.lower_bound <= plan.cost_after <= plan.cost_before
    assert plan.kept.keys() ^ {removal.name for removal in plan.remove} == world.cluster.nodes.keys()


def test_the_random_clusters_exercise_the_planner():
    plans = [
        decide(snapshot(*random_cluster(seed, running=0.9, pending=True)), consolidating(100), NOW)
        for seed in range(20)
    ]
    assert any(plan.launches for plan in plans)
    assert any(plan.unschedulable for plan in plans)
    assert any(step.add for plan in plans for step in plan.steps)


def test_the_naive_check_can_fail():
    world = snapshot([group(cpu=4)], pods(2, cpu=3))
    plan = decide(world, Settings(), NOW)
    crowded = replace(plan, pending_placements=dict.fromkeys(plan.pending_placements, "new-1"))
    assert naive.faults(world, crowded) == [f"default/web-{i} on new-1: too little cpu" for i in range(2)]


@pytest.mark.parametrize("seed", range(20))
def test_input_order_changes_nothing(seed):
    groups, objects = random_cluster(seed, running=0.8, pending=True)
    world = snapshot(groups, objects)
    everything = [*world.cluster.controllers.values(), *world.cluster.pods(), *(n for g in groups for n in nodes_of(g))]
    for each in (everything, groups):
        random.Random(seed).shuffle(each)
    shuffled = replace(world, cluster=cluster_of(everything), groups=tuple(groups))
    assert decide(shuffled, consolidating(100), NOW) == decide(world, consolidating(100), NOW)


def optimum(sizes, offers):
    @cache
    def cheapest(left):
        if not left:
            return 0
        best = math.inf
        for count in range(len(left)):
            for others in itertools.combinations(left[1:], count):
                cpu, memory = (sum(sizes[i][axis] for i in (left[0], *others)) for axis in (0, 1))
                price = min((p for c, m, p in offers if cpu <= c and memory <= m), default=math.inf)
                best = min(best, price + cheapest(tuple(i for i in left[1:] if i not in others)))
        return best

    return cheapest(tuple(range(len(sizes))))


@pytest.mark.parametrize("seed", range(30))
def test_the_optimum_lies_between_the_bound_and_the_plan(seed):
    rng = random.Random(seed)
    offers = [
        (c, m, round((c * 0.03 + m * 0.004) * rng.uniform(0.8, 1.3), 4)) for c, m in [*rng.sample(SIZES, 2), (8, 32)]
    ]
    sizes = [(rng.randint(1, 5), rng.randint(1, 14)) for _ in range(rng.randint(2, 7))]
    groups = [group(f"g{i}", cpu=c, memory=f"{m}Gi", price=p) for i, (c, m, p) in enumerate(offers)]
    world = snapshot(groups, [pod(f"p{i}-0", cpu=cpu, memory=f"{gib}Gi") for i, (cpu, gib) in enumerate(sizes)])
    plan = with_lower_bound(decide(world, Settings(), NOW), world, Settings())
    best = optimum(sizes, offers)
    assert not plan.unschedulable
    assert 0.6 * best < plan.lower_bound <= best + 1e-9
    assert best - 1e-9 <= plan.cost_after <= decide(world, Settings(), NOW, [LEAST_WASTE]).cost_after + 1e-9


def test_the_bound_does_not_count_on_nodes_too_small_for_any_pod():
    """With so many kinds of node, the bound only divides resources and packs nothing."""
    tiny = [group(f"tiny-{gib}", cpu=1, memory=f"{gib}Gi", price=0.01) for gib in range(4, 44)]
    world = snapshot([*tiny, group("large", cpu=8, memory="32Gi", price=0.4)], pods(8, cpu=2))
    plan = with_lower_bound(decide(world, Settings(protect_workloads=False), NOW), world, Settings())
    assert plan.lower_bound == pytest.approx(0.8)


@pytest.mark.parametrize("seed", range(120, 140))
def test_spreading_leaves_no_more_pods_waiting(seed):
    world = snapshot(*random_cluster(seed, running=0.5 * (seed % 2), pending=True))
    spread, plain = (
        decide(world, Settings(protect_workloads=on, scale_down_enabled=False), NOW) for on in (True, False)
    )
    assert len(spread.unschedulable) <= len(plain.unschedulable)
