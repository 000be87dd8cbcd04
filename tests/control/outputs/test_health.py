import pytest

from trimtab.control.loop_events import Trouble
from trimtab.control.outputs.health import Liveness

HISTORIES = {
    "a standby": ({}, 9999, None),
    "starting": ({0: "start"}, 1200, None),
    "never started": ({0: "start", 1100: "fail"}, 1201, "no first decision within 20m"),
    "idle for the limit": ({0: "start", 5: "decide"}, 605, None),
    "stuck": ({0: "start", 5: "decide"}, 606, "the loop has not run for 10m"),
    "failing for the limit": ({0: "start", 5: "decide", 900: "fail"}, 905, None),
    "failing too long": ({0: "start", 5: "decide", 900: "fail"}, 906, "no decision has succeeded for 15m"),
    "recovered": ({0: "start", 5: "decide", 2000: "decide"}, 2001, None),
}


@pytest.mark.parametrize(("history", "asked_at", "problem"), HISTORIES.values(), ids=HISTORIES)
def test_the_three_deadlines(history, asked_at, problem):
    times = iter([*history, asked_at])
    health = Liveness(max_inactivity=600, max_failing_time=900, max_startup_time=1200, clock=lambda: next(times))
    acts = {
        "start": health.start,
        "decide": lambda: health.decided(None, None, 0),
        "fail": lambda: health.on_event(Trouble(source="internalError", message="oops")),
    }
    for act in history.values():
        acts[act]()
    assert health.problem() == problem
