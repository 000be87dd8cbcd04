"""What a surveyed cluster's workloads have used: from a file, from Prometheus, or from VPA's checkpoints."""

from collections import defaultdict

from trimtab.model.errors import InputError, TrimtabError
from trimtab.model.quantity import MEMORY
from trimtab.model.wording import some_of
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.recommend.survey import Survey
from trimtab.rightsizing.sources import metrics_api
from trimtab.rightsizing.sources.prometheus import Prometheus
from trimtab.rightsizing.sources.usage_csv import UsageFile, is_in_another_unit
from trimtab.rightsizing.usage.garbage import collect_garbage
from trimtab.rightsizing.usage.history import UsageHistory


def usage_history(survey: Survey, file: UsageFile | None, prometheus: Prometheus | None, window: float) -> UsageHistory:
    """Adds to the survey's assumptions. Raises TrimtabError if there is no usage at all."""
    history, index, workloads, now = UsageHistory(window), survey.index, survey.workloads, survey.seen.now
    if file:
        _replay_series(file, survey, history)
    elif prometheus:
        for ref in workloads:
            prometheus.load(history, ref, index.pods(ref), now - window, now, survey.seen.snapshot.cluster.nodes)
    else:
        _restore_checkpoints(survey, history)
        collect_garbage(history, index, index.exists, now)
    advised = {vpa.target for vpa in survey.vpas if vpa.advice}
    if survey.metrics and not file:
        # One sample says less than a VPA's advice does.
        sampled = [ref for ref in workloads if history.rows(ref) or ref not in advised]
        history.record(metrics_api.samples(survey.metrics, sampled, index))
    history.record_kills(list(metrics_api.kills(workloads, index)), now)
    if not history.workloads() and not advised:
        problem = "; ".join(["there is no usage to advise from", *survey.assumptions])
        fix = "Check that it scrapes the kubelets' cAdvisor" if prometheus else "Give --prometheus-address or --usage"
        if prometheus and prometheus.selector:
            fix += ", and that --prometheus-selector matches those series"
        raise (TrimtabError if survey.is_live or prometheus else InputError)(f"{problem}. {fix}.")
    unmeasured = [ref for ref in workloads if not history.rows(ref)]
    if borrowed := [str(ref) for ref in unmeasured if ref in advised]:
        survey.assumptions.append(f"there is no usage for {some_of(borrowed)}, so the advice is that of its VPA")
    in_use = (ref for ref in unmeasured if index.active_pods(ref) or not survey.has_pods)
    if left := [str(ref) for ref in in_use if ref not in advised]:
        survey.assumptions.append(f"there is no usage for {some_of(left)}, so no advice")
    return history


def _restore_checkpoints(survey: Survey, history: UsageHistory) -> None:
    targets = {vpa.key: vpa.target for vpa in survey.index.vpas}
    for stored in survey.saved:
        if stored.vpa_key in targets:
            try:
                stored.restore(history, targets[stored.vpa_key])
            except ValueError as error:
                survey.assumptions.append(f"the checkpoint {stored.metadata.name} was not used: {error}")


def _replay_series(file: UsageFile, survey: Survey, history: UsageHistory) -> None:
    """A series is named NAMESPACE/KIND/NAME/CONTAINER. The kind and the container may be left out if that is clear."""
    meanings: dict[str, set[tuple[Ref, str]]] = defaultdict(set)
    requests: dict[tuple[Ref, str], int] = {}
    for ref in survey.workloads:
        pods = filter(None, [survey.templates.get(ref), *survey.index.active_pods(ref)])
        sizes = {container.name: container.requests for pod in pods for container in pod.containers}
        for container, size in sizes.items():
            requests[ref, container] = size.get(MEMORY, 0)
            for name in (f"{ref.namespace}/{ref.name}", ref.path):
                meanings[name].add((ref, container))
                meanings[f"{name}/{container}"].add((ref, container))
    unknown = [series for series in file.traces if series not in meanings]
    if len(unknown) == len(file.traces):
        example = max(meanings, key=lambda name: name.count("/"), default="shop/Deployment/cart/main")
        raise InputError(f"{file.source}: no series names a workload of the cluster. Name them like {example}.")
    if unknown:
        survey.assumptions.append(f"series that name no workload were left out: {some_of(unknown)}")
    lapsed_at = survey.seen.now - history.window
    if old := [series for series, trace in file.traces.items() if trace.times[-1] < lapsed_at and series in meanings]:
        survey.assumptions.append(f"usage older than --history-window is assumed to be current: {some_of(old)}")
    too_small = []
    for series, trace in file.traces.items():
        found = sorted(meanings.get(series, ()))
        if len(found) > 1:
            choices = " or ".join(f"{ref.path}/{container}" for ref, container in found[:3])
            raise InputError(f"{file.source}: the series {series} could be {choices}. Name it in full.")
        if found and is_in_another_unit(trace, requests[found[0]]):
            too_small.append(series)
        elif found:
            trace.replay(history, history.row(*found[0]))
    if too_small:
        why = "their memory is so far below their requests that it may be in KiB, not bytes"
        survey.assumptions.append(f"series were left out, since {why}: {some_of(too_small)}")
