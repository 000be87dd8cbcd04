"""The plan as JSON and as text."""

import os
import pty
import re
import subprocess
import sys

import pytest

from tests.support import objects
from tests.support.dumps import NOW, group, replicas, shop, strict_budget
from trimtab.model import wording
from trimtab.report.page import Page


def test_json_has_what_scripts_rely_on(plan):
    made = plan(shop(), "--max-drain-parallelism=10")
    assert [(new["name"], new["group"]) for new in made["add"]] == [("new-1", "MachineSet/infra/large")]
    assert [(old["name"], old["reason"]) for old in made["remove"]] == [("idle", "Empty"), ("light", "Underutilized")]
    assert made["placements"].keys() == {"shop/cart-0", "shop/search-0"}
    assert made["unschedulable"] == {"shop/giant-0": "needs 200 CPUs; the largest group offers 16 CPUs"}
    assert made["kept"].keys() == {"busy", "db-a", "db-b", "pinned"}
    cost = made["hourlyCost"]
    assert (cost["before"], cost["after"]) == (1.75, 2.1)
    assert 0 < cost["lowerBound"] <= cost["after"]


def test_the_rows_add_up_to_the_totals_whatever_the_prices(plan):
    dump = [*group("odd", [f"n{n}" for n in range(300)], price=0.0123456789, most=400)]
    made = plan(dump, "--max-scale-down-parallelism=250")
    saved = sum(removal["hourlySaving"] for removal in made["remove"])
    assert len(made["remove"]) == 250
    assert made["hourlyCost"]["before"] - saved == pytest.approx(made["hourlyCost"]["after"], abs=1e-6)


CONFIG = """
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption:
- groups: ["*"]
  budgets:
  - {nodes: "2"}
  - {nodes: "0", reasons: [Drifted], schedule: "0 9 * * *", duration: 8h}
"""


def test_a_budget_shows_its_limit_its_source_and_its_next_change(plan, trimtab, write):
    rows = {row["reason"]: row for row in plan(shop(), "--config", write(CONFIG))["budgets"]}
    assert (rows["Empty"]["groups"], rows["Empty"]["allowed"], rows["Empty"]["nextChange"]) == (["*"], 2, None)
    assert (rows["Drifted"]["limit"], rows["Drifted"]["nextChange"]) == (0, "2026-03-02T17:00:00Z")
    text = trimtab("plan", "-f", write(shop()), "--config", write(CONFIG))
    assert re.search(r"Drifted: 0 may start, set by .*0 9 \* \* \*.*; changes at 2026-03-02T17:00:00Z", text)


def test_text_puts_money_first_ranks_blockers_by_it_and_ends_in_assumptions(trimtab, write):
    text = trimtab("plan", "-f", write(shop()))
    in_order = [
        r"Plan: 1 node to add, 2 nodes to remove, 1 pod to move, 1 pod with no place\.",
        r"Now +6 +\$1\.75 +\$1,278",
        r"After +5 +\$2\.10 +\$1,533 +\+\$256 a month \(\+20\.0%\)",
        r"\+ 1 +MachineSet/infra/large +\+\$548",
        r"- +idle +-\$146 +Empty",
        r"shop/giant-0\n +needs 200 CPUs",
        r"report.* keeps 1 node, \$548 a month",
        r"PodDisruptionBudget shop/db keeps 2 nodes, \$292 a month\n.*\n +Fix: ",
        r"Prices come from the group's trimtab\.dev/hourly-price",
        r"Assumptions",
    ]
    assert re.search("(?s:.*)".join(in_order), text), text


def test_text_is_short_however_large_the_cluster(trimtab, write):
    dump = [obj for n in range(60) for obj in group(f"g{n}", [f"idle-{n}", f"held-{n}"])]
    for n in range(60):
        dump += [
            *replicas(f"db{n}", [f"held-{n}"]),
            *strict_budget(f"db{n}"),
            *replicas(f"big{n}", [None], cpu=f"{99 + n}"),
        ]
    text = trimtab("plan", "-f", write(dump), "--max-scale-down-parallelism=100")
    assert len(text.splitlines()) < 120
    assert "... and 50 more blockers" in text


def on_a_terminal(*words, **environment):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-c", "import sys; from trimtab.cli.main import trimtab; sys.exit(trimtab())", *words]
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | environment
    with (
        subprocess.Popen(command, stdout=terminal, stderr=subprocess.DEVNULL, env=environment),
        os.fdopen(reader, "rb") as display,
    ):
        os.close(terminal)
        shown = b""
        try:
            while chunk := display.read1():
                shown += chunk
        except OSError:
            pass  # Linux's way of saying that the other end has closed.
    return shown.decode()


def test_a_terminal_gets_its_width_and_colour_unless_no_color_is_set(write):
    words = ("plan", "-f", write(shop()), f"--now={NOW}")
    coloured, plain = on_a_terminal(*words, COLUMNS="80"), on_a_terminal(*words, COLUMNS="80", NO_COLOR="1")
    assert "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain
    assert max(len(line) for line in plain.splitlines() if "kubectl get" not in line) <= 80


@pytest.mark.parametrize(("columns", "width"), [("", 120), ("70", 70)])
def test_a_pipe_gets_wrapped_lines_and_no_colour(trimtab, write, monkeypatch, columns, width):
    monkeypatch.setenv("COLUMNS", columns)
    monkeypatch.setattr(sys, "__stdout__", sys.stdout)
    text = trimtab("plan", "-f", write([objects.node("a")]))
    assert width - 20 < max(len(line) for line in text.splitlines() if "kubectl get" not in line) <= width
    assert "\x1b" not in text


def test_names_cannot_drive_the_terminal(trimtab, write):
    name = "a\x1b[2J\x9b[red]\nb\u202e"
    path = write([*group(name, [name]), *replicas(name, [name, None], cpu="3")])
    for words in (["plan"], ["plan", "-o", "json"], ["explain", f"node/{name}"], ["explain", f"pod/shop/{name}-1"]):
        shown = trimtab(*words, "-f", path)
        assert shown.replace("\n", "").isprintable()
        assert "[red]" in shown


def test_prose_that_has_no_room_beside_its_row_goes_under_it():
    page = Page(width=50)
    page.table([["a-name-that-takes-most-of-the-line", "has a reason too long to stand beside it"], ["b", "fits"]])
    assert str(page).splitlines() == [
        "  a-name-that-takes-most-of-the-line",
        "      has a reason too long to stand beside it",
        "  b                                   fits",
    ]


MONEY = [
    (0, "$0.00", "$0"),
    (0.0042, "$0.0042", "+$3.07"),
    (0.192, "$0.192", "+$140"),
    (1234.5, "$1,234.50", "+$901,185"),
]


@pytest.mark.parametrize(("dollars", "by_the_hour", "by_the_month"), MONEY)
def test_money_is_as_precise_as_its_size_calls_for(dollars, by_the_hour, by_the_month):
    assert (wording.hourly(dollars), wording.monthly(dollars, signed=True)) == (by_the_hour, by_the_month)


def test_blockers_promise_no_more_than_the_bound_leaves(trimtab, write):
    half_full = [*group("small", ["a", "b"]), *replicas("db", ["a", "b"], cpu="2"), *strict_budget("db")]
    text = trimtab("plan", "-f", write(half_full))
    assert "keeps 2 nodes, $292 a month" in text
    assert "At most $146 a month of it can be saved" in text
