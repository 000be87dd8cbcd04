"""Notices a provider that was told to remove an instance and took another, or none, so that it is not told again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trimtab.control.ledger import Ledger, Miss
from trimtab.control.site import Site
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.model.times import format_time


@dataclass(frozen=True)
class _Attempt:
    before: NodeGroup
    accepted: bool


class Misses:
    def __init__(self, site: Site, ledger: Ledger) -> None:
        self._site, self._ledger = site, ledger
        # By group and instance, until a listing shows what came of them.
        self._attempts: dict[str, dict[str, _Attempt]] = {}

    def note_attempt(self, before: NodeGroup, instance: str, *, accepted: bool) -> None:
        self._attempts.setdefault(before.name, {})[instance] = _Attempt(before, accepted)

    def reviewed(self, group: NodeGroup) -> NodeGroup:
        """Takes a listing that began after the last write to the group."""
        misses, now, alive = self._ledger.state.missed_removals, self._site.now(), _alive(group)
        attempts = self._attempts.pop(group.name, {})
        for instance in sorted(attempts.keys() & alive):
            before, accepted = attempts[instance].before, attempts[instance].accepted
            others_went = bool(_alive(before) - alive - attempts.keys())
            # A call that failed may have taken effect too. If the target has not moved, the cloud took the others.
            if others_went and (accepted or group.target < before.target):
                misses[group.name] = Miss(instance=instance)
            elif accepted:
                rest = self._site.settings.max_node_group_backoff_duration
                misses.setdefault(group.name, Miss(instance=instance, until=now + rest))
        if group.name in misses and not _stands(misses[group.name], group, now):
            del misses[group.name]
        return minding_misses(group, misses, now)


def minding_misses(group: NodeGroup, misses: Mapping[str, Miss], now: float) -> NodeGroup:
    miss = misses.get(group.name)
    if miss is None or group.cannot_shrink or not _stands(miss, group, now):
        return group
    if miss.until is None:
        outcome = "took another. Mend the provider, and then remove that instance by hand"
    else:
        outcome = f"did nothing. The next try is at {format_time(miss.until)}"
    why = f"its provider was told to remove {miss.instance}, and {outcome}"
    return replace(group, cannot_shrink=why, assumptions=(*group.assumptions, f"group {group.name} only grows: {why}"))


def _stands(miss: Miss, group: NodeGroup, now: float) -> bool:
    return miss.instance in _alive(group) and (miss.until is None or now < miss.until)


def _alive(group: NodeGroup) -> set[str]:
    return {instance.id for instance in group.instances if instance.state is not InstanceState.DELETING}
