"""Notices a provider that was told to remove an instance and took another or none, so that it is not told again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trimtab.control.context import LoopContext
from trimtab.control.state.store import Miss, StateStore
from trimtab.model.errors import DeniedError
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.model.times import format_time

_BATCH_SECONDS = 60


@dataclass(frozen=True)
class _Attempt:
    before: NodeGroup
    accepted: bool


class Misses:
    def __init__(self, context: LoopContext, store: StateStore) -> None:
        self._context, self._store = context, store
        # By group and instance, until a listing shows what came of them.
        self._attempts: dict[str, dict[str, _Attempt]] = {}
        self._worked_at: dict[str, float] = {}
        # By group: until when, and why.
        self._denials: dict[str, tuple[float, str]] = {}

    def is_on_trial(self, group: str) -> bool:
        """The first removal of a batch must be seen to work before the others follow."""
        return group in self._attempts and self._context.now() >= self._worked_at.get(group, 0) + _BATCH_SECONDS

    def note_attempt(self, before: NodeGroup, instance: str, *, accepted: bool) -> None:
        self._attempts.setdefault(before.name, {})[instance] = _Attempt(before, accepted)

    def note_denial(self, group: str, error: DeniedError) -> None:
        """The next removal would be denied too, after its node had been drained for nothing."""
        until = self._context.now() + self._context.settings.max_node_group_backoff_duration
        self._denials[group] = until, f"a removal was denied, and the next try is at {format_time(until)}: {error}"

    def reviewed(self, group: NodeGroup) -> NodeGroup:
        """Takes a listing that began after the last write to the group."""
        misses, now, alive = self._store.state.missed_removals, self._context.now(), _alive(group)
        attempts = self._attempts.pop(group.name, {})
        if group.name in misses and not _stands(misses[group.name], group, now):
            del misses[group.name]
        if attempts and alive.isdisjoint(attempts):
            self._worked_at[group.name] = now
        for instance in sorted(attempts.keys() & alive):
            before, accepted = attempts[instance].before, attempts[instance].accepted
            # A call that failed may have taken effect too. If the target has not moved, the cloud took the others.
            took_another = _alive(before) - alive - attempts.keys() and (accepted or group.target < before.target)
            if took_another or accepted:
                rest = now + self._context.settings.max_node_group_backoff_duration
                known = misses.get(group.name, Miss(instances=(), until=rest))
                until = None if took_another else known.until
                misses[group.name] = Miss(instances=(*known.instances, instance), until=until)
        denied_until, why = self._denials.get(group.name, (0, ""))
        return _only_growing(group, why) if now < denied_until else minding_misses(group, misses, now)


def minding_misses(group: NodeGroup, misses: Mapping[str, Miss], now: float) -> NodeGroup:
    miss = misses.get(group.name)
    if miss is None or group.cannot_shrink or not _stands(miss, group, now):
        return group
    if miss.until is None:
        outcome = "took another. Mend the provider, and then finish the removal by hand"
    else:
        outcome = f"did nothing. The next try is at {format_time(miss.until)}"
    return _only_growing(group, f"its provider was told to remove {', '.join(miss.instances)}, and {outcome}")


def _only_growing(group: NodeGroup, why: str) -> NodeGroup:
    return replace(group, cannot_shrink=why, assumptions=(*group.assumptions, f"group {group.name} only grows: {why}"))


def _stands(miss: Miss, group: NodeGroup, now: float) -> bool:
    return not _alive(group).isdisjoint(miss.instances) and (miss.until is None or now < miss.until)


def _alive(group: NodeGroup) -> set[str]:
    return {instance.id for instance in group.instances if instance.state is not InstanceState.DELETING}
