"""What a run cost, in money, waiting and disruption."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.control.loop_events import Evicted, LoopEvent, RemovalEnded, Trouble
from trimtab.control.ports import Observer
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot
from trimtab.simulation.cloud.machines import SimulatedMachine
from trimtab.simulation.world import World


@dataclass(frozen=True, kw_only=True)
class CostSample:
    seconds: float
    hourly_cost: float
    nodes: int
    pods: int
    # Since the sample before: the most pods that waited at once, and the evictions.
    waiting: int
    evictions: int


@dataclass(frozen=True, kw_only=True)
class GroupBill:
    added: int
    removed: int
    node_hours: float
    paid: float


@dataclass(frozen=True, kw_only=True)
class Outcome:
    seconds: float
    samples: tuple[CostSample, ...]
    groups: Mapping[str, GroupBill]
    removals_by_reason: Mapping[str, int]
    # For each pod, in order, the seconds that it spent with no node.
    waits: tuple[float, ...]
    # Pods that have none at the end, with the last plan's reason.
    unplaced: Mapping[str, str]
    # Faults that the loop outlived.
    troubles: tuple[str, ...]

    @property
    def paid(self) -> float:
        return sum(bill.paid for bill in self.groups.values())

    @property
    def added(self) -> int:
        return sum(bill.added for bill in self.groups.values())

    @property
    def removed(self) -> int:
        return sum(bill.removed for bill in self.groups.values())

    @property
    def evictions(self) -> int:
        return sum(sample.evictions for sample in self.samples)

    @property
    def mean_wait(self) -> float:
        return sum(self.waits) / max(len(self.waits), 1)

    def wait_percentile(self, percent: float) -> float:
        return self.waits[math.ceil(len(self.waits) * percent / 100) - 1] if self.waits else 0.0


class Tally(Observer):
    """Money and waiting are read from the world; evictions and reasons from the controller, as its observer."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._start = world.clock.now()
        self._waiting_since = {key: self._start for key, pod in world.store.view().unbound.items() if not pod.gated}
        self._waits: list[float] = []
        # Those that the scheduler has tried and found no node for.
        self._turned_away = {key for key, pod in world.store.view().unbound.items() if pod.unschedulable}
        self._most_waiting, self._evictions = len(self._turned_away), 0
        self._samples: list[CostSample] = []
        self._reasons: Counter[str] = Counter()
        self._troubles: dict[str, None] = {}
        self._plan: Plan | None = None
        world.store.watch(Pod, self._pod_changed)

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._plan = plan

    def on_event(self, event: LoopEvent) -> None:
        match event:
            case Evicted(pod=pod, error=None) if not pod.rules.daemon:
                self._evictions += 1
            case RemovalEnded(removal=removal, error=None):
                self._reasons[removal.reason] += 1
            case Trouble(message=message):
                self._troubles[message] = None

    def sample(self) -> None:
        machines = list(self._world.machines)
        self._samples.append(
            CostSample(
                seconds=self._world.clock.now() - self._start,
                hourly_cost=sum(machine.hourly_price for machine in machines),
                nodes=len(machines),
                pods=sum(map(self._world.workloads.replicas, self._world.workloads)),
                waiting=self._most_waiting,
                evictions=self._evictions,
            )
        )
        self._most_waiting, self._evictions = len(self._turned_away), 0

    def outcome(self) -> Outcome:
        now = self._world.clock.now()
        by_group: dict[str, list[SimulatedMachine]] = {}
        for machine in self._world.machines.ever:
            by_group.setdefault(machine.group, []).append(machine)
        reasons = {key: why.message for key, why in self._plan.unschedulable.items()} if self._plan else {}
        return Outcome(
            seconds=now - self._start,
            samples=tuple(self._samples),
            groups={name: _bill(by_group[name], now) for name in sorted(by_group)},
            removals_by_reason=dict(self._reasons),
            waits=tuple(sorted([*self._waits, *(now - since for since in self._waiting_since.values())])),
            unplaced={key: reasons.get(key, "still waits for a node") for key in sorted(self._waiting_since)},
            troubles=tuple(self._troubles),
        )

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        now = self._world.clock.now()
        if new and new.node is None and not new.gated:
            self._waiting_since.setdefault(new.key, now)
            if new.unschedulable:
                self._turned_away.add(new.key)
                self._most_waiting = max(self._most_waiting, len(self._turned_away))
        elif old and old.key in self._waiting_since:
            self._waits.append(now - self._waiting_since.pop(old.key))
            self._turned_away.discard(old.key)


def _bill(machines: list[SimulatedMachine], now: float) -> GroupBill:
    hours = [((now if machine.stopped is None else machine.stopped) - machine.started) / 3600 for machine in machines]
    return GroupBill(
        added=sum(not machine.inherited for machine in machines),
        removed=sum(machine.stopped is not None for machine in machines),
        node_hours=sum(hours),
        paid=sum(machine.hourly_price * lived for machine, lived in zip(machines, hours, strict=True)),
    )
