"""Grows and shrinks Cluster API's groups.

Cluster API has no call that removes one Machine. One marks the Machine and lowers the replicas, and its controller
deletes marked Machines first: two writes, to two objects, with no transaction. So the replicas are lowered only from
one state, read afresh: the controller has nothing left to do, and the Machine is the only one marked. The write is
conditional on that read, and is recorded on the Machine beforehand, so that it is never made twice. Every other state
either already removes the Machine, or is refused.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from trimtab.plugin import GoneError, NodeGroup, ProviderError, ThrottledError
from trimtab_clusterapi.api import marks
from trimtab_clusterapi.api.client import Management, UnansweredError
from trimtab_clusterapi.api.decrement import Decrement
from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.schema import POOL, Machine
from trimtab_clusterapi.groups.cache import NodeGroupCache
from trimtab_clusterapi.groups.maker import DeploymentMaker
from trimtab_clusterapi.templates.annotations import GroupAnnotations

# How long a call waits for a controller or a watch, before it asks to be tried again.
PATIENCE_SECONDS = 5.0
# For a controller that does not confirm a mark. A pool's is the infrastructure provider's, with a cache of its own.
HEAD_START_SECONDS = 0.5


class ClusterApi(DeploymentMaker):
    def __init__(self, management: Management, cache: NodeGroupCache) -> None:
        super().__init__(management, cache)
        # Groups whose replicas we may or may not have changed. A watch that lags cannot tell us which.
        self._in_doubt: set[str] = set()

    def groups(self) -> list[NodeGroup]:
        for name in self._in_doubt.copy():
            with suppress(ProviderError):
                with suppress(GoneError):
                    self._cache.remember(name, self._management.read_head(name).head)
                self._in_doubt.discard(name)
        being_made = self._being_made.copy()
        return [
            replace(group, unknown="a write of its replicas got no answer") if group.name in self._in_doubt else group
            for group in self._cache.groups()
            if group.name not in being_made and group.name not in self._being_made
        ]

    def grow(self, group: NodeGroup, by: int) -> None:
        wanted = group.target + by
        # Raising the replicas before a removal is acted on would keep the drained Machine and launch nothing.
        watched = self._await(group.name, lambda f: len(f.staying) == len(f.live), "an earlier removal")
        family = self._management.read_head(group.name)
        self._cache.remember(family.name, family.head)
        if family.replicas >= wanted:
            return
        _refuse(family, "grow", family.paused)
        if family.replicas < group.target:
            raise ThrottledError(f"{family.name} was lowered to {family.replicas} since it was listed", code="Conflict")
        if wanted > _bounds(family)[1]:
            raise ProviderError(f"cannot grow {family.name}: {wanted} is above its maximum of {_bounds(family)[1]}")
        self._set_replicas(family, wanted)
        if marks.abandoned(watched):
            self._tidy(group.name)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        _, namespace, _ = group.name.split("/")
        name = instance_id.removeprefix(f"{namespace}/")
        self._cache.wait_until(group.name, lambda f: f.settled or name not in f.staying, PATIENCE_SECONDS)
        family = self._management.read(group.name)
        if family.passed_over:
            self._tidy(group.name)
        if not (machine := self._to_remove(family, name)):
            return
        recorded = Decrement.of(family.head)
        try:
            self._mark_alone(family, machine)
            family = self._management.read(group.name)
            if self._to_remove(family, name):
                if [marked.name for marked in family.marked] != [name]:
                    raise ThrottledError(f"somebody else changed the marks in {family.name}", code="Conflict")
                if Decrement.of(family.head) != recorded:
                    raise ThrottledError(f"somebody else changed {family.name} at the same time", code="Conflict")
                self._set_replicas(family, family.replicas - 1)
        except UnansweredError:
            # The replicas may yet be lowered, and then only the mark keeps a busy Machine from going.
            raise
        except ProviderError:
            self._tidy(group.name)
            raise

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._tidy(group.name)
        family = self._management.read(group.name)
        # Counted from the listing too, so that a repeat gives up no more.
        wanted = max(max(group.target, family.replicas) - count, family.replicas + family.surplus, _bounds(family)[0])
        if wanted < family.replicas:
            _refuse(family, "lower", family.paused or family.rollout or _endangered(family))
            self._set_replicas(family, wanted)

    def _to_remove(self, family: Family, name: str) -> Machine | None:
        """The Machine, if lowering the replicas is both needed and safe. None if it is gone or going."""
        self._cache.remember(family.name, family.head)
        if name not in family.staying and name not in family.without_machines:
            return None
        if name in family.passed_over:
            _refuse(family, "shrink", family.kept(name))
        _refuse(family, "shrink", family.paused or family.rollout or marks.rival(family, name) or family.ignores_marks)
        if not family.settled:
            raise ThrottledError(f"Cluster API has yet to act on the last change to {family.name}")
        if family.replicas <= _bounds(family)[0]:
            _refuse(family, "shrink", f"it is at its minimum of {_bounds(family)[0]}")
        return next(machine for machine in family.live if machine.name == name)

    def _mark_alone(self, family: Family, machine: Machine) -> None:
        """Leave this Machine the only one marked, and wait until the controller has seen that."""
        generation = self._management.mark(family, machine)
        if others := [other for other in marks.abandoned(family) if other.name != machine.name]:
            for other in others:
                self._management.unmark(family, other)
            # A cache takes changes in order, so the receipt for the last write covers the others.
            generation = self._management.mark(family, machine)

        def is_shown(now: Family) -> bool:
            return machine.name not in now.staying or [marked.name for marked in now.marked] == [machine.name]

        def is_confirmed(now: Family) -> bool:
            seen = (each.status.seen_generation or 0 for each in now.live if each.name == machine.name)
            return machine.name not in now.staying or next(seen) >= (generation or 0)

        self._await(family.name, is_shown, f"the mark on {machine.name}")
        watched = self._cache.wait_until(family.name, is_confirmed, PATIENCE_SECONDS)
        # A Machine that failed to launch may never be reconciled, but even unmarked it goes before a healthy node.
        if not is_confirmed(watched) and (machine.status.node_ref.name or _endangered(watched)):
            raise ThrottledError(f"Cluster API has yet to confirm the mark on {machine.name}; are its controllers up?")
        if generation is None or family.kind == POOL:
            time.sleep(HEAD_START_SECONDS)

    def _tidy(self, group_name: str) -> None:
        """Lift the marks that a crash or a refusal left. One that stays is lifted before the next removal."""
        with suppress(ProviderError):
            family = self._management.read(group_name)
            for machine in marks.abandoned(family):
                self._management.unmark(family, machine)

    def _set_replicas(self, family: Family, replicas: int) -> None:
        try:
            self._cache.remember(family.name, self._management.set_replicas(family, replicas))
        except UnansweredError:
            self._in_doubt.add(family.name)
            raise

    def _await(self, group_name: str, holds: Callable[[Family], bool], what: str) -> Family:
        watched = self._cache.wait_until(group_name, holds, PATIENCE_SECONDS)
        if not holds(watched):
            raise ThrottledError(f"{what} in {group_name} has yet to take effect")
        return watched


def _refuse(family: Family, action: str, reason: str | None) -> None:
    if reason:
        raise ProviderError(f"cannot {action} {family.name}: {reason}")


def _bounds(family: Family) -> tuple[int, int]:
    try:
        low, high = GroupAnnotations(family.head.metadata.annotations, family.keys).bounds()
    except ValueError as error:
        raise ProviderError(f"{family.name}: {error}") from error
    if high == 0:
        raise GoneError(f"{family.name} is no longer annotated for autoscaling")
    return low, high


def _endangered(family: Family) -> str | None:
    """Why a node could be lost if a missing Machine appeared just as the replicas were lowered.

    The controller would then delete one Machine. It prefers one without a node, such as the newcomer, to a healthy one.
    """
    if family.kind == POOL and (family.live or family.without_machines):
        return "its cloud might terminate an instance of its own choosing"
    for machine in family.live:
        status = machine.status
        ailing = any(status.reports(condition, False) for condition in ("NodeHealthy", "HealthCheckSucceeded"))
        preferred = (
            machine in family.marked or ailing or status.failure.failure_message or status.reports("Updating", True)
        )
        if preferred and status.node_ref.name:
            return f"Cluster API might delete Machine {machine.name}, which has a node"
    return None
