"""Writes on a real API server, with crashes, lost replies and other writers at the worst moments.

The stand-in controller deletes the oldest Machine when none is marked, and the tests remove another, so a decrement
that goes astray shows as the wrong Machine gone.
"""

from contextlib import suppress

import pytest

from tests.plugins.clusterapi.meddling import Killed, Meddling, raising
from tests.plugins.clusterapi.reading import id_of
from tests.support.cluster_api.objects import Dialect
from tests.support.objects import rule
from tests.support.real.api import path_of
from tests.support.waiting import eventually
from trimtab.plugin import DeniedError, GoneError, InstanceState, KubeError, ProviderError, ThrottledError
from trimtab_clusterapi import provider as provider_module

NO_ANSWER = KubeError("the connection was lost")


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(provider_module, "PATIENCE_SECONDS", 2)


@pytest.fixture
def workers(capi):
    return capi.add("workers", 3)


@pytest.fixture
def names(capi, workers):
    """Its three Machines, oldest first."""
    return capi.wait_for(workers, 3)


def listed(provider):
    (group,) = provider.groups()
    return group


def states(provider):
    return {instance.id: instance.state for instance in listed(provider).instances}


def annotate(capi, workers, name, value):
    (machine,) = (m for m in capi.machines(workers) if m["metadata"]["name"] == name)
    capi.api.patch(machine, {"metadata": {"annotations": {capi.dialect.mark: value}}})


def crash_after_marking(connect, name):
    provider = connect(meddling=Meddling(before_scale=raising(Killed())))
    with pytest.raises(Killed):
        provider.remove(listed(provider), id_of(name))


def test_a_removal_is_one_mark_and_then_one_decrement(capi, connect, workers, names):
    before = capi.machines(workers)[1]
    seen = []
    meddling = Meddling(before_scale=lambda: seen.append(capi.api.get(before)))
    provider = connect(meddling=meddling)

    provider.remove(listed(provider), id_of(names[1]))

    assert meddling.writes == ["mark", "scale"]
    assert seen[0]["metadata"]["annotations"][capi.dialect.mark].startswith("trimtab.dev/v1 ")
    assert (seen[0]["spec"], seen[0]["metadata"]["finalizers"]) == (before["spec"], before["metadata"]["finalizers"])
    assert capi.wait_for(workers, 2) == [names[0], names[2]]


def test_retries_before_the_controller_acts_do_not_decrement_again(capi, connect, workers, names):
    provider = connect()
    group = listed(provider)
    with capi.frozen():
        provider.remove(group, id_of(names[1]))
        provider.remove(group, id_of(names[1]))
        restarted = connect()
        restarted.remove(listed(restarted), id_of(names[1]))

        assert capi.replicas(workers) == 2
        assert states(provider)[id_of(names[1])] is states(restarted)[id_of(names[1])] is InstanceState.DELETING
    assert capi.wait_for(workers, 2) == [names[0], names[2]]


@pytest.mark.parametrize("moment", ["before_mark", "after_mark", "before_scale", "after_scale"])
@pytest.mark.parametrize("fault", [Killed(), NO_ANSWER], ids=["kill -9", "no answer"])
def test_an_interrupted_removal_is_finished_exactly_once(capi, connect, workers, names, moment, fault):
    with capi.frozen():
        first = connect(meddling=Meddling(**{moment: raising(fault)}))
        with pytest.raises((Killed, ProviderError)):
            first.remove(listed(first), id_of(names[1]))
        second = connect()
        expected = InstanceState.DELETING if moment == "after_scale" else InstanceState.RUNNING
        assert states(second)[id_of(names[1])] is expected

        second.remove(listed(second), id_of(names[1]))
        assert capi.replicas(workers) == 2
    assert capi.wait_for(workers, 2) == [names[0], names[2]]


def test_a_decrement_that_arrives_after_its_timeout_still_finds_its_mark(capi, connect, workers, names, monkeypatch):
    meddling, delayed = Meddling(), []
    provider = connect(meddling=meddling)
    send = meddling.write

    def time_out(method, path, body):
        if method != "PATCH":
            return send(method, path, body)
        delayed.append((method, path, body))
        raise NO_ANSWER

    monkeypatch.setattr(meddling, "write", time_out)
    with pytest.raises(ProviderError):
        provider.remove(listed(provider), id_of(names[1]))
    send(*delayed[0])

    assert capi.wait_for(workers, 2) == [names[0], names[2]]


def test_after_a_lost_reply_a_machine_that_is_going_is_never_listed_as_staying(capi, connect, workers, names):
    def cut_off():
        meddling.lagging = meddling.unreachable = True

    meddling = Meddling(before_scale=cut_off, after_scale=raising(NO_ANSWER))
    provider = connect(meddling=meddling)
    with pytest.raises(ProviderError):
        provider.remove(listed(provider), id_of(names[1]))
    assert "got no answer" in listed(provider).unknown

    meddling.unreachable = False
    assert (listed(provider).unknown, states(provider)[id_of(names[1])]) == (None, InstanceState.DELETING)


def test_a_mark_left_by_a_crash_does_not_take_the_next_removal(capi, connect, workers, names):
    crash_after_marking(connect, names[1])
    assert capi.marked(workers) == [names[1]]

    provider = connect()
    provider.remove(listed(provider), id_of(names[2]))

    assert capi.wait_for(workers, 2) == names[:2]
    assert capi.marked(workers) == []


def test_growing_lifts_a_mark_left_by_a_crash_but_listing_does_not(capi, connect, workers, names):
    crash_after_marking(connect, names[1])
    provider = connect()
    group = listed(provider)
    assert capi.marked(workers) == [names[1]]

    provider.grow(group, 1)

    assert capi.marked(workers) == []


def test_somebody_elses_mark_is_neither_lifted_nor_allowed_to_take_a_decrement(capi, connect, workers, names):
    annotate(capi, workers, names[1], "yes")
    provider = connect()
    assert [names[1] in (i.protected or "") for i in listed(provider).instances] == [True, False, True]

    with pytest.raises(ProviderError, match=f"would delete Machine {names[1]} in its place"):
        provider.remove(listed(provider), id_of(names[2]))
    assert (capi.replicas(workers), capi.marked(workers)) == (3, [names[1]])

    provider.remove(listed(provider), id_of(names[1]))
    assert capi.wait_for(workers, 2) == [names[0], names[2]]


def test_a_mark_that_somebody_adds_in_the_meantime_stops_the_removal(capi, connect, workers, names):
    provider = connect(meddling=Meddling(after_mark=lambda: annotate(capi, workers, names[0], "")))
    with pytest.raises(ProviderError):
        provider.remove(listed(provider), id_of(names[1]))
    assert (capi.replicas(workers), capi.marked(workers)) == (3, [names[0]])


def test_replicas_are_not_lowered_until_a_watch_has_shown_the_mark(capi, connect, workers, names):
    meddling = Meddling()
    provider = connect(meddling=meddling)
    group = listed(provider)
    meddling.lagging = True

    with pytest.raises(ThrottledError, match="the mark on"):
        provider.remove(group, id_of(names[1]))

    assert (capi.replicas(workers), capi.marked(workers)) == (3, [])


def test_a_removal_loses_no_other_writers_increase(capi, connect, workers, names):
    provider = connect(meddling=Meddling(before_scale=lambda: capi.api.scale(workers, 5)))

    with pytest.raises(ThrottledError):
        provider.remove(listed(provider), id_of(names[1]))
    assert (capi.replicas(workers), capi.marked(workers)) == (5, [])

    provider.remove(listed(provider), id_of(names[1]))
    assert set(names) - set(capi.wait_for(workers, 4)) == {names[1]}


def test_another_writers_decrease_takes_the_drained_machine_and_no_second_one(capi, connect, workers, names):
    provider = connect(meddling=Meddling(after_mark=lambda: capi.api.scale(workers, 2)))
    provider.remove(listed(provider), id_of(names[1]))
    assert (capi.wait_for(workers, 2), capi.replicas(workers)) == ([names[0], names[2]], 2)


def test_status_updates_do_not_stop_a_removal_and_are_not_lost(capi, connect, workers, names):
    machine = capi.machines(workers)[1]
    meddling = Meddling(
        before_mark=lambda: capi.api.patch(machine, {"metadata": {"labels": {"team": "shop"}}}),
        before_scale=lambda: capi.api.set_status(workers, {"readyReplicas": 3}),
    )
    provider = connect(meddling=meddling)
    with capi.frozen():
        provider.remove(listed(provider), id_of(names[1]))
        assert meddling.writes == ["mark", "mark", "scale", "scale"]
        assert (capi.replicas(workers), capi.api.get(machine)["metadata"]["labels"]["team"]) == (2, "shop")


def test_a_machine_that_somebody_is_deleting_is_not_decremented_for(capi, connect, workers, names):
    provider = connect()
    with capi.frozen():
        capi.api.delete(capi.machines(workers)[1])
        provider.remove(listed(provider), id_of(names[1]))
        assert capi.replicas(workers) == 3


def test_nothing_is_removed_while_a_decrement_would_only_cancel_a_launch(capi, connect, workers, names):
    provider = connect()
    with capi.frozen():
        provider.grow(listed(provider), 1)
        assert "yet to create 1" in listed(provider).cannot_shrink
        with pytest.raises(ThrottledError):
            provider.remove(listed(provider), id_of(names[1]))
        assert (capi.replicas(workers), capi.marked(workers)) == (4, [])


def test_growth_does_not_cancel_a_removal(capi, connect, workers, names):
    provider = connect()
    with capi.frozen():
        provider.remove(listed(provider), id_of(names[1]))
        with pytest.raises(ThrottledError, match="an earlier removal"):
            provider.grow(listed(provider), 1)
    provider.grow(listed(provider), 1)

    eventually(lambda: len(capi.launched) == 4)
    assert capi.wait_for(workers, 3) == [names[0], names[2], capi.launched[-1]]


def test_a_refused_decrement_names_the_right_and_leaves_no_mark(capi, connect, workers, names):
    provider = connect(rights=[*capi.dialect.rights()[:-1], rule("", "nodes", "get")])
    with pytest.raises(DeniedError, match="patch machinedeployments/scale"):
        provider.remove(listed(provider), id_of(names[1]))
    assert capi.marked(workers) == []


@pytest.mark.parametrize("theirs", [1, 8], ids=["decrease", "increase"])
def test_growth_loses_no_other_writers_update(capi, connect, workers, theirs):
    provider = connect(meddling=Meddling(before_scale=lambda: capi.api.scale(workers, theirs)))
    group = listed(provider)
    with pytest.raises(ThrottledError):
        provider.grow(group, 2)
    with suppress(ThrottledError):
        provider.grow(group, 2)
    assert capi.replicas(workers) == listed(provider).target == theirs


def test_a_write_shows_while_the_watch_lags_and_yields_to_later_changes(capi, connect, workers):
    meddling = Meddling()
    provider = connect(meddling=meddling)
    group = listed(provider)
    meddling.lagging = True

    provider.grow(group, 2)
    assert listed(provider).target == 5

    capi.api.scale(workers, 3)
    meddling.lagging = False
    eventually(lambda: listed(provider).target == 3)


def test_pitfall_8_a_rolling_deployment_is_not_shrunk_and_others_are(capi, connect, workers, names):
    calm = capi.add("calm", 1)
    provider = connect()
    _, before_the_rollout = provider.groups()
    capi.roll(workers, still_old=2)
    eventually(lambda: len(capi.launched) == 5)
    *_, newest = capi.wait_for(workers, 3)

    with pytest.raises(ProviderError, match="rolling it out"):
        provider.remove(before_the_rollout, id_of(newest))
    assert (capi.replicas(workers), capi.marked(workers)) == (3, [])
    other, rolling = provider.groups()
    assert "older MachineSet workers-r1 still has replicas" in rolling.rollout
    provider.remove(other, other.instances[0].id)
    capi.wait_for(calm, 0)

    capi.roll(workers, still_old=0)
    eventually(lambda: not provider.groups()[1].rollout and len(capi.launched) == 7)
    provider.remove(provider.groups()[1], id_of(capi.launched[-1]))
    assert capi.wait_for(workers, 2) == capi.launched[-3:-1]


def test_a_rollout_that_starts_after_the_mark_stops_the_removal(capi, connect, workers, names):
    change = {"spec": {"template": {"spec": {"version": "v1.35.0"}}}}
    provider = connect(meddling=Meddling(before_scale=lambda: capi.api.patch(workers, change)))
    with pytest.raises(ThrottledError):
        provider.remove(listed(provider), id_of(names[1]))
    assert (capi.replicas(workers), capi.marked(workers)) == (3, [])


def test_bounds_and_pauses_are_checked_afresh(capi, connect, workers, names):
    provider = connect()
    group = listed(provider)
    size = f"{capi.dialect.group}/cluster-api-autoscaler-node-group"

    capi.api.patch(workers, {"metadata": {"annotations": {f"{size}-min-size": "3", f"{size}-max-size": "3"}}})
    with pytest.raises(ProviderError, match="minimum of 3"):
        provider.remove(group, id_of(names[1]))
    with pytest.raises(ProviderError, match="maximum of 3"):
        provider.grow(group, 1)

    capi.api.patch(workers, {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})
    with pytest.raises(ProviderError, match="paused"):
        provider.remove(group, id_of(names[1]))
    with pytest.raises(ProviderError, match="paused"):
        provider.grow(group, 1)
    assert (capi.replicas(workers), capi.marked(workers)) == (3, [])

    capi.api.delete(workers)
    with pytest.raises(GoneError):
        provider.grow(group, 1)


def test_a_machine_that_failed_to_launch_is_reported_and_removed_by_its_id(capi, connect, workers, names):
    capi.sold_out.add("workers")
    provider = connect()
    provider.grow(listed(provider), 1)

    (failed,) = eventually(lambda: [instance for instance in listed(provider).instances if instance.failure])
    assert (failed.state, failed.failure.no_capacity) == (InstanceState.CREATING, True)
    provider.remove(listed(provider), failed.id)

    assert capi.wait_for(workers, 3) == names


def test_unfilled_places_are_given_up_unless_a_node_could_go_instead(capi, connect, workers, names):
    provider = connect()
    with capi.frozen():
        provider.grow(listed(provider), 3)
        provider.give_up(listed(provider), 1)
        assert capi.replicas(workers) == listed(provider).target == 5

        capi.api.set_status(capi.machines(workers)[0], capi.dialect.conditions(NodeHealthy=False))
        with pytest.raises(ProviderError, match=f"might delete Machine {names[0]}"):
            provider.give_up(listed(provider), 1)

        capi.api.set_status(capi.machines(workers)[0], capi.dialect.conditions(NodeHealthy=True))
        provider.give_up(listed(provider), 9)
        assert capi.replicas(workers) == 3


@pytest.mark.parametrize("dialect", [Dialect("machines.example.com", "v1beta1"), Dialect()], ids=lambda d: d.version)
def test_replicas_are_not_lowered_until_a_slow_controller_has_confirmed_the_mark(capi, connect):
    capi.reports_generations = True
    workers = capi.add("workers", 2)
    oldest, newest = capi.wait_for(workers, 2)
    provider = connect()
    capi.cache_lag = 0.8

    provider.remove(listed(provider), id_of(newest))

    assert capi.wait_for(workers, 1) == [oldest]


def test_a_mark_that_is_never_confirmed_is_lifted_unless_its_machine_has_no_node(capi, connect, workers, names):
    capi.sold_out.add("workers")
    capi.api.scale(workers, 4)
    *_, failed = eventually(lambda: capi.machines(workers)[3:])
    for machine in (capi.machines(workers)[1], failed):
        capi.api.set_status(machine, {"observedGeneration": 1})
    provider = connect()

    with pytest.raises(ThrottledError, match="yet to confirm"):
        provider.remove(listed(provider), id_of(names[1]))
    assert (capi.replicas(workers), capi.marked(workers)) == (4, [])

    provider.remove(listed(provider), id_of(failed["metadata"]["name"]))
    assert capi.wait_for(workers, 3) == names


def test_replicas_are_never_lowered_twice_for_a_machine_that_was_passed_over(capi, connect, workers, names):
    capi.cache_lag = 3600
    first = connect()
    first.remove(listed(first), id_of(names[2]))
    assert capi.wait_for(workers, 2) == names[1:]

    for provider in (first, connect()):
        with pytest.raises(ProviderError, match=f"kept Machine {names[2]}"):
            provider.remove(listed(provider), id_of(names[2]))
        assert (capi.replicas(workers), capi.marked(workers)) == (2, [])

    first.grow(listed(first), 1)
    capi.wait_for(workers, 3)
    after_growth = listed(connect())
    assert [bool(instance.protected) for instance in after_growth.instances] == [False, True, False]
    assert not after_growth.cannot_shrink


def test_cluster_autoscalers_older_role_suffices(capi, connect, workers, names):
    resources = "machinedeployments machinedeployments/scale machines machinesets"
    meddling = Meddling(before_scale=lambda: capi.api.scale(workers, 4))
    provider = connect(rights=[rule(capi.dialect.group, resources, "get list update watch")], meddling=meddling)

    with pytest.raises(ThrottledError):
        provider.grow(listed(provider), 2)
    newest = capi.wait_for(workers, 4)[-1]
    provider.grow(eventually(lambda: listed(provider).target == 4 and listed(provider)), 1)
    capi.wait_for(workers, 5)
    for name in (newest, *capi.wait_for(workers, 5)):
        provider.remove(listed(provider), id_of(name))

    assert (capi.wait_for(workers, 0), capi.replicas(workers)) == ([], 0)


@pytest.mark.parametrize(
    ("manager", "label", "advice"),
    [
        ("capi-topology", "topology.cluster.x-k8s.io/owned", "spec.topology"),
        ("kustomize-controller", "kustomize.toolkit.fluxcd.io/name", "its manifest"),
    ],
)
def test_a_group_whose_replicas_another_controller_would_put_back_is_left_alone(capi, connect, manager, label, advice):
    workers = capi.add("workers", labels={label: ""})
    provider = connect()
    free = listed(provider)
    assert not free.cannot_grow

    capi.api.call("PATCH", path_of(workers), {"spec": {"replicas": 1}}, fieldManager=manager)
    assert advice in eventually(lambda: listed(provider).cannot_grow)
    assert advice in listed(provider).cannot_shrink
    with pytest.raises(ProviderError, match=advice):
        provider.grow(free, 2)
