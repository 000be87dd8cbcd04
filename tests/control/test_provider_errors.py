"""Each of a provider's typed errors has its own consequence."""

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from trimtab.control.disruption.removing import Phase
from trimtab.control.loop_events import RemovalEnded, RemovalStarted, ScaleUpFailed, Trouble
from trimtab.model.errors import DeniedError, GoneError, NoCapacityError, ProviderError, ThrottledError
from trimtab.simulation.journal import Verb


def fail(sim, method, error, *, group="workers", also=lambda: None):
    """Until the function that this returns is called."""
    real = getattr(sim.cloud, method)

    def call(listed, argument):
        if listed.name != group:
            return real(listed, argument)
        also()
        raise error

    setattr(sim.cloud, method, call)
    return lambda: setattr(sim.cloud, method, real)


def unlist(sim, name="workers"):
    real = sim.cloud.groups
    sim.cloud.groups = lambda: [group for group in real() if group.name != name]


def first_backoff(sim):
    sim.deploy(cpu=3)
    sim.start()
    sim.run_until(lambda: sim.seen(ScaleUpFailed), within=2 * MINUTE)
    return sim.seen(ScaleUpFailed)[0]


def first_removal(sim, nodes=1):
    sim.group(target=nodes)
    sim.start(max_scale_down_parallelism=1)
    sim.run_until(lambda: sim.seen(RemovalEnded), within=HOUR)
    return sim.seen(RemovalEnded)[0]


def test_a_throttled_group_is_tried_again_within_a_minute(sim):
    sim.group()
    mend = fail(sim, "grow", ThrottledError("slow down"))
    first_backoff(sim)
    mend()
    sim.run_until(sim.launched, within=MINUTE)


def test_pods_do_not_wait_for_a_group_that_stays_throttled(sim):
    sim.group(price=0.1)
    sim.group("other")
    fail(sim, "grow", ThrottledError("slow down"))
    first_backoff(sim)
    sim.settle(within=2 * MINUTE)
    assert sim.launched() == {"other": 1}


def test_throttling_does_not_shorten_the_backoff_that_follows_it(sim):
    sim.group()
    fail(sim, "grow", ThrottledError("slow down"))
    first_backoff(sim)
    fail(sim, "grow", NoCapacityError("sold out"))
    sim.run(4 * MINUTE)
    assert [failure.message for failure in sim.seen(ScaleUpFailed)] == ["slow down", "sold out"]


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (NoCapacityError("sold out"), "OutOfResource"),
        (NoCapacityError("sold out", code="Quota"), "Quota"),
        (ProviderError("broken"), "cloudProviderError"),
        (GoneError("yet it is listed"), "cloudProviderError"),
    ],
)
def test_other_failures_back_a_group_off_for_minutes(sim, error, code):
    sim.group()
    fail(sim, "grow", error)
    failure = first_backoff(sim)
    assert failure.code == code
    assert failure.until > sim.clock.now() + 4 * MINUTE


def test_a_group_that_is_gone_is_passed_over_with_no_backoff(sim):
    sim.group(price=0.1)
    sim.group("other")
    fail(sim, "grow", GoneError("deleted"), also=lambda: unlist(sim))
    sim.deploy(cpu=3)
    sim.start()
    sim.settle(within=2 * MINUTE)
    assert (sim.launched(), sim.seen(ScaleUpFailed)) == ({"other": 1}, [])


def test_a_denied_scale_up_is_reported_with_what_to_grant(sim):
    sim.group()
    fail(sim, "grow", DeniedError("allow groups.resize"))
    first_backoff(sim)
    assert "workers cannot be changed until" in sim.seen(Trouble)[0].message
    assert "allow groups.resize" in sim.seen(Trouble)[0].message


def test_a_throttled_removal_keeps_its_node_drained_and_soon_finishes(sim):
    mend = fail(sim, "remove", ThrottledError("slow down"))
    assert first_removal(sim).phase is Phase.TERMINATING
    assert sim.marked() == sim.nodes()
    mend()
    sim.run_until(lambda: not sim.sizes(), within=2 * MINUTE)


def test_a_node_goes_back_into_service_if_throttling_never_ends(sim):
    fail(sim, "remove", ThrottledError("slow down"))
    first_removal(sim)
    sim.run_until(lambda: not sim.marked(), within=30 * MINUTE)
    assert (sim.cordoned(), sim.sizes()) == ([], {"workers": 1})


def test_a_removal_is_done_when_the_node_goes_with_its_group(sim):
    def delete_group():
        unlist(sim)
        sim.clock.after(MINUTE, sim.store.drop, sim.store.node(sim.nodes()[0]))

    fail(sim, "remove", GoneError("deleted"), also=delete_group)
    assert first_removal(sim).error is None


def test_a_node_goes_back_into_service_if_its_group_is_merely_no_longer_managed(sim):
    fail(sim, "remove", GoneError("no longer tagged"), also=lambda: unlist(sim))
    assert "no managed group" in first_removal(sim).error
    assert (sim.marked(), sim.cordoned(), len(sim.nodes())) == ([], [], 1)


def test_after_a_denied_removal_no_other_node_is_drained_in_vain(sim):
    mend = fail(sim, "remove", DeniedError("allow instances.delete"))
    first_removal(sim, nodes=3)
    sim.run(25 * MINUTE)
    assert (len(sim.seen(RemovalStarted)), len(sim.journal.of(Verb.REMOVE)), sim.marked()) == (1, 1, [])
    assert ["allow instances.delete" in kept.message for kept in sim.plan.kept.values()] == [True] * 3
    mend()
    sim.run_until(lambda: not sim.sizes(), within=HOUR)
