"""From history to advice for a workload."""

import numpy as np
import pytest

from tests.support import builders
from tests.support.sized import DAY, HOUR, NOW, WEB, container, pod, pods, sample, size, vpa
from trimtab.model.cluster.nodes import Taint
from trimtab.model.plan import GroupStatus, Plan
from trimtab.model.quantity import GIB, MIB
from trimtab.rightsizing.advice.admission import Admission
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.advice.recommender import Note, recommend
from trimtab.rightsizing.advice.sizing import resized
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import ContainerPolicy, Hpa, InitContainer, Metered, Ref, SizedWorkload
from trimtab.rightsizing.usage.backtest import Trace, backtest
from trimtab.rightsizing.usage.checkpoint import restore, save
from trimtab.rightsizing.usage.history import Kill, UsageHistory
from trimtab.rightsizing.usage.strategies import STRATEGIES, cost


def history_of(*names, days=2, **used):
    history = UsageHistory()
    for time in np.linspace(NOW - days * DAY, NOW, 5):
        history.record([sample(time, name=name, **used) for name in names or ["main"]])
    return history


def advise(history, objects, *, offers=(), strategy=STRATEGIES["vpa"], now=NOW, **fields):
    return next(recommend([vpa(**fields)], history, WorkloadIndex(objects), lambda _: offers, strategy, now))


POLICIES = {
    "none": ({}, size("587m", 1238659775)),
    "bounds": ({"*": ContainerPolicy(min_allowed=size(cpu=1), max_allowed=size(memory="1Gi"))}, size(1, "1Gi")),
    "one resource": ({"*": ContainerPolicy(resources=("cpu",))}, size("587m")),
    "a name replaces *": ({"*": ContainerPolicy(resources=()), "main": ContainerPolicy()}, size("587m", 1238659775)),
    "off": ({"main": ContainerPolicy(resources=())}, None),
}


@pytest.mark.parametrize(("policies", "expected"), POLICIES.values(), ids=POLICIES)
def test_container_policies(policies, expected):
    result = advise(history_of(cpu="500m", memory="1Gi"), [pod()], policies=policies)
    assert {name: advice.target for name, advice in result.advice.items()} == ({"main": expected} if expected else {})
    assert all(advice.uncapped["cpu"] == 587 for advice in result.advice.values())


def test_sidecars_share_the_floor_and_removed_containers_get_no_advice():
    running = pod("web-0", container(), container("proxy", sidecar=True))
    result = advise(history_of("main", "proxy", "removed", cpu=0, memory="1Mi"), [running])
    assert {name: advice.target for name, advice in result.advice.items()} == dict.fromkeys(
        ("main", "proxy"), size("12m", "125Mi")
    )


def test_little_history_is_said():
    assert advise(history_of(days=0.5), [pod()]).notes == {Note.LITTLE_HISTORY: "It has 12h of history, and needs 24h."}
    assert advise(history_of(days=1), [pod()]).notes == {}


@pytest.mark.parametrize(("scaled_on", "proxy_advised"), [("", {"memory"}), ("main", {"cpu", "memory"})])
def test_a_request_that_an_hpa_divides_by_is_left_alone(scaled_on, proxy_advised):
    objects = [pod("web-0", container(), container("proxy")), Hpa("scaler", WEB, {Metered(scaled_on, "cpu"): 50})]
    result = advise(history_of("main", "proxy"), objects)
    assert (set(result.advice["main"].target), set(result.advice["proxy"].target)) == ({"memory"}, proxy_advised)
    assert "HPA scaler scales on" in result.notes[Note.LEFT_TO_HPA]


@pytest.mark.parametrize("kind", ["Deployment", "Rollout.example.com"])
def test_an_hpa_may_name_its_targets_kind_in_lower_case(kind):
    target = Ref("default", kind, "web")
    hpa = Hpa("scaler", Ref("default", kind.lower(), "web"), {Metered("", "cpu"): 50})
    assert WorkloadIndex([pod(owner=target), hpa]).hpa_held(target) == {("", "cpu"): hpa}


def offers_to_web(groups, **shape):
    cluster = builders.snapshot((), builders.pod("web-0", **shape)).cluster
    daemons = (builders.pod("agent-0", cpu="100m", memory="512Mi"),)
    statuses = {str(index): GroupStatus(template=node, daemons=daemons) for index, node in enumerate(groups)}
    return Offers(cluster, Plan(now=NOW, groups=statuses)).to(pod())


def test_a_pod_is_capped_at_what_a_node_has_left_beside_its_daemons():
    tainted = builders.node(memory="64Gi", taints=(Taint("dedicated"),))
    offers = offers_to_web([builders.node(memory="4Gi"), builders.node(memory="7Gi"), tainted])
    policies = {"*": ContainerPolicy(min_allowed=size(memory="4Gi"), max_allowed=size(memory="4Gi"))}
    running = pod("web-0", container("a"), container("b"))
    result = advise(history_of("a", "b", memory="3500Mi"), [running], offers=offers, policies=policies)
    for advice in result.advice.values():
        assert advice.memory.lower == advice.memory.target == advice.memory.upper == 3.25 * GIB
        assert advice.memory.uncapped > 3.9 * GIB
    assert (
        result.notes[Note.CAPPED] == "A pod needs 8 GiB of memory, but the best node for it offers 6.5 GiB of memory."
    )


def cpu_cap(*objects, running=None):
    """Beside a group of mixed types, which is planned as its smallest. The pods use 100 CPUs."""
    cluster = builders.snapshot((), builders.node("small", cpu=2), *objects).cluster
    plan = Plan(now=NOW, groups={"mixed": GroupStatus(template=builders.node(cpu=2), nodes=tuple(cluster.nodes))})
    offers, index = Offers(cluster, plan).to, WorkloadIndex([pod()] if running is None else running)
    (result,) = recommend([vpa()], history_of(cpu=100), index, offers, cost, NOW)
    return result.advice["main"].cpu.target


LARGE, CORDONED = builders.node("large", cpu=16), builders.node("large", cpu=16, cordoned=True)
ON_SMALL, ON_LARGE = (builders.pod("web-0", node=name) for name in ("small", "large"))
CAPS = {
    "its own node": ([CORDONED, ON_LARGE], None, 16000),
    "a node that could run it": ([LARGE, ON_SMALL], None, 16000),
    "less that node's daemons": ([LARGE, ON_SMALL, builders.pod("agent-0", node="large", daemon=True)], None, 15000),
    "not a node that could not": ([CORDONED, ON_SMALL], None, 2000),
    "an older replica's node": (
        [CORDONED, ON_LARGE, builders.pod("web-1", node="small")],
        [pod(), pod("web-1", created=NOW)],
        16000,
    ),
    "a daemon's own node": ([LARGE, builders.pod("web-0", node="large", daemon=True)], None, 16000),
    "any node, with no pod": ([LARGE], [], 16000),
}


@pytest.mark.parametrize(("objects", "running", "expected"), CAPS.values(), ids=CAPS)
def test_real_nodes_count_for_the_cap(objects, running, expected):
    assert cpu_cap(*objects, running=running) == expected


@pytest.mark.parametrize(("daemon", "expected"), [(False, [2000]), (True, [16000])])
def test_a_replacement_can_count_only_on_a_groups_next_node_unless_it_is_a_daemon(daemon, expected):
    cluster = builders.snapshot((), LARGE, builders.pod("web-0", node="large", daemon=daemon)).cluster
    plan = Plan(now=NOW, groups={"mixed": GroupStatus(template=builders.node(cpu=2), nodes=("large",))})
    assert [offer["cpu"] for offer in Offers(cluster, plan).to_replacement(pod())] == expected


def test_only_nodes_with_its_devices_are_offered_to_a_pod():
    groups = [builders.node(cpu=64), builders.node(cpu=8, gpus=1)]
    assert [offer["cpu"] for offer in offers_to_web(groups, gpus=1)] == [7900]


def test_advice_is_capped_between_a_cronjobs_runs_too():
    statuses = {str(cpu): GroupStatus(template=builders.node(cpu=cpu, memory="8Gi")) for cpu in (2, 4)}
    offers = Offers(builders.snapshot(()).cluster, Plan(now=NOW, groups=statuses)).to(None)
    cpu = advise(history_of(cpu=8), [], offers=offers).advice["main"].cpu
    assert (cpu.target, cpu.uncapped > 8000) == (4000, True)


def test_a_group_of_unknown_size_does_not_shrink_its_pods_to_fit_the_others():
    cluster = builders.snapshot((), builders.node("large", cpu=64), builders.pod("web-0", node="large")).cluster
    statuses = {"small": GroupStatus(template=builders.node(cpu=2)), "unknown": GroupStatus(nodes=("large",))}
    assert {offer["cpu"] for offer in Offers(cluster, Plan(now=NOW, groups=statuses)).to(pod())} == {2000, 64000}


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_container_that_is_killed_before_any_sample_keeps_its_cpu(strategy):
    history = UsageHistory()
    history.record_kills([Kill(WEB, "main", "web-0", NOW, GIB, GIB)], NOW)
    advice = advise(history, [pod()], strategy=strategy).advice["main"]
    assert (advice.cpu, advice.memory.target > GIB) == (None, True)


def test_the_cap_is_one_nodes_and_counts_containers_that_get_no_advice():
    running, offers = pod("web-0", container(), container("other", cpu=1)), [size(16, "2Gi"), size(3, "32Gi")]
    target = advise(history_of(cpu=8, memory="8Gi"), [running], offers=offers).advice["main"].target
    assert target["cpu"] == 2000
    assert target["memory"] > 8 * GIB


@pytest.mark.parametrize(("maximum", "kills_stop"), [(0, True), ("900Mi", False)])
def test_a_quiet_majority_does_not_hide_oom_kills(maximum, kills_stop):
    """Of 50 replicas, two need 1200Mi. The run outlasts the window, in which the kills themselves are forgotten."""
    history, policies = UsageHistory(), {"*": ContainerPolicy(max_allowed=size(memory=maximum))}
    main, limits, last_kill = container(memory="256Mi", limits=size(memory="256Mi")), [], None
    for now in np.arange(NOW, NOW + 20 * DAY, 4 * HOUR):
        running, limit = pods(50, main), main.limits["memory"]
        hungry = [each.uid for each in running[:2]] if limit >= 1200 * MIB else []
        history.record([sample(now, uid=p.uid, memory="1200Mi" if p.uid in hungry else "200Mi") for p in running])
        if not hungry:
            last_kill = now
            history.record_kills([Kill(WEB, "main", p.uid, now, limit, limit) for p in running[:2]], now)
        result = advise(history, running, strategy=cost, now=now, policies=policies)
        targets = {"main": result.advice["main"].target}
        (main,) = resized(running[0], targets, result.vpa, Admission(), history.peaks(WEB)).containers
        limits.append(main.limits["memory"] // MIB)
    assert limits[0] > 256
    assert (last_kill < NOW + 2 * DAY) == kills_stop
    assert all(1200 < limit < 1500 if kills_stop else limit == 900 for limit in limits[12:])
    assert "Half of its replicas' daily peaks are within 205.8 MiB" in result.notes[Note.KILLED]


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_limit_at_which_a_few_of_many_replicas_were_killed_is_not_lowered(strategy):
    history, running = UsageHistory(), pods(50, container(memory="1Gi", limits=size(memory="1Gi")))
    history.record([sample(uid=each.uid) for each in running])
    history.record_kills([Kill(WEB, "main", each.uid, NOW, GIB, GIB) for each in running[:2]], NOW)
    target = advise(history, running, strategy=strategy).advice["main"].target
    (main,) = resized(running[0], {"main": target}, vpa(), Admission(), history.peaks(WEB)).containers
    assert main.limits["memory"] == max(target["memory"], GIB)
    assert (target["memory"] == 250 * MIB) == (strategy is not cost)


def test_a_kill_far_below_the_limit_does_not_raise_advice_to_that_limit():
    history = history_of(memory="1Gi")
    history.record_kills([Kill(WEB, "main", "web-0", NOW, GIB, 64 * GIB)], NOW)
    assert GIB < advise(history, [pod()], strategy=cost).advice["main"].memory.target < 5 * GIB


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("request_", [64 * MIB, 512 * MIB, GIB])
def test_a_kill_raises_a_limit_by_a_step_whatever_its_ratio(strategy, sampled, request_):
    history = history_of(memory="900Mi") if sampled else UsageHistory()
    history.record_kills([Kill(WEB, "main", "web-0", NOW, request_, GIB)], NOW)
    main = container(memory=request_, limits=size(memory=GIB))
    for _ in range(3):
        targets = {"main": advise(history, [pod("web-0", main)], strategy=strategy).advice["main"].target}
        (main,) = resized(pod("web-0", main), targets, vpa(), Admission(), history.peaks(WEB)).containers
        assert 1.2 * GIB <= main.limits["memory"] < 2.2 * GIB


KILLS = {
    "far above its samples": ([(0, GIB)], "with a limit of 1024 MiB of memory"),
    "after a kill at a higher limit": ([(0, 512 * MIB), (-60, GIB)], "with a limit of 512 MiB of memory"),
    "no limit": ([(-60, GIB), (0, 0)], "of memory"),
}


@pytest.mark.parametrize(("kills", "said"), KILLS.values(), ids=KILLS)
def test_a_note_gives_the_limit_at_the_last_kill_after_a_restart_too(kills, said):
    history, restarted = history_of(memory="128Mi"), UsageHistory()
    history.record_kills([Kill(WEB, "main", f"web{ago}", NOW + ago, 64 * MIB, limit) for ago, limit in kills], NOW)
    restore(restarted, WEB, "main", save(history, 0, NOW))
    for each in (history, restarted):
        note = advise(each, [pod()]).notes[Note.KILLED]
        assert note.startswith(f"Container main ran out {said}, last at 2026-01-01T00:00:00Z.")


@pytest.mark.parametrize("phase", ["Pending", "Failed"])
def test_a_killed_init_container_is_advised_and_capped_apart_from_the_others(phase):
    history, offers = history_of(memory="2Gi"), [size(4, "4Gi")]
    starting = [pod(init_containers=(InitContainer("migrate"),), phase=phase)]
    before = advise(history, starting, offers=offers).advice["main"]
    history.record_kills([Kill(WEB, "migrate", "web-0", NOW, 4 * GIB, 4 * GIB)], NOW)
    result = advise(history, starting, offers=offers)
    assert (result.advice["main"], result.advice["migrate"].target) == (before, size(memory="4Gi"))
    assert set(result.notes) == {Note.KILLED, Note.CAPPED}


def test_owners_in_a_cycle_end_the_search():
    other = Ref("default", "ReplicaSet", "other")
    index = WorkloadIndex([SizedWorkload(WEB, other), SizedWorkload(other, WEB), pod()])
    assert index.active_pods(WEB) == index.active_pods(other) == (pod(),)


def made_up_traces(seed):
    """Steady, daily, weekly, bursty and growing services, of sizes that span two orders of magnitude."""
    random, times = np.random.default_rng(seed), np.arange(0, 14 * DAY, 900.0)
    for index in range(80):
        daily = 1 + random.uniform(0.2, 0.8) * np.sin(2 * np.pi * times / DAY + random.uniform(0, 6))
        weekend = np.where((times // DAY + random.integers(7)) % 7 >= 5, 0.4, 1)
        bursts = np.where(random.random(len(times)) < random.uniform(0.01, 0.2), random.uniform(3, 15), 1) * 0.4
        pattern = (1, daily, daily * weekend, bursts, 1 + random.uniform(-0.03, 0.06) * times / DAY)[index % 5]
        load = pattern * random.lognormal(0, random.uniform(0.03, 0.3), len(times))
        drift = random.lognormal(0, random.uniform(0, 0.12), 14).repeat(96)
        memory = random.lognormal(20.5, 1) * drift * (1 + 0.1 * load)
        yield str(index), Trace(NOW + times, random.lognormal(5.7, 1.2) * load * drift, memory)


def test_the_default_reserves_less_than_vpa_and_is_short_of_cpu_less_on_series_shaped_like_containers():
    ours, theirs = (backtest(dict(made_up_traces(seed=9)), STRATEGIES[name]) for name in ("cost", "vpa"))
    assert ours.mean_cpu < theirs.mean_cpu
    assert ours.cpu_exceeded_share < theirs.cpu_exceeded_share
    assert ours.mean_memory < theirs.mean_memory
    # Either strategy is short of memory on a handful of days, too few to rank them.
    assert ours.memory_exceeded_day_share < 0.02


def test_a_backtest_never_sees_the_day_that_it_scores():
    times = NOW + np.arange(0, 8 * DAY, 600.0)
    jump = np.where(times < NOW + 7 * DAY, 1, 10)
    (trial,) = backtest({"web": Trace(times, 500.0 * jump, 1e9 * jump)}, STRATEGIES["vpa"]).trials
    assert (trial.time, trial.cpu, trial.cpu_exceeded, trial.memory_exceeded) == (NOW + 7 * DAY, 587, 144, True)
