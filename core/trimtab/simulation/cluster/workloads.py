"""The controllers that keep a number of replicas running."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random

from msgspec.structs import replace

from trimtab.model.cluster.objects import Controller, Deployment
from trimtab.model.cluster.pods import Owner, Pod, PodRules, PodShape
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore

REACTION_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class SimulatedWorkload:
    """Identical pods, and how many of them there are at first."""

    name: str
    shape: PodShape
    replicas: int = 1
    # A StatefulSet's pods come back under their own names and with their claims. Other kinds act as a ReplicaSet.
    kind: str = "ReplicaSet"
    # The strategy of a ReplicaSet's Deployment, or None if it has none. Its name and replicas are the workload's.
    deployment: Deployment | None = Deployment(name="")  # noqa: RUF009 (it is frozen)
    rules: PodRules = field(default_factory=PodRules)
    claims: tuple[str, ...] = ()
    startup_seconds: float = 2
    # How long a pod takes to stop, if its grace period allows.
    shutdown_seconds: float = 2

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.shape.namespace}/{self.name}"


@dataclass
class _WorkloadState:
    workload: SimulatedWorkload
    replicas: int
    pods: dict[str, Pod] = field(default_factory=dict)
    claims_by_name: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Workloads:
    def __init__(self, clock: VirtualClock, store: ObjectStore, random: Random) -> None:
        self._clock = clock
        self._store = store
        self._random = random
        self._states: dict[str, _WorkloadState] = {}
        self._unsettled: dict[str, _WorkloadState] = {}
        self._serials = count(1)
        self._reconcile_soon = clock.batched(REACTION_SECONDS, self._reconcile)
        # Sees each pod before it is stored, as a mutating webhook does.
        self.admit: Callable[[Pod], Pod] = lambda pod: pod
        store.watch(Pod, self._pod_changed)

    def __iter__(self) -> Iterator[SimulatedWorkload]:
        return (state.workload for state in self._states.values())

    def add(self, workload: SimulatedWorkload) -> SimulatedWorkload:
        """Pods that are stored next, with it as their owner, are adopted."""
        self._states[workload.key] = _WorkloadState(workload, workload.replicas)
        self._publish(self._states[workload.key])
        return workload

    def scale(self, workload: SimulatedWorkload, replicas: int) -> None:
        self._states[workload.key].replicas = replicas
        self._publish(self._states[workload.key])

    def replicas(self, workload: SimulatedWorkload) -> int:
        return self._states[workload.key].replicas

    def pods(self, workload: SimulatedWorkload) -> list[Pod]:
        """Those that count towards its replicas."""
        pods = self._states[workload.key].pods.values()
        return [pod for pod in pods if pod.deleted is None and not pod.rules.surging]

    def owner_of(self, pod: Pod) -> SimulatedWorkload | None:
        state = self._state_of(pod)
        return state.workload if state else None

    def _state_of(self, pod: Pod) -> _WorkloadState | None:
        owner = pod.rules.owner
        return self._states.get(f"{owner.kind}/{pod.namespace}/{owner.name}") if owner else None

    def _publish(self, state: _WorkloadState) -> None:
        kind, name, shape = state.workload.kind, state.workload.name, state.workload.shape
        controller = Controller(
            kind=kind, namespace=shape.namespace, name=name, replicas=state.replicas, template=shape
        )
        if kind == "ReplicaSet" and (strategy := state.workload.deployment):
            deployment = replace(strategy, namespace=shape.namespace, name=name, replicas=state.replicas)
            controller = replace(controller, deployment=deployment)
        self._store.put(controller)
        self._unsettle(state)

    def _unsettle(self, state: _WorkloadState) -> None:
        self._unsettled[state.workload.key] = state
        self._reconcile_soon()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if not pod or not (state := self._state_of(pod)):
            return
        if new:
            state.pods[pod.name] = pod
        else:
            state.pods.pop(pod.name, None)
        if state.workload.kind == "StatefulSet":
            state.claims_by_name[pod.name] = tuple(c for c in pod.claims if c not in pod.ephemeral_claims)
        if not (old and new) or new.deleted is not None or old.rules.surging != new.rules.surging:
            self._unsettle(state)

    def _reconcile(self) -> None:
        states, self._unsettled = self._unsettled, {}
        for state in states.values():
            active = self.pods(state.workload)
            stateful = state.workload.kind == "StatefulSet"
            for _ in range(state.replicas - len(state.pods if stateful else active)):
                self._create(state, self._free_ordinal(state) if stateful else None)
            if (surplus := len(active) - state.replicas) > 0:
                for pod in (_last_first(active) if stateful else self._least_missed_first(active))[:surplus]:
                    self._store.delete_pod(pod, pod.rules.grace_seconds)

    def _free_ordinal(self, state: _WorkloadState) -> int:
        return next(ordinal for ordinal in count() if f"{state.workload.name}-{ordinal}" not in state.pods)

    def _create(self, state: _WorkloadState, ordinal: int | None) -> None:
        workload, serial = state.workload, next(self._serials)
        name = f"{workload.name}-{f'{serial:06}' if ordinal is None else ordinal}"
        pod = Pod(
            name=name,
            uid=f"pod-{serial}",
            shape=workload.shape,
            rules=replace(workload.rules, owner=Owner(workload.kind, workload.name), surging=False),
            claims=state.claims_by_name.get(name, workload.claims),
            created=self._clock.now(),
        )
        self._store.put(self.admit(pod))

    def _least_missed_first(self, pods: list[Pod]) -> list[Pod]:
        """The ReplicaSet controller's order. It compares ages by their logarithms, and breaks ties by chance."""
        beside, now = Counter(pod.node for pod in pods), self._clock.now()
        return sorted(
            pods,
            key=lambda pod: (
                pod.node is not None,
                pod.running,
                pod.ready,
                pod.rules.deletion_cost,
                -beside[pod.node],
                int(math.log2(max(now - (pod.started or pod.created), 1))),
                self._random.random(),
            ),
        )


def _last_first(pods: list[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (len(pod.name), pod.name), reverse=True)
