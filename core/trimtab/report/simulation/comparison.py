"""Simulated runs side by side: what every format shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trimtab.model.times import format_duration
from trimtab.model.wording import hourly
from trimtab.simulation.tally import CostSample, Outcome


@dataclass(frozen=True)
class Run:
    # The flags that set it apart.
    label: str
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The first run is the one that the others are measured against."""

    title: str
    introduction: str = ""
    runs: Sequence[Run]
    assumptions: Sequence[str] = ()

    @property
    def seconds(self) -> float:
        return self.runs[0].outcome.seconds

    def figures(self) -> list[tuple[str, list[str]]]:
        """Rows of a table that has a column for each run."""
        outcomes = [run.outcome for run in self.runs]
        rows = [(name, list(map(show, outcomes))) for name, show in _FIGURES]
        if len(outcomes) > 1 and (first := outcomes[0].paid):
            rows.insert(1, ("  against A", ["", *(f"{outcome.paid / first - 1:+.1%}" for outcome in outcomes[1:])]))
        return rows


@dataclass(frozen=True)
class Plot:
    title: str
    read: Callable[[CostSample], float]
    show: Callable[[float], str] = "{:,.0f}".format

    def series(self, run: Run) -> list[float]:
        return list(map(self.read, run.outcome.samples))


LOAD = Plot("Pods wanted", lambda sample: sample.pods)
COST = Plot("Cost an hour", lambda sample: sample.hourly_cost, hourly)
NODES = Plot("Nodes", lambda sample: sample.nodes)
WAITING = Plot("Pods waiting for a node", lambda sample: sample.waiting)
EVICTIONS = Plot("Evictions", lambda sample: sample.evictions)


def letter(position: int) -> str:
    return chr(ord("A") + position)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}"


def elapsed(seconds: float) -> str:
    return format_duration(round(seconds))


_FIGURES: tuple[tuple[str, Callable[[Outcome], str]], ...] = (
    ("Paid", lambda outcome: dollars(outcome.paid)),
    ("Cost an hour at the end", lambda outcome: hourly(outcome.samples[-1].hourly_cost)),
    ("Nodes added", lambda outcome: f"{outcome.added:,}"),
    ("Nodes removed", lambda outcome: f"{outcome.removed:,}"),
    ("Pods evicted", lambda outcome: f"{outcome.evictions:,}"),
    ("Wait for a node, mean", lambda outcome: elapsed(outcome.mean_wait)),
    ("  99th percentile", lambda outcome: elapsed(outcome.wait_percentile(99))),
    ("Pods with no node at the end", lambda outcome: f"{len(outcome.unplaced):,}"),
)
