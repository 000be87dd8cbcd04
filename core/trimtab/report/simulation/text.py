"""Simulated runs, for a terminal."""

import math
import textwrap
from collections.abc import Sequence
from itertools import pairwise

from trimtab.report.page import Cell, Page
from trimtab.report.simulation.comparison import (
    COST,
    EVICTIONS,
    LOAD,
    WAITING,
    Comparison,
    Plot,
    Run,
    dollars,
    elapsed,
    letter,
)

_BLOCKS = " ▁▂▃▄▅▆▇█"
_COLOURS = ("yellow", "green", "cyan", "magenta", "blue", "red")
# With their labels, plots fit a terminal of 80 columns.
_COLUMNS = 72
_MOST_ROWS = 12


def simulation_text(comparison: Comparison, page: Page) -> str:
    runs = comparison.runs
    page.heading(comparison.title)
    for line in textwrap.wrap(comparison.introduction, _COLUMNS):
        page.line(line)
    page.heading("Settings")
    page.table([_named(position), run.label] for position, run in enumerate(runs))
    _plot(page, LOAD, runs[:1], height=2, named=False)
    for plot, height in ((COST, 3), (WAITING, 1), (EVICTIONS, 1)):
        _plot(page, plot, runs, height=height)
    page.line((_axis(comparison.seconds), "dim"), indent=5)
    for position, run in enumerate(runs):
        _bill(page, position, run)
    page.heading("Result")
    header: list[Cell] = ["", *map(_named, range(len(runs))), ""]
    page.table([header, *([name, *values, ""] for name, values in comparison.figures())], right=range(1, len(runs) + 1))
    page.assumptions(comparison.assumptions)
    return str(page)


def _colour(position: int) -> str:
    return _COLOURS[position % len(_COLOURS)]


def _named(position: int) -> Cell:
    return letter(position), f"bold {_colour(position)}"


def _plot(page: Page, plot: Plot, runs: Sequence[Run], *, height: int, named: bool = True) -> None:
    series = [_squeezed(plot.series(run), add=plot is EVICTIONS) for run in runs]
    top = max(map(max, series))
    page.heading(f"{plot.title}, up to {plot.show(top)}" if top else f"{plot.title}: none")
    for position, values in enumerate(series if top else ()):
        names: list[Cell] = [*" " * (height - 1), _named(position) if named else " "]
        rows = [(row, _colour(position) if named else "") for row in _bars(values, top, height)]
        page.table([name, row, ""] for name, row in zip(names, rows, strict=True))


def _squeezed(values: list[float], *, add: bool) -> list[float]:
    """Takes each column's peak or sum, so that no spike is averaged away."""
    edges = [len(values) * column // _COLUMNS for column in range(_COLUMNS + 1)]
    return [sum(values[a:b]) if add else max(values[a:b]) for a, b in pairwise(edges)]


def _bars(values: list[float], top: float, height: int) -> list[str]:
    eighths = [math.ceil(value / top * height * 8) for value in values]
    return ["".join(_BLOCKS[min(max(e - 8 * row, 0), 8)] for e in eighths) for row in reversed(range(height))]


def _axis(seconds: float) -> str:
    marks = "".join(elapsed(seconds * quarter / 4).ljust(_COLUMNS // 4) for quarter in range(4))
    end = elapsed(seconds)
    return marks[: _COLUMNS - len(end)] + end


def _bill(page: Page, position: int, run: Run) -> None:
    outcome = run.outcome
    page.heading(f"Nodes under {letter(position)}")
    bills = sorted(outcome.groups.items(), key=lambda item: -item[1].paid)
    rows: list[list[Cell]] = [[(title, "dim") for title in ("group", "added", "removed", "node-hours", "paid", "")]]
    for name, bill in bills[:_MOST_ROWS]:
        rows.append([name, f"{bill.added:,}", f"{bill.removed:,}", f"{bill.node_hours:,.1f}", dollars(bill.paid), ""])
    page.table(rows, right=range(1, 5))
    page.left_out(len(bills) - _MOST_ROWS, "groups")
    if outcome.removals_by_reason:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(outcome.removals_by_reason.items()))
        page.line(f"Why nodes were removed: {reasons}.")
    for key, why in list(outcome.unplaced.items())[:3]:
        page.line((f"{key} ends with no node: {why}", "red"), hang=2)
    page.left_out(len(outcome.unplaced) - 3, "such pods")
    for trouble in outcome.troubles[:3]:
        page.line((f"The loop reported: {trouble}", "red"), hang=2)
