"""What `trimtab recommend` reads about a cluster: its workloads, and what they have used."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec.structs import replace

from trimtab.config.options import Options
from trimtab.control.reading import connected
from trimtab.inputs.dumps.capture import capture_in
from trimtab.inputs.dumps.dump import Dump, blaming
from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.inputs.observation import Observation, observed
from trimtab.kube.api.client import Client
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError, KubeError, ignoring
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import some_of
from trimtab.rightsizing import hpa
from trimtab.rightsizing.index import WorkloadIndex, WorkloadObject
from trimtab.rightsizing.objects import BUILT_IN_KINDS, Hpa, Ref, SizedPod, Vpa
from trimtab.rightsizing.recommend.review import vpas_for_all
from trimtab.rightsizing.sources import checkpoints
from trimtab.rightsizing.sources.access import listing, read_metrics, served
from trimtab.rightsizing.sources.decode.hpa import decode_hpa
from trimtab.rightsizing.sources.kinds import DECODERS, ESSENTIAL_DECODERS

# Advice depends on more kinds than a plan does.
FULL_DUMP_COMMAND = DUMP_COMMAND.replace("jobs,", "jobs,deploy,cj,hpa,quota,")


@dataclass
class Survey:
    seen: Observation
    is_live: bool
    objects: list[WorkloadObject] = field(default_factory=list)
    saved: list[checkpoints.Stored] = field(default_factory=list)
    metrics: bytes | None = None
    quotas_known: bool = True
    assumptions: list[str] = field(default_factory=list)

    @cached_property
    def index(self) -> WorkloadIndex:
        return WorkloadIndex(self.objects, quotas_known=self.quotas_known)

    @cached_property
    def vpas(self) -> list[Vpa]:
        return vpas_for_all(self.index)

    @property
    def workloads(self) -> list[Ref]:
        return [vpa.target for vpa in self.vpas]

    @cached_property
    def has_pods(self) -> bool:
        """Manifests have none."""
        return any(isinstance(obj, SizedPod) for obj in self.objects)

    @cached_property
    def templates(self) -> dict[Ref, SizedPod]:
        found: dict[Ref, SizedPod] = {}
        for each in self.index.workloads.values():
            # The usual dump has no Deployments, but the ReplicaSet that is in use has the same template.
            top = each.owner if each.owner and each.owner.kind == "Deployment" and each.replicas else each.ref
            if each.template and (top != each.ref or not each.owner):
                found.setdefault(top, each.template)
        return found

    @contextmanager
    def doing_without(self, assumption: str) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            self.assumptions.append(f"{assumption}: {error}")


def survey_files(paths: Sequence[str], observe: Callable[[Dump], Observation], now: float | None) -> Survey:
    dump = Dump.read(paths)
    if capture_in(dump):
        raise InputError(
            f"{some_of(paths)}: a capture leaves out HPAs and who owns what, which advice depends on. "
            f"Dump the cluster with `{FULL_DUMP_COMMAND}`."
        )
    only_manifests = not (dump.built_in("Node") or dump.built_in("Pod")) and any(map(dump.built_in, BUILT_IN_KINDS))
    seen = observed(Snapshot(cluster=Cluster()), now) if only_manifests else observe(dump)
    survey = Survey(seen, is_live=False)
    for kind, decode in DECODERS.items():
        for obj in dump.built_in(kind):
            with blaming(obj):
                survey.objects.append(decode(obj.raw))
    survey.objects += _hpas_to_come(dump)
    for obj in dump.of_kind(checkpoints.CHECKPOINTS.kind):
        with blaming(obj):
            survey.saved.append(checkpoints.decode_checkpoint(obj.raw))
    dumped = {*dump.kinds, *dump.listed_kinds}
    if dumped.isdisjoint(("HorizontalPodAutoscaler", hpa.KIND)):
        survey.assumptions.append("the files hold no HPA; if the cluster has any, add them, or advice may fight them")
    if unseen := [kind for kind in ("LimitRange", "ResourceQuota") if kind not in dumped]:
        survey.assumptions.append(f"the files hold no {' or '.join(unseen)}; add any that patches must stay within")
    return survey


def _hpas_to_come(dump: Dump) -> Iterator[Hpa]:
    """Manifests hold ScalingPolicy objects, and not the HPAs that will be kept for them."""
    existing = {(obj.namespace, obj.name) for obj in dump.built_in("HorizontalPodAutoscaler")}
    for obj in dump.of_kind(hpa.KIND):
        if obj.api_version == hpa.API_VERSION and (obj.namespace, obj.name) not in existing:
            try:
                yield replace(decode_hpa(msgspec.json.encode(hpa.hpa_for(obj.json()))), owned_by_policy=True)
            except hpa.PolicyError as error:
                raise InputError(f"{obj.where}: {error}") from None


def survey_cluster(options: Options) -> Survey:
    with connected(options) as reading:
        survey, client = Survey(observed(reading.snapshot(), options["now"]), is_live=True), reading.client
        for kind in ESSENTIAL_DECODERS:
            with ignoring(404) if kind == "VerticalPodAutoscaler" else nullcontext():
                survey.objects += _listed(client, kind)
        survey.quotas_known = False
        with survey.doing_without("ResourceQuotas were not read, so no pod is advised to grow"):
            survey.objects += _listed(client, "ResourceQuota")
            survey.quotas_known = True
        with survey.doing_without("checkpoints were not read"), ignoring(404):
            survey.saved += checkpoints.list_checkpoints(client)
        with survey.doing_without("present usage was not read"):
            survey.metrics = read_metrics(client)
    return survey


def _listed(client: Client, kind: str) -> list[WorkloadObject]:
    resource = served(client, kind)
    with listing(resource, "list"):
        return [DECODERS[kind](raw) for raw in client.items(resource.path())]
