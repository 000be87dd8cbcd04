"""All or nothing: a batch gets room for its minimum, or no node is bought for it.

What is bought is recorded as an attempt. If the rest can then not be had, the attempt fails, and its nodes go without
the usual wait.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from trimtab.model.batches import Attempt, Progress, Share
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.expanders import Expander
from trimtab.model.plan import Unschedulable
from trimtab.model.quantity import PODS
from trimtab.model.times import format_time
from trimtab.model.wording import counted
from trimtab.planning.placement.explain import why_unplaced
from trimtab.planning.placement.greedy import Placed, as_planned, in_order, into_free_room
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Batch, Demand
from trimtab.planning.scale_up.vacancies import buy_room, group_at, is_vacant
from trimtab.scheduling.node_filter import selected, tolerated

# Each takes a packing, which pending pods wait for. A longer queue is gone through in turns.
_MOST_TRIED = 50


@dataclass
class Outcome:
    batch: Batch
    progress: Progress
    message: str
    placed: Placed = field(default_factory=dict)
    bought: Sequence[int] = ()
    # Members beyond the minimum that found no room.
    left_out: dict[str, Unschedulable] = field(default_factory=dict)
    tried: bool = True


class Batches:
    """`stopped` is why nothing at all may be bought, and `planned` are the rows that reservations give to pods."""

    def __init__(
        self,
        cluster: PlannedCluster,
        demand: Demand,
        expanders: Sequence[Expander],
        stopped: str | None,
        planned: Placed,
    ) -> None:
        self._cluster, self._demand, self._expanders = cluster, demand, expanders
        self._stopped, self._planned = stopped, planned
        self._before = cluster.state.history.attempts
        self._attempts = dict(self._before)
        self.outcomes: dict[str, Outcome] = {}
        queue = sorted(demand.batches, key=_precedence)
        self._begun = [batch for batch in queue if batch.booked or self._is_open(batch.name)]
        self._queue = self._in_turn([batch for batch in queue if not (batch.booked or self._is_open(batch.name))])

    def serve_begun(self) -> None:
        """Room that has been promised or paid for is given out before any other."""
        for batch in self._begun:
            self.outcomes[batch.name] = self._serve(batch)

    def serve_new(self, *, above: float = -np.inf) -> None:
        for batch in self._queue:
            if batch.name not in self.outcomes and batch.priority > above:
                self.outcomes[batch.name] = self._serve(batch)

    def rows(self) -> set[int]:
        return {row for outcome in self.outcomes.values() for row in outcome.placed.values()}

    def attempts(self) -> dict[str, Attempt]:
        """As they stand after this decision. One whose batch has gone away unmet is rolled back."""
        demand, clock, found = self._demand, self._cluster.state.clock, {}
        wanted = {batch.name for batch in demand.batches}
        for name, attempt in self._attempts.items():
            if name in wanted:
                found[name] = attempt
            elif not attempt.failure:
                if not (attempt.met or name in demand.running):
                    found[name] = self._failed(attempt, "it is no longer wanted")
            elif clock.before(attempt.until + self._cluster.settings.max_node_startup_time):
                found[name] = attempt
        return found

    def _is_open(self, name: str) -> bool:
        return name in self._before and not self._before[name].failure

    def _in_turn(self, queue: list[Batch]) -> list[Batch]:
        state, interval = self._cluster.state, self._cluster.settings.scan_interval
        if len(queue) <= _MOST_TRIED or state.history.timers is None:
            return queue
        scan = int(state.clock.now // interval)
        state.clock.before((scan + 1) * interval)
        first = scan % -(-len(queue) // _MOST_TRIED) * _MOST_TRIED
        return queue[first : first + _MOST_TRIED]

    def _serve(self, batch: Batch) -> Outcome:
        cluster, refusal = self._cluster, self._why_not_to_buy(batch)
        why = None if refusal else _why_hopeless(cluster, batch)
        # Where not all members fit, the packer may have left out too many small ones for a few large ones.
        choices = [batch.pods, in_order(batch.pods)[-batch.needed :]][: 1 + (0 < batch.needed < len(batch.pods))]
        for pods in () if why else choices:
            earlier = set(cluster.purchases())
            with cluster.trial() as trial:
                placed = self._into_room(batch, pods)
                if not refusal:
                    placed |= buy_room(cluster, [pod for pod in pods if pod.key not in placed], self._expanders)
                left = [pod for pod in batch.pods if pod.key not in placed]
                left_out = {pod.key: Unschedulable(refusal) for pod in left} if refusal else why_unplaced(cluster, left)
                if len(placed) >= batch.needed:
                    trial.commit()
                    return self._met(batch, placed, [r for r in cluster.purchases() if r not in earlier], left_out)
                why = why or f"{_room_for(len(placed), batch)}: {next(iter(left_out.values())).message}"
        return self._unmet(batch, why or "")

    def _why_not_to_buy(self, batch: Batch) -> str | None:
        state, attempt = self._cluster.state, self._before.get(batch.name)
        if not batch.buys:
            return "its class buys no nodes"
        if attempt and attempt.failure and state.clock.before(attempt.retry_at):
            return f"it was rolled back, and is tried again from {format_time(attempt.retry_at)} ({attempt.failure})"
        abandoned = (state.history.abandoned_pods.get(pod.key) for pod in batch.pods)
        return self._stopped or next(filter(None, abandoned), None)

    def _into_room(self, batch: Batch, pods: list[Pod]) -> Placed:
        cluster = self._cluster
        placed = as_planned(cluster, ((pod, self._planned[pod.key]) for pod in pods if pod.key in self._planned))
        if attempt := self._before.get(batch.name):
            placed |= _as_bought(cluster, [pod for pod in pods if pod.key not in placed], attempt)
        # Usable nodes come first, or a batch that fits on them would wait for others.
        coming = {*cluster.arriving, *cluster.purchases()}
        with cluster.preferences.relaxed():
            for avoid in (coming, ()) if batch.buys and coming else (coming,):
                rest = in_order(pod for pod in pods if pod.key not in placed)
                placed |= into_free_room(cluster, sorted(rest, key=lambda pod: bool(pod.shape.affinity)), avoid)
        return placed

    def _met(self, batch: Batch, placed: Placed, bought: list[int], left_out: dict[str, Unschedulable]) -> Outcome:
        cluster, old = self._cluster, self._before.get(batch.name)
        coming = {*cluster.arriving, *cluster.purchases()}.intersection(placed.values())
        if bought or (old and old.failure):
            self._attempts[batch.name] = self._begin(batch, placed, coming, old)
        if batch.name in self._attempts:
            self._attempts[batch.name] = replace(self._attempts[batch.name], met=batch.booked or not coming)
        if coming:
            message = f"waiting for {counted(len(coming), 'node')} to start"
            return Outcome(batch, Progress.PROVISIONING, message, placed, bought, left_out)
        return Outcome(batch, Progress.READY, f"there is room for {counted(len(placed), 'pod')}", placed, (), left_out)

    def _begin(self, batch: Batch, placed: Placed, coming: set[int], old: Attempt | None) -> Attempt:
        """Nodes of the last attempt that it still uses are this one's."""
        cluster, nodes = self._cluster, self._cluster.layout.nodes
        sizes: dict[int, Counter[str]] = defaultdict(Counter)
        for pod in batch.pods:
            if pod.key in placed:
                sizes[placed[pod.key]][_size(pod)] += 1
        groups = group_at(cluster, sizes)
        real = [row for row in groups if nodes[row].name in cluster.observed.nodes]
        kept = {row for row in real if row in coming or (old and old.covers(nodes[row], groups[row]))}
        alike = Counter(
            (groups[row], nodes[row].labels.get(ZONE, ""), tuple(sorted(sizes[row].items()))) for row in coming | kept
        )
        shares = [Share(group=g, zone=z, nodes=n, pods=dict(pods)) for (g, z, pods), n in sorted(alike.items())]
        since = min([cluster.state.clock.now, *(nodes[row].created for row in kept)])
        if old and not old.failure:
            # Those that it has no more use for must still go with a rollback.
            dropped = sorted({share.group for share in old.shares} - {share.group for share in shares})
            shares, since = shares + [Share(group=group, nodes=0) for group in dropped], min(since, old.since)
        return Attempt(since=since, shares=tuple(shares), failures=old.failures if old else 0)

    def _unmet(self, batch: Batch, why: str) -> Outcome:
        if batch.booked:
            # Its pods are on their way, so what is left of its room is still kept.
            return Outcome(batch, Progress.WAITING, why, self._into_room(batch, batch.pods))
        if self._is_open(batch.name):
            self._attempts[batch.name] = self._failed(self._before[batch.name], why)
        return Outcome(batch, Progress.WAITING, why)

    def _failed(self, attempt: Attempt, why: str) -> Attempt:
        settings, now = self._cluster.settings, self._cluster.state.clock.now
        rest = settings.provisioning_request_initial_backoff_time * 2 ** min(attempt.failures, 30)
        return replace(
            attempt,
            met=False,
            failures=attempt.failures + 1,
            failure=why[:300],
            until=now + settings.max_node_provision_time,
            retry_at=now + min(rest, settings.provisioning_request_max_backoff_time),
        )


def _precedence(batch: Batch) -> tuple[bool, int, bool, float, str]:
    return not batch.booked, -batch.priority, not batch.started, batch.created, batch.name


def _size(pod: Pod) -> str:
    return ",".join(f"{name}={amount}" for name, amount in sorted(pod.shape.requests.items()))


def _as_bought(cluster: PlannedCluster, pods: list[Pod], attempt: Attempt) -> Placed:
    """A tight packing cannot be found again pod by pod, so each node takes what it was bought for."""
    layout, placed = cluster.layout, Placed()
    waiting: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        waiting[_size(pod)].append(pod)
    groups = group_at(cluster, np.flatnonzero(layout.present & ~layout.closed).tolist() if pods else ())
    vacant = [row for row in groups if is_vacant(cluster, row)]
    for share in attempt.shares:
        own = (row for row in vacant if groups[row] == share.group)
        rows = sorted(own, key=lambda row: (row in cluster.arriving, layout.nodes[row].labels.get(ZONE) != share.zone))
        for row in rows[: share.nodes]:
            vacant.remove(row)
            for size, count in share.pods.items():
                placed |= dict.fromkeys(_fill(cluster, row, waiting[size], count), row)
    return placed


def _fill(cluster: PlannedCluster, row: int, waiting: list[Pod], count: int) -> Iterator[str]:
    """Pods of one size may still differ in where they can run."""
    refused = set()
    for index in reversed(range(len(waiting))):
        if not count:
            return
        if (pod := waiting[index]).shape not in refused and cluster.layout.would_fit(pod)[row]:
            cluster.layout.place(waiting.pop(index), row)
            count -= 1
            yield pod.key
        else:
            refused.add(pod.shape)


def _why_hopeless(cluster: PlannedCluster, batch: Batch) -> str | None:
    """Counts by size alone, which spares a queue of batches that are too large a packing each."""
    layout, headroom, offerings = cluster.layout, cluster.group_headroom(), cluster.open_offerings()
    kinds: dict[object, list[Pod]] = defaultdict(list)
    for pod in batch.pods:
        kinds[pod.shape.requests, pod.shape.node_selector, pod.shape.node_affinity, pod.shape.tolerations].append(pod)
    most, why = 0, ""
    for pods in kinds.values():
        shape = pods[0].shape
        copies = np.min([layout.free(name) // amount for name, amount in {**shape.requests, PODS: 1}.items()], axis=0)
        copies = np.maximum(copies, 0) * (selected(layout.table, shape) & tolerated(layout.table, shape))
        by_group = Counter[str]()
        for offering in offerings:
            by_group[offering.group.name] = max(by_group[offering.group.name], int(copies[offering.row]))
        new = sum(each * headroom[name] for name, each in by_group.items())
        room = int(copies[layout.present & ~layout.closed].sum()) + new
        most += min(room, len(pods))
        if room < len(pods) and not why:
            full = "every group that suits them would pass its maximum size"
            why = full if new else why_unplaced(cluster, pods[:1])[pods[0].key].message
    return f"{_room_for(most, batch)}: {why}" if most < batch.needed else None


def _room_for(count: int, batch: Batch) -> str:
    nominated = len(batch.nominated)
    return f"only {count + nominated:,} of the {counted(batch.needed + nominated, 'pod')} that it needs would have room"
