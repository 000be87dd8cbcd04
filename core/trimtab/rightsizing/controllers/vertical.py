"""One pass over the VerticalPodAutoscalers: learn, advise, apply, save."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import structlog

from trimtab.kube.api.client import Client
from trimtab.kube.api.resources import API_RESOURCES, ApiResource
from trimtab.kube.informers.cache import Cache
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import ignoring
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot
from trimtab.rightsizing.advice.admission import QuotaRoom
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.advice.precedence import followed
from trimtab.rightsizing.advice.recommender import OffersTo, Recommendation, recommend
from trimtab.rightsizing.advice.triggers import Pinning
from trimtab.rightsizing.advice.updates import Situation
from trimtab.rightsizing.advice.webhook import made_safe_for_webhook
from trimtab.rightsizing.controllers.applying import Applier, lowering_limits_needs_restart, webhook_is_live
from trimtab.rightsizing.controllers.handover import Handover
from trimtab.rightsizing.controllers.opt_in import OptIn
from trimtab.rightsizing.controllers.rehearsals import Rehearsals
from trimtab.rightsizing.controllers.settings import RightsizingSettings
from trimtab.rightsizing.controllers.status import status_patch, with_status
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Vpa
from trimtab.rightsizing.sources import metrics_api as usage
from trimtab.rightsizing.sources.access import Complaints, listing, read_metrics, served
from trimtab.rightsizing.sources.checkpoints import Checkpoints
from trimtab.rightsizing.sources.decode.amounts import quantities
from trimtab.rightsizing.sources.kinds import ESSENTIAL_DECODERS
from trimtab.rightsizing.sources.owners import Controllers
from trimtab.rightsizing.sources.room import Room, publish_room
from trimtab.rightsizing.usage.garbage import collect_garbage
from trimtab.rightsizing.usage.history import UsageHistory

log = structlog.get_logger()

T = TypeVar("T")

_VPAS = API_RESOURCES["VerticalPodAutoscaler"]
_STATUS = _VPAS.subresource("status")
_FINAL_SAVE_SECONDS = 3


class VerticalController:
    """Blocks, and is used from one thread. `should_stop` cuts a pass short."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        settings: RightsizingSettings,
        should_stop: Callable[[], bool],
        *,
        dry_run: bool,
    ) -> None:
        self._client, self._settings, self._should_stop, self._dry_run = client, settings, should_stop, dry_run
        self._cache = cache
        self._complaints = Complaints()
        self._history = UsageHistory(settings.window)
        self._checkpoints = Checkpoints(client, self._history)
        self._applier = Applier(client, self._complaints, dry_run=dry_run)
        self._rehearsals = Rehearsals(client, settings.interval)
        self.handover = Handover(self._rehearsals, expects_webhook=settings.webhook is not None)
        self._opt_in = OptIn(client, settings.recommender_name, self._complaints, dry_run=dry_run)
        # As of the latest pass. The thread that follows ScalingPolicy objects reads it.
        self.pinning: Pinning | None = None
        self._vpas: list[Vpa] = []
        self._backfilled: set[Ref] = set()
        self._published_at: dict[str, float] = {}

    def run(self, snapshot: Snapshot, plan: Plan, now: float, *, paused: bool = False) -> None:
        """Raises KubeError, with nothing written, if it cannot see every object that a decision depends on."""
        # Before the pods are read, so that an evicted one is seen to have gone.
        for ended in self.handover.collect():
            self._applier.note_end(ended, now)
        index, webhook_live = self._index(), self._webhook_is_live(now)
        self.pinning = Pinning(index, self._settings.recommender_name)
        offers = Offers(snapshot.cluster, plan)
        ours = [vpa for vpa in index.vpas if vpa.recommender == self._settings.recommender_name]
        self._vpas = [vpa for vpa in ours if not index.why_unsupported(vpa)]
        workloads = list(dict.fromkeys(vpa.target for vpa in self._vpas))
        controllers = Controllers(self._client, index, self._vpas, self._complaints)

        orphans = self._restore(now) if self._settings.recommender else []
        orphans += self._collect_garbage(index, controllers, now)
        unready = self._learn(workloads, index, now) if self._settings.recommender or self._settings.updater else set()
        published = {}
        if self._settings.recommender:
            self._follow_labels(index)
            ready = [vpa for vpa in ours if vpa.target not in unready]
            advised = self._advise(ready, index, controllers, offers.to, now, for_webhook=webhook_live is not False)
            published = self._publish(advised, now)
        self._follow_new_pods(index, offers, plan, beside_vpa=bool(webhook_live))
        if self._settings.updater and not paused:
            self._apply(published, self._situation(index, snapshot, offers, now))
        if self._settings.recommender and not self._dry_run:
            self._save(orphans, now)

    def finish(self, now: float) -> None:
        """Save as much as there is time for, so that the next leader goes on from here."""
        if self._settings.recommender and not self._dry_run:
            deadline = time.monotonic() + _FINAL_SAVE_SECONDS
            for vpa, container in self._checkpoints.due(self._vpas, now, period=0):
                if time.monotonic() < deadline:
                    self._checkpoints.save(vpa, container, now)

    @cached_property
    def _essential(self) -> list[ApiResource]:
        return [served(self._client, kind) for kind in ESSENTIAL_DECODERS]

    def _watched(self, resource: ApiResource) -> Sequence[Any]:
        with listing(resource):
            return self._cache.collection(resource).items()

    def _index(self) -> WorkloadIndex:
        objects, quotas = [obj for resource in self._essential for obj in self._watched(resource)], None
        with self._complaints.outliving("ResourceQuotas cannot be read, so no new pod is given a larger size"):
            quotas = self._watched(API_RESOURCES["ResourceQuota"])
        return WorkloadIndex([*objects, *(quotas or ())], quotas_known=quotas is not None)

    def _webhook_is_live(self, now: float) -> bool | None:
        """None if that cannot be told."""
        with self._complaints.outliving("VPA's webhook cannot be checked, so advice allows for it"):
            return webhook_is_live(self._client, self._settings.vpa_namespace, now)
        return None

    def _follow_labels(self, index: WorkloadIndex) -> None:
        for change in self._while_time_lasts(self._opt_in.changes(index, self._cache.view().namespaces)):
            with self._complaints.outliving("A VPA could not be kept for a workload", workload=str(change.workload)):
                self._opt_in.carry_out(change)

    def _restore(self, now: float) -> list[tuple[str, str]]:
        # After any other failure there may be history, which advice made without it would overwrite.
        with ignoring(404):
            return self._checkpoints.load(self._vpas, self._cache.collection(_VPAS), now)
        return []

    def _collect_garbage(self, index: WorkloadIndex, controllers: Controllers, now: float) -> list[tuple[str, str]]:
        """Returns the namespaces and names of the checkpoints that go with it."""
        dropped: dict[Ref, list[str]] = {}
        for workload, container in collect_garbage(self._history, index, controllers.exists, now):
            dropped.setdefault(workload, []).append(container)
        return [
            (vpa.namespace, f"{vpa.name}-{name}")
            for vpa in self._vpas
            for name in dropped.get(vpa.target, ())
            if not self._checkpoints.is_spared(vpa, name)
        ]

    def _learn(self, workloads: Sequence[Ref], index: WorkloadIndex, now: float) -> set[Ref]:
        """Returns the workloads whose status should be left as it is, because their history has yet to be read."""
        unready = self._backfill(workloads, index, now) if self._settings.recommender else set()
        evictions: Sequence[usage.MemoryEviction] = []
        with self._complaints.outliving("Evictions for memory cannot be seen"):
            evictions = self._watched(API_RESOURCES["Event"])
        with self._complaints.outliving("Usage cannot be sampled"):
            self._history.record(usage.samples(read_metrics(self._client), workloads, index))
        self._history.record_kills(list(usage.kills(workloads, index, evictions)), now)
        return unready

    def _backfill(self, workloads: Sequence[Ref], index: WorkloadIndex, now: float) -> set[Ref]:
        """Fill the window from Prometheus, up to each workload's first sample. Returns those that wait their turn."""
        prometheus, history = self._settings.prometheus, self._history
        if prometheus is None:
            return set()
        nodes = self._cache.view().nodes
        self._backfilled.intersection_update(workloads)
        waiting = [ref for ref in workloads if ref not in self._backfilled]
        with self._complaints.outliving("History cannot be loaded"):
            for ref in self._while_time_lasts(_shuffled(waiting)):
                if (until := history.first_sample(ref) or now) > now - history.window:
                    prometheus.load(history, ref, index.pods(ref), now - history.window, until - 1, nodes)
                self._backfilled.add(ref)
            return set(waiting) - self._backfilled
        return set()

    def _advise(
        self,
        vpas: Sequence[Vpa],
        index: WorkloadIndex,
        controllers: Controllers,
        offers: OffersTo,
        now: float,
        *,
        for_webhook: bool,
    ) -> Iterator[Vpa]:
        """Those whose status should change, with the new one. The longest unwritten come first."""
        vpas = sorted(vpas, key=lambda vpa: self._published_at.get(vpa.uid, 0))
        self._published_at = {vpa.uid: self._published_at[vpa.uid] for vpa in vpas if vpa.uid in self._published_at}
        room = QuotaRoom(index)
        for result in recommend(vpas, self._history, index, offers, self._settings.strategy, now):
            vpa, problem = result.vpa, index.why_unsupported(result.vpa)
            if not problem and not result.has_pods and controllers.exists(vpa.target) is False:
                problem = f"{vpa.target} does not exist. Create it, or correct spec.targetRef."
            if problem:
                result = Recommendation(vpa, {}, {}, result.has_pods)
            elif result.has_pods and vpa.advice and not self._history.rows(vpa.target):
                # Advice that was there before we came is better than none, for as long as we have no sample.
                continue
            elif for_webhook:
                result = made_safe_for_webhook(result, index, self._history.peaks(vpa.target), room)
            if changed := with_status(result, problem, now):
                yield changed

    def _publish(self, vpas: Iterable[Vpa], now: float) -> dict[str, Vpa]:
        published = {}
        for vpa in self._while_time_lasts(vpas):
            self._published_at[vpa.uid] = now
            with self._complaints.outliving("A recommendation could not be published", vpa=vpa.key):
                targets = {name: quantities(advice.target) for name, advice in vpa.advice.items()}
                if not self._dry_run:
                    with _STATUS.needing("patch"):
                        self._client.write("PATCH", _STATUS.path(vpa.namespace, vpa.name), status_patch(vpa))
                elif self._complaints.is_new((vpa.key, str(targets))):
                    log.info("Would recommend", vpa=vpa.key, targets=targets)
                published[vpa.key] = vpa
        return published

    def _follow_new_pods(self, index: WorkloadIndex, offers: Offers, plan: Plan, *, beside_vpa: bool) -> None:
        """Tell the webhook what nodes there are, and learn what sizes it gives."""
        webhook = self._settings.webhook
        if webhook and plan.now:
            with self._complaints.outliving("The webhook cannot be told of nodes, so new pods may not grow"):
                publish_room(self._client, webhook.namespace, webhook.name, Room.of(offers.as_nodes()))
        due = self._rehearsals.follow((vpa for vpa, leader in followed(index) if vpa is leader), index)
        if (webhook or beside_vpa) and not self._dry_run:
            for owner in self._while_time_lasts(due):
                self._rehearsals.repeat(owner)

    def _situation(self, index: WorkloadIndex, snapshot: Snapshot, offers: Offers, now: float) -> Situation:
        needs_restart = True
        with self._complaints.outliving("The version of Kubernetes is unknown, so memory limits may stay as they are"):
            needs_restart = lowering_limits_needs_restart(self._client)
        return Situation(
            index=index,
            history=self._history,
            offers=offers.to_replacement,
            rehearse=self._rehearsals.of,
            now=now,
            # Whatever stops removals, such as budgets that cannot be read, stops restarts too.
            cluster=Cluster() if snapshot.history.removals_stopped else snapshot.cluster,
            lowering_limits_needs_restart=needs_restart,
        )

    def _apply(self, published: Mapping[str, Vpa], situation: Situation) -> None:
        ours = [pair for pair in followed(situation.index) if pair[0].recommender == self._settings.recommender_name]
        self._applier.updater.forget_old(situation.now)
        requests = []
        for vpa, leader in self._while_time_lasts(_shuffled(ours)):
            if vpa is not leader:
                self._applier.report_overruled(vpa, leader, situation.now)
            elif not self.handover.is_busy_with(vpa):
                requests += self._applier.apply(published.get(vpa.key, vpa), situation)
        self.handover.ask_for(requests)

    def _save(self, orphans: Sequence[tuple[str, str]], now: float) -> None:
        for namespace, name in self._while_time_lasts(orphans):
            with self._complaints.outliving("A checkpoint could not be deleted", name=f"{namespace}/{name}"):
                self._checkpoints.delete(namespace, name)
        for vpa, container in self._while_time_lasts(self._checkpoints.due(self._vpas, now)):
            with self._complaints.outliving("History could not be saved", vpa=vpa.key):
                self._checkpoints.save(vpa, container, now)

    def _while_time_lasts(self, work: Iterable[T]) -> Iterator[T]:
        """Each stage gets a quarter of the interval, so that a backlog of writes never holds up sampling."""
        deadline = time.monotonic() + max(self._settings.interval / 4, 2)
        for item in work:
            if self._should_stop():
                return
            yield item
            if time.monotonic() > deadline:
                return


def _shuffled(work: Sequence[T]) -> list[T]:
    """So that the same ones are not left out each time that a stage ends early."""
    return random.sample(work, len(work))
