"""What a group's next node is taken to be."""

from collections import Counter

import pytest

from tests.support.builders import NOW, group, node, pods, snapshot
from trimtab.model.nodes import Taint
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.expanders import CHEAPEST

SUSPECT = (Taint("suspect"),)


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
