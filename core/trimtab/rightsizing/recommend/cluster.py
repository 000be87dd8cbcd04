"""Advice for every workload of a cluster, live or dumped."""

from collections.abc import Sequence

from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.model.expanders import Expander
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.advice.recommender import from_status, recommend
from trimtab.rightsizing.recommend.findings import AdviceFindings
from trimtab.rightsizing.recommend.patches import patch_for
from trimtab.rightsizing.recommend.review import reviews
from trimtab.rightsizing.recommend.savings import savings, without_pacing
from trimtab.rightsizing.recommend.survey import FULL_DUMP_COMMAND, Survey
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import Strategy


def cluster_findings(
    survey: Survey,
    history: UsageHistory,
    strategy: Strategy,
    min_history: float,
    settings: Settings,
    expanders: Sequence[Expander],
) -> AdviceFindings:
    snapshot, now, index = survey.seen.snapshot, survey.seen.now, survey.index
    settings = without_pacing(settings)
    baseline = decide(snapshot, settings, now, expanders)
    offers = Offers(snapshot.cluster, baseline).to
    results = (
        result if history.rows(result.vpa.target) else from_status(result.vpa, index, offers, now, min_history)
        for result in recommend(survey.vpas, history, index, offers, strategy, now, min_history)
    )
    found = list(reviews(results, history, index, survey.templates))
    saved = savings(found, index, snapshot, baseline, settings, expanders) if baseline.groups else None
    patches = (patch_for(review.workload, review.template) for review in found if review.template)
    planners = (each.replace(DUMP_COMMAND, FULL_DUMP_COMMAND) for each in baseline.assumptions if baseline.groups)
    return AdviceFindings(found, saved, list(filter(None, patches)), [*survey.assumptions, *planners])
