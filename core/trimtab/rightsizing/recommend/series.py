"""Advice and backtests for usage that belongs to no known workload."""

import structlog

from trimtab.model.errors import InputError
from trimtab.model.wording import some_of
from trimtab.rightsizing.advice.limits import rounded_up
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Vpa
from trimtab.rightsizing.recommend.findings import AdviceFindings
from trimtab.rightsizing.recommend.review import Line, Review
from trimtab.rightsizing.sources.usage_csv import UsageFile
from trimtab.rightsizing.usage.backtest import TRIAL_DAYS, Score, backtest
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import Strategy

log = structlog.get_logger()


def series_findings(file: UsageFile, strategy: Strategy, min_history: float) -> AdviceFindings:
    """Each series is taken for a pod of one container."""
    traces, history = file.traces, UsageHistory()
    vpas = [Vpa(name=name, target=Ref("", "", name)) for name in traces]
    for vpa in vpas:
        traces[vpa.name].replay(history, history.row(vpa.target, ""))
    now = max(float(trace.times[-1]) for trace in traces.values())
    found = []
    for result in recommend(vpas, history, WorkloadIndex(()), lambda _: (), strategy, now, min_history):
        name, advice = result.vpa.name, result.advice[""]
        first, last = traces[name].times[[0, -1]].tolist()
        line = Line(
            series=name,
            pods=1,
            current=file.requests[name],
            advised={resource: rounded_up(resource, amount) for resource, amount in advice.target.items()},
            advice=advice,
            history_seconds=last - first,
            last_sample=last,
        )
        notes = list(result.notes.values())
        found.append(Review(workload=result.vpa.target, lines=[line], notes=notes, enough_history=not notes))
    return AdviceFindings(found)


def checked_backtest(file: UsageFile, strategy: Strategy) -> Score:
    """Raises InputError if there is nothing to score."""
    score = backtest(file.traces, strategy)
    if not score.trials:
        raise InputError(
            f"{file.source}: too little history for --backtest: no series has a sample from {TRIAL_DAYS.start} to "
            f"{TRIAL_DAYS.stop} days after its first. Export {TRIAL_DAYS.start + 1} days or more."
        )
    if short := sorted(file.traces.keys() - {trial.series for trial in score.trials}):
        log.warning("Some series have too little history to be scored", series=some_of(short))
    return score
