"""What `trimtab recommend` reads about a cluster: its workloads, and what they have used."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from trimtab.cli import inputs
from trimtab.config.options import Options
from trimtab.control.reading import connected
from trimtab.inputs.dumps.capture import capture_in
from trimtab.inputs.dumps.dump import Dump, field_error
from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.inputs.files.objects import FileObject
from trimtab.inputs.observation import Observation, observed
from trimtab.kube.api.client import Client
from trimtab.kube.decode.wire import RawJson
from trimtab.model.errors import InputError, KubeError
from trimtab.model.quantity import MEMORY
from trimtab.model.wording import some_of
from trimtab.rightsizing.index import WorkloadIndex, WorkloadObject
from trimtab.rightsizing.objects import Ref, SizedPod, Workload
from trimtab.rightsizing.sources import checkpoints
from trimtab.rightsizing.sources.access import listing, read_metrics, served
from trimtab.rightsizing.sources.kinds import DECODERS, ESSENTIAL_DECODERS
from trimtab.rightsizing.sources.usage_csv import UsageFile, is_in_another_unit
from trimtab.rightsizing.usage.history import UsageHistory

T = TypeVar("T")

# Advice depends on more kinds than a plan does.
FULL_DUMP_COMMAND = DUMP_COMMAND.replace("jobs,", "jobs,deploy,cj,hpa,quota,")


@dataclass
class Survey:
    seen: Observation
    objects: list[WorkloadObject] = field(default_factory=list)
    templates: dict[Ref, SizedPod] = field(default_factory=dict)
    saved: list[checkpoints.Stored] = field(default_factory=list)
    metrics: bytes | None = None
    quotas_known: bool = True
    assumptions: list[str] = field(default_factory=list)

    def add(self, kind: str, raw: RawJson) -> None:
        """Raises ValueError."""
        obj = DECODERS[kind](raw)
        self.objects.append(obj)
        if not isinstance(obj, Workload):
            return
        # The usual dump has no Deployments, but the ReplicaSet that is in use has the same template.
        top = obj.owner if obj.owner and obj.owner.kind == "Deployment" and obj.replicas else obj.ref
        is_new = (top != obj.ref or not obj.owner) and top not in self.templates
        if is_new and obj.template:
            self.templates[top] = obj.template


def survey_files(options: Options) -> Survey:
    dump = Dump.read(options["filename"])
    if capture_in(dump):
        raise InputError(
            f"{some_of(options['filename'])}: a capture leaves out HPAs and who owns what, which advice depends on. "
            f"Dump the cluster with `{FULL_DUMP_COMMAND}`."
        )
    survey = Survey(inputs.observe_dump(dump, options))
    for kind in DECODERS:
        for obj in dump.built_in(kind):
            _decoded(obj, partial(survey.add, kind))
    survey.saved += (_decoded(obj, checkpoints.decode_checkpoint) for obj in dump.of_kind(checkpoints.CHECKPOINTS.kind))
    if "HorizontalPodAutoscaler" not in {*dump.kinds, *dump.listed_kinds}:
        survey.assumptions.append("the files hold no HPA; if the cluster has any, add them, or advice may fight them")
    if unseen := [kind for kind in ("LimitRange", "ResourceQuota") if kind not in {*dump.kinds, *dump.listed_kinds}]:
        survey.assumptions.append(f"the files hold no {' or '.join(unseen)}; add any that patches must stay within")
    return survey


def survey_cluster(options: Options) -> Survey:
    with connected(options) as reading:
        survey, client = Survey(observed(reading.snapshot(), options["now"])), reading.client
        for kind in ESSENTIAL_DECODERS:
            for raw in _items(client, kind):
                survey.add(kind, raw)
        try:
            survey.objects += [DECODERS["ResourceQuota"](raw) for raw in _items(client, "ResourceQuota")]
        except KubeError as error:
            survey.quotas_known = False
            survey.assumptions.append(f"ResourceQuotas were not read, so no pod is advised to grow: {error}")
        try:
            survey.saved += map(checkpoints.decode_checkpoint, checkpoints.list_checkpoints(client))
        except KubeError as error:
            if error.status != 404:
                survey.assumptions.append(f"checkpoints were not read: {error}")
        try:
            survey.metrics = read_metrics(client)
        except KubeError as error:
            survey.assumptions.append(f"present usage was not read: {error}")
    return survey


def _items(client: Client, kind: str) -> Iterable[RawJson]:
    resource = served(client, kind)
    try:
        with listing(resource, "list"):
            yield from client.items(resource.path())
    except KubeError as error:
        if error.status != 404 or kind != "VerticalPodAutoscaler":
            raise


def _decoded(obj: FileObject, decode: Callable[[RawJson], T]) -> T:
    try:
        return decode(obj.raw)
    except (ValueError, RecursionError) as error:
        raise field_error(obj, error) from None


def restore_checkpoints(survey: Survey, inventory: WorkloadIndex, history: UsageHistory) -> None:
    targets = {vpa.key: vpa.target for vpa in inventory.vpas}
    for stored in survey.saved:
        if stored.vpa_key in targets:
            try:
                stored.restore(history, targets[stored.vpa_key])
            except ValueError as error:
                survey.assumptions.append(f"the checkpoint {stored.metadata.name} was not used: {error}")


def replay_series(
    file: UsageFile, workloads: Iterable[Ref], survey: Survey, inventory: WorkloadIndex, history: UsageHistory
) -> None:
    """A series is named NAMESPACE/KIND/NAME/CONTAINER. The kind and the container may be left out if that is clear."""
    meanings: dict[str, set[tuple[Ref, str]]] = defaultdict(set)
    requests: dict[tuple[Ref, str], int] = {}
    for ref in workloads:
        pods = filter(None, [survey.templates.get(ref), *inventory.active_pods(ref)])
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
