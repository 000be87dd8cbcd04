"""Simulated runs, as one HTML file that needs no network and no script."""

from dataclasses import dataclass

from trimtab.report.simulation.comparison import (
    COST,
    EVICTIONS,
    LOAD,
    NODES,
    WAITING,
    Comparison,
    Plot,
    dollars,
    elapsed,
    letter,
)
from trimtab.report.web import rendered

_WIDTH, _HEIGHT = 1000, 100


@dataclass(frozen=True)
class _Chart:
    title: str
    top: str
    # An SVG path for each run, in a box of _WIDTH by _HEIGHT.
    paths: list[str]
    shared: bool


def simulation_html(comparison: Comparison) -> str:
    return rendered(
        "simulation.html.j2",
        {},
        comparison=comparison,
        charts=[_chart(plot, comparison) for plot in (LOAD, COST, NODES, WAITING, EVICTIONS)],
        times=[elapsed(comparison.seconds * quarter / 4) for quarter in range(5)],
        box=f"0 0 {_WIDTH} {_HEIGHT}",
        letter=letter,
        dollars=dollars,
    )


def _chart(plot: Plot, comparison: Comparison) -> _Chart:
    shared = plot is LOAD
    series = [plot.series(run) for run in (comparison.runs[:1] if shared else comparison.runs)]
    top = max(map(max, series)) or 1
    return _Chart(plot.title, plot.show(top), [_steps(values, top) for values in series], shared)


def _steps(values: list[float], top: float) -> str:
    heights = [f"{_HEIGHT * (1 - value / top):.1f}" for value in values]
    moves = (f"V{height}H{_WIDTH * index / (len(values) - 1):.1f}" for index, height in enumerate(heights))
    return f"M0 {heights[0]}{''.join(moves)}"
