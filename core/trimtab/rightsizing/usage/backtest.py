"""Scores a strategy on the past: advise from earlier samples only, and see what the next day would have brought."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.usage.histogram import DAY, Floats
from trimtab.rightsizing.usage.history import Series, UsageHistory
from trimtab.rightsizing.usage.strategies import Strategy, estimate_rows

# Days after a series' first sample.
TRIAL_DAYS = range(7, 14)


class Trace(NamedTuple):
    """Samples of one container in order of time, in millicores and bytes."""

    times: Floats
    cpu: Floats
    memory: Floats

    def between(self, start: float, end: float) -> "Trace":
        first, last = np.searchsorted(self.times, (start, end))
        return Trace(*(column[first:last] for column in self))

    def since_last_gap(self, longest: float) -> "Trace":
        """A recommender that had been running would have dropped the history before a longer gap."""
        gaps = np.flatnonzero(np.diff(self.times) > longest)
        return self.between(self.times[gaps[-1] + 1], np.inf) if len(gaps) else self

    def replay(self, history: UsageHistory, row: int) -> None:
        history.replay_cpu(row, Series(self.times, self.cpu))
        history.replay_memory(row, Series(self.times, self.memory))


@dataclass(frozen=True, kw_only=True)
class BacktestAdvice:
    series: str
    time: float
    cpu: int
    memory: int
    # Of the day that followed.
    samples: int
    cpu_exceeded: int
    memory_exceeded: bool


@dataclass(frozen=True)
class Score:
    trials: list[BacktestAdvice]

    @property
    def mean_cpu(self) -> float:
        return sum(trial.cpu for trial in self.trials) / len(self.trials)

    @property
    def mean_memory(self) -> float:
        return sum(trial.memory for trial in self.trials) / len(self.trials)

    @property
    def cpu_exceeded_share(self) -> float:
        return sum(trial.cpu_exceeded for trial in self.trials) / sum(trial.samples for trial in self.trials)

    @property
    def memory_exceeded_day_share(self) -> float:
        return sum(trial.memory_exceeded for trial in self.trials) / len(self.trials)


def backtest(traces: Mapping[str, Trace], strategy: Strategy) -> Score:
    """A day with no sample to score is left out, so there may be no trials at all."""
    return Score([trial for name, trace in traces.items() for trial in _trials(name, trace, strategy)])


def _trials(name: str, trace: Trace, strategy: Strategy) -> list[BacktestAdvice]:
    trials = []
    start = float(trace.times[0])
    for time in (start + days * DAY for days in TRIAL_DAYS):
        following = trace.between(time, time + DAY)
        if not len(following.times):
            continue
        history = UsageHistory()
        row = history.row(Ref("", "", name), "")
        trace.between(start, time).replay(history, row)
        cpu, memory = estimate_rows(history, np.array([row]), np.array([1]), strategy, time)[0, :, 1].tolist()
        trials.append(
            BacktestAdvice(
                series=name,
                time=time,
                cpu=cpu,
                memory=memory,
                samples=len(following.times),
                cpu_exceeded=int((following.cpu > cpu).sum()),
                memory_exceeded=bool((following.memory > memory).any()),
            )
        )
    return trials
