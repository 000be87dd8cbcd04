"""Consolidation where a large node replaces more small ones than the budget lets go at once."""

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from trimtab.control.loop_events import RemovalEnded, RemovalStarted
from trimtab.model.cluster.pods import PodRules
from trimtab.model.policy import Consolidation, Policy
from trimtab.planning.disruption.consolidation import search
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

DEFAULT = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED)


def four_that_fit_on_one(sim):
    """$0.80 an hour, which could be $0.50. The default budget is one node."""
    sim.group("small", target=4, price=0.2)
    sim.group("large", cpu=12, price=0.5)
    for number in range(4):
        sim.deploy(f"app{number}", cpu="2500m", workload={"rules": PodRules(safe_to_evict="true")})
    sim.settle()
    sim.start(policies=(DEFAULT,))


def most_at_once(sim):
    going, most = set(), 0
    for event in sim.events:
        if isinstance(event, RemovalStarted):
            going.add(event.removal.name)
        elif isinstance(event, RemovalEnded):
            going.discard(event.removal.name)
        most = max(most, len(going))
    return most


@pytest.mark.parametrize("restart", [False, True])
def test_the_large_node_is_bought_once_and_the_small_ones_go_in_turn(sim, restart):
    four_that_fit_on_one(sim)
    sim.run_until(lambda: sim.sizes() == {"small": 3, "large": 1}, within=HOUR)
    if restart:
        sim.restart()
    sim.run(HOUR)
    assert (sim.sizes(), sim.launched()) == ({"large": 1}, {"large": 1})
    assert len(sim.journal.of(Verb.EVICT)) == 4
    assert restart or most_at_once(sim) == 1


def test_an_outlay_that_is_undone_is_not_made_again_for_the_same_pods(sim, monkeypatch):
    real = search.rearrange

    def fickle(removals, candidates):
        """A packer that sees only the large node while there is one, and so wants a small one in its place."""
        if "large" in sim.sizes():
            candidates = [each for each in candidates if each.group.name == "large"]
        return real(removals, candidates)

    monkeypatch.setattr(search, "rearrange", fickle)
    monkeypatch.setattr(search.Consolidator, "_delete", lambda self, ordered: ordered)
    monkeypatch.setattr("trimtab.planning.disruption.orchestrator.still_waiting", lambda *_: None)
    four_that_fit_on_one(sim)
    sim.run(2 * HOUR)
    assert sim.launched()["large"] == 4
    assert not sim.churn_over(30 * MINUTE)
    assert sim.sizes() == {"small": 4}
