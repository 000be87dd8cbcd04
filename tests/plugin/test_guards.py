"""An expander's fault delays no decision for long."""

import threading
from types import SimpleNamespace

import pytest

from tests.support.dumps import FULL, replicas, said
from trimtab.plugin import Expander, ExpansionContext, guards, hookimpl, manager
from trimtab.plugin.loading import installed


@pytest.fixture
def stuck(monkeypatch):
    """An installed expander, which answers once `freed` is set."""
    state = SimpleNamespace(freed=threading.Event(), threads=[])

    def choose(options, _context):
        state.threads.append(threading.current_thread())
        state.freed.wait()
        return options

    holder = SimpleNamespace(trimtab_expanders=hookimpl(lambda: [Expander(name="stuck", choose=choose)]))
    monkeypatch.setattr(manager, "installed", lambda: [*installed(), holder])
    monkeypatch.setattr(guards, "EXPANDER_SECONDS", 0.2)
    yield state
    state.freed.set()


def test_pods_get_nodes_though_an_expander_hangs(stuck, plan):
    made = plan([*FULL, *replicas("new", [None, None], cpu="3")], "--expander=stuck,cheapest")
    assert len(made["add"]) == 2
    assert said(made, "the expander stuck failed, and was passed over: TimeoutError")
    assert len(stuck.threads) == 1


@pytest.mark.parametrize(("rest", "asked_again"), [(0, True), (300, False)])
def test_a_late_expander_is_asked_again_once_it_has_answered_and_rested(stuck, monkeypatch, rest, asked_again):
    monkeypatch.setattr(guards, "EXPANDER_REST_SECONDS", rest)
    (expander,) = manager.Plugins.load().expanders(["stuck"])
    for _ in range(3):
        with pytest.raises(TimeoutError):
            expander.choose(["option"], ExpansionContext())
    stuck.freed.set()
    (thread,) = stuck.threads
    thread.join()
    monkeypatch.setattr(guards, "EXPANDER_SECONDS", 60)
    if asked_again:
        assert expander.choose(["option"], ExpansionContext()) == ["option"]
    else:
        with pytest.raises(TimeoutError):
            expander.choose(["option"], ExpansionContext())
