"""Advice for every workload of a cluster, live or dumped."""

from trimtab.cli import rightsizing
from trimtab.cli.progress import progress
from trimtab.cli.recommend_sources import (
    FULL_DUMP_COMMAND,
    replay_series,
    restore_checkpoints,
    survey_cluster,
    survey_files,
)
from trimtab.config.options import Options
from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.model.errors import InputError, TrimtabError
from trimtab.model.wording import some_of
from trimtab.planning.decide import decide
from trimtab.report.advice import AdviceFindings
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.advice.review import reviews, vpas_for_all
from trimtab.rightsizing.advice.savings import savings, without_pacing
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.sources import metrics_api as usage
from trimtab.rightsizing.sources.templates import patch_for
from trimtab.rightsizing.sources.usage_csv import UsageFile
from trimtab.rightsizing.usage.garbage import collect_garbage
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import Strategy


def cluster_findings(options: Options, file: UsageFile | None, strategy: Strategy) -> AdviceFindings:
    settings, prometheus = without_pacing(options.settings), rightsizing.prometheus(options)
    expanders = options.plugins.expanders(settings.expander)
    with progress("Reading the cluster"):
        survey = survey_files(options) if options["filename"] else survey_cluster(options)
    snapshot, now = survey.seen.snapshot, survey.seen.now
    inventory = WorkloadIndex(survey.objects, quotas_known=survey.quotas_known)
    vpas = vpas_for_all(inventory)
    workloads = [vpa.target for vpa in vpas]

    history = UsageHistory(options["history-window"])
    if file:
        replay_series(file, workloads, survey, inventory, history)
    elif prometheus:
        with progress("Reading history from Prometheus"):
            for ref in workloads:
                prometheus.load(history, ref, inventory.pods(ref), now - history.window, now)
    else:
        restore_checkpoints(survey, inventory, history)
        collect_garbage(history, inventory, inventory.exists, now)
    if survey.metrics and not file:
        history.record(usage.samples(survey.metrics, workloads, inventory))
    history.record_kills(list(usage.kills(workloads, inventory)), now)
    if not history.workloads():
        problem = "; ".join(["there is no usage to advise from", *survey.assumptions])
        fix = "Check that it scrapes the kubelets' cAdvisor" if prometheus else "Give --prometheus-address or --usage"
        raise (InputError if options["filename"] and not prometheus else TrimtabError)(f"{problem}. {fix}.")
    if unmeasured := [str(ref) for ref in workloads if inventory.active_pods(ref) and not history.rows(ref)]:
        survey.assumptions.append(f"there is no usage for {some_of(unmeasured)}, so no advice")

    with progress("Planning"):
        baseline = decide(snapshot, settings, now, expanders)
        offers = Offers(snapshot.cluster, baseline).to
        results = recommend(vpas, history, inventory, offers, strategy, now, options["min-history"])
        found = list(reviews(results, history, inventory, survey.templates))
        saved = savings(found, inventory, snapshot, baseline, settings, expanders) if baseline.groups else None
    patches = (patch_for(review.workload, review.template) for review in found if review.template)
    assumptions = [
        *survey.assumptions,
        *(each.replace(DUMP_COMMAND, FULL_DUMP_COMMAND) for each in baseline.assumptions),
    ]
    return AdviceFindings(found, saved, list(filter(None, patches)), assumptions)
