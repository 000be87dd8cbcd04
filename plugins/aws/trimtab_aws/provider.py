"""Auto Scaling groups as a trimtab provider. Every write starts from a fresh read of its group."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait

import structlog

from trimtab.plugin import GoneError, NodeGroup, NoticeMessage, ProviderError, ThrottledError
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg, AsgInstance
from trimtab_aws.api.client import AwsApi, AwsTimeoutError
from trimtab_aws.api.lookups import Background
from trimtab_aws.discovery import Discovery
from trimtab_aws.groups import restrictions
from trimtab_aws.groups.cache import AsgCache
from trimtab_aws.groups.maker import AsgMaker
from trimtab_aws.groups.node_groups import NodeGroups
from trimtab_aws.notices.inbox import Inbox
from trimtab_aws.notices.queue import Queue
from trimtab_aws.notices.termination_hook import TerminationHook

log = structlog.get_logger()

# How long a listing waits for the look-ups that it started. The first waits longer, as `trimtab plan` lists once.
_FIRST_PATIENCE_SECONDS = 15.0
_PATIENCE_SECONDS = 1.0


class AwsProvider(AsgMaker):
    def __init__(
        self,
        api: AwsApi,
        discovery: Discovery,
        *,
        static_types: bool = False,
        handle_interruptions: bool = True,
        queue: str = "",
        changed: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._named = discovery.named
        self._clock = clock
        self._background = Background(clock=clock, changed=changed)
        node_groups = NodeGroups(api, self._background, discovery, static_types=static_types)
        super().__init__(api, AsgCache(api, discovery, clock), node_groups, clock)
        self._handle_interruptions = handle_interruptions
        self._queue = Queue(api, queue) if queue else None
        self._hook = TerminationHook(api, clock)
        self._inbox = Inbox(api, self._background, self._cache, self._hook)
        self._patience = _FIRST_PATIENCE_SECONDS
        self._listing = threading.Lock()
        if queue and not handle_interruptions:
            log.warning("--aws-interruption-queue is not read, since --handle-interruptions is false")
        if not discovery.named and not discovery.tags:
            log.warning("No group will be managed; add --nodes or --node-group-auto-discovery")

    def groups(self) -> Sequence[NodeGroup]:
        with self._listing:
            # First, so that a poll for spot warnings runs beside a long listing.
            for lookups in self._background.kinds:
                lookups.renew()
            self._cache.refresh()
            deadline = time.monotonic() + self._patience
            self._patience = _PATIENCE_SECONDS
            # One answer can raise the next question: a template names an image, which decides the types.
            while True:
                seen = self._cache.groups()
                groups = self._node_groups.build(seen)
                if self._handle_interruptions:
                    groups = self._inbox.annotate(groups, [each.asg for each in seen])
                started, self._background.started = self._background.started, []
                if not started or time.monotonic() >= deadline:
                    return groups + self._missing(groups)
                wait(started, timeout=deadline - time.monotonic())

    def grow(self, group: NodeGroup, by: int) -> None:
        try:
            self._grow_to(group.name, group.target + by)
        except AwsTimeoutError as lost:
            # It may have grown all the same, and reporting a failure would get the nodes bought again elsewhere.
            try:
                self._grow_to(group.name, group.target + by)
            except ProviderError as error:
                # Not `error`, whose type may promise that nothing has changed.
                raise lost from error

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        try:
            _, asg = self._cache.reread(group.name)
        except GoneError:
            # Its instances went with it.
            return
        # The call names no group, so an instance that has moved to another would be terminated there.
        member = next((member for member in asg.members if member.id == instance_id), None)
        if not member:
            return
        if not member.leaving:
            reason = restrictions.why_not_shrink(asg) or restrictions.why_not_remove(member, asg)
            _refuse(f"{instance_id} cannot be removed from {asg.name}", reason)
            self._terminate(asg, member)
        if self._handle_interruptions:
            self._hook.release(member.id)
            self._hook.complete(asg)

    def give_up(self, group: NodeGroup, count: int) -> None:
        shown, asg = self._cache.reread(group.name)
        # Counted from the listed target, so that a repeat lowers nothing more.
        target = max(group.target - count, asg.target - count, asg.nodes)
        desired = max(asg.desired_for(target), asg.minimum)
        if target >= asg.target or desired >= asg.desired:
            return
        if reason := restrictions.why_not_lower_target(asg):
            self._cache.no_longer_wanting(asg.name, asg.target - target)
            raise ProviderError(f"{asg.name} keeps its unfilled capacity for now: {reason}")
        if shown.desired != asg.desired:
            raise _unsettled(asg)
        self._set_desired(asg, desired)

    def receive(self) -> Sequence[NoticeMessage]:
        # Here, since only a leader may write, and no listing knows whether it is one.
        self._hook.complete_all(lambda: [each.asg for each in self._cache.groups()])
        return self._inbox.read(self._queue.receive()) if self._queue else ()

    def acknowledge(self, messages: Sequence[NoticeMessage]) -> None:
        if self._queue:
            self._queue.delete(messages)

    def _grow_to(self, name: str, target: int) -> None:
        shown, asg = self._cache.reread(name)
        if asg.target >= target:
            return
        _refuse(f"{name} cannot grow", restrictions.why_not_grow(asg))
        desired = asg.desired_for(target)
        with self._cache.writes(name) as writes:
            # A higher figure may be stale, or may be someone else's. Writing over it could terminate a busy node.
            if max([shown.desired, *writes.maybe_desired]) > desired:
                raise _unsettled(asg)
        self._cache.asking_for_capacity(name)
        self._set_desired(asg, desired)

    def _set_desired(self, asg: Asg, desired: int) -> None:
        request = {"AutoScalingGroupName": asg.name, "DesiredCapacity": desired, "HonorCooldown": False}
        try:
            self._api.write("autoscaling:SetDesiredCapacity", **request)
        except AwsTimeoutError:
            with self._cache.writes(asg.name) as writes:
                writes.maybe_desired[desired] = self._clock()
            raise
        with self._cache.writes(asg.name) as writes:
            writes.resized(asg.desired, desired, self._clock())

    def _terminate(self, asg: Asg, member: AsgInstance) -> None:
        with self._cache.writes(asg.name) as writes:
            if member.id in writes.maybe_terminated:
                raise _unsettled(asg)
        # Lowering the capacity for an instance that is already beyond it would leave AWS another one to choose.
        # So would leaving its zone short. With the capacity kept, AWS launches there and terminates nothing.
        decrement = member.weight > asg.surplus and not asg.tilts_without(member)
        request = {"InstanceId": member.id, "ShouldDecrementDesiredCapacity": decrement}
        desired = asg.desired - member.weight if decrement else asg.desired
        try:
            self._api.write("autoscaling:TerminateInstanceInAutoScalingGroup", **request)
        except AwsTimeoutError:
            with self._cache.writes(asg.name) as writes:
                writes.maybe_terminated[member.id] = self._clock()
            raise
        except GoneError:
            desired = asg.desired
        with self._cache.writes(asg.name) as writes:
            writes.terminated[member.id] = self._clock()
            writes.resized(asg.desired, desired, self._clock())

    def _missing(self, found: Sequence[NodeGroup]) -> list[NodeGroup]:
        reason = f"--nodes names it, but no such Auto Scaling group was found in {self._api.region}"
        return [
            NodeGroup(name=name, provider=keys.PROVIDER, min_size=0, max_size=0, target=0, unknown=reason)
            for name in sorted(self._named.keys() - {group.name for group in found})
        ]


def _refuse(what: str, reason: str | None) -> None:
    if reason:
        raise ProviderError(f"{what}: {reason}")


def _unsettled(asg: Asg) -> ThrottledError:
    return ThrottledError(f"AWS does not yet show the outcome of the last change to {asg.name}")
