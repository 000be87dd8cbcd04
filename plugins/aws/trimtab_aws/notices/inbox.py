"""Gathers notices from the queue, from polling and from the groups, and says which of them a group acts on itself.

Were trimtab to buy a replacement for those as well, there would be two.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.plugin import Instance, NodeGroup, Notice, NoticeKind, NoticeMessage, ProviderError
from trimtab_aws.api.asg import Asg, AsgInstance
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background
from trimtab_aws.groups.cache import AsgCache
from trimtab_aws.notices.events import Event, read_event, termination
from trimtab_aws.notices.polling import Polling
from trimtab_aws.notices.queue import Delivery
from trimtab_aws.notices.termination_hook import TerminationHook

_PERCENT_REPLACED_AT_ONCE = 10

_Members = Mapping[str, tuple[Asg, AsgInstance]]


class Inbox:
    def __init__(self, api: AwsApi, background: Background, cache: AsgCache, hook: TerminationHook) -> None:
        self._polling = Polling(api, background)
        self._cache, self._hook = cache, hook
        self._clock, self._changed = background.clock, background.changed
        # By instance: when its group was first seen to be terminating it, and the advice that its group acts on.
        self._doomed_at: dict[str, float] = {}
        self._recommended: dict[str, Notice] = {}

    def annotate(self, groups: Sequence[NodeGroup], asgs: Sequence[Asg]) -> list[NodeGroup]:
        """`groups` are those built from `asgs`, in the same order."""
        running = [group.template for group in groups if group.instances]
        spot = self._polling.spot_warnings() if any(each.spot or each.partly_spot for each in running) else {}
        statuses = self._polling.statuses() if running else {}
        doomed = (member.id for asg in asgs for member in _being_terminated(asg))
        self._doomed_at = {each: self._doomed_at.get(each, self._clock()) for each in doomed}
        if recommended := set(self._recommended):
            for gone in recommended.difference(member.id for asg in asgs for member in asg.members):
                del self._recommended[gone]
        noted = {*spot, *statuses, *self._doomed_at, *recommended}

        def annotated(instance: Instance, member: AsgInstance, asg: Asg) -> Instance:
            if member.id not in noted or self._hook.is_released(member.id):
                return instance
            notices = (*spot.get(member.id, ()), *self._by_its_group(asg, member), *statuses.get(member.id, ()))
            impaired = any(notice.kind is NoticeKind.UNHEALTHY for notice in notices)
            return replace(
                instance,
                notices=tuple(_as_handled(notice, asg, member) for notice in notices),
                repaired_by="its Auto Scaling group's health check" if impaired and asg.heals else None,
            )

        def with_notices(group: NodeGroup, asg: Asg) -> NodeGroup:
            if noted.isdisjoint(member.id for member in asg.members):
                return group
            pairs = zip(group.instances, asg.members, strict=True)
            return replace(group, instances=tuple(annotated(instance, member, asg) for instance, member in pairs))

        return [with_notices(group, asg) for group, asg in zip(groups, asgs, strict=True)]

    def read(self, deliveries: Sequence[Delivery]) -> list[NoticeMessage]:
        groups = self._cache.groups() if deliveries else ()
        members = {member.id: (seen.asg, member) for seen in groups for member in seen.asg.members}
        messages, changed = [], set[str]()
        for delivery in deliveries:
            try:
                event = read_event(delivery.body)
            except ValueError as error:
                messages.append(NoticeMessage(id=delivery.id, receipt=delivery.receipt, malformed=str(error)))
                continue
            notices = dict(self._for_trimtab(event, members))
            messages.append(NoticeMessage(id=delivery.id, receipt=delivery.receipt, notices=notices))
            changed.update(members[each][0].name for each in event.notices if event.held and each in members)
        for name in sorted(changed):
            # The next listing shows as much, only later.
            with suppress(ProviderError):
                self._cache.reread(name)
            self._changed()
        return messages

    def _for_trimtab(self, event: Event, members: _Members) -> Iterator[tuple[str, Notice]]:
        for instance_id, notice in event.notices.items():
            if instance_id not in members:
                yield instance_id, notice
                continue
            asg, member = members[instance_id]
            if event.stopped and (member.set_aside or not asg.heals):
                # That is how people keep an instance which they mean to start again.
                continue
            if notice.kind is NoticeKind.RECOMMENDATION and asg.rebalances(member):
                self._recommended[instance_id] = notice
            # Only the group can say whether a hook still holds an instance, and whether its place is refilled.
            elif not (event.held or self._hook.is_released(instance_id)):
                yield instance_id, _as_handled(notice, asg, member)

    def _by_its_group(self, asg: Asg, member: AsgInstance) -> Iterator[Notice]:
        if member.id in self._doomed_at:
            yield termination(self._doomed_at[member.id])
        elif member.id in self._recommended and not member.leaving:
            # AWS launches only if some pool is no riskier, and does not say for which instance.
            at_risk = [each.id for each in asg.in_capacity if each.id in self._recommended]
            if asg.surplus >= len(at_risk):
                detail = "its Auto Scaling group is replacing it, since its spot capacity is at risk"
                yield replace(self._recommended[member.id], kind=NoticeKind.INTERRUPTION, detail=detail)


def _being_terminated(asg: Asg) -> Iterator[AsgInstance]:
    """When many fail a health check, as a load balancer's, most are not next, and may recover before their turn."""
    yield from (member for member in asg.members if member.held)
    unhealthy = [member for member in asg.members if asg.is_replacing_unhealthy(member)]
    if len(unhealthy) <= math.ceil(len(asg.in_capacity) * _PERCENT_REPLACED_AT_ONCE / 100):
        yield from unhealthy


def _as_handled(notice: Notice, asg: Asg, member: AsgInstance) -> Notice:
    """A terminating instance has left the capacity, so whatever takes its place shows in the target."""
    if notice.kind is not NoticeKind.INTERRUPTION:
        return notice
    by_health = asg.is_replacing_unhealthy(member) or (notice.replaced and asg.heals)
    # A spot warning, and not a capacity reservation's, which has no deadline.
    by_rebalancing = notice.reclaim and notice.deadline is not None and asg.rebalances(member)
    return replace(notice, replaced=(by_health or by_rebalancing) and not member.leaving)
