"""A pod gets the grace period that it asks for."""

import pytest

from tests.support.parsing import parse
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.cli.commands.registry import COMMANDS
from trimtab.cli.parsing import parse_options
from trimtab.control.loop_events import RemovalEnded
from trimtab.model.cluster.pods import PodRules
from trimtab.simulation.journal import Verb


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [({}, 3500), ({"policies": (CONSOLIDATING,)}, 3500), ({"max_graceful_termination_sec": 600}, 600)],
    ids=["by default", "under consolidation", "cut by the flag"],
)
def test_a_node_waits_for_a_pod_that_is_slow_to_stop(sim, settings, seconds):
    sim.group(target=2)
    rules = PodRules(grace_seconds=HOUR, safe_to_evict="true")
    for app in ("web", "cart"):
        sim.deploy(app, cpu="800m", workload={"shutdown_seconds": 3500, "rules": rules})
    sim.settle()
    sim.start(**settings)
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=20 * MINUTE)
    evicted_at = sim.clock.now()
    sim.run_until(lambda: sim.journal.of(Verb.REMOVE), within=2 * HOUR, step=5)
    assert sim.clock.now() - evicted_at == pytest.approx(seconds, abs=30)
    assert [ended.error for ended in sim.seen(RemovalEnded) if ended.error] == []
    assert sim.launched() == {}


def test_only_the_flag_and_the_name_cluster_autoscaler_cut_it():
    assert parse("").settings.max_graceful_termination_sec is None
    assert parse("--max-graceful-termination-sec=0").settings.max_graceful_termination_sec == 0
    assert parse_options(COMMANDS["run"], [], {}, drop_in=True).settings.max_graceful_termination_sec == 600
