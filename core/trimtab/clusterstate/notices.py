"""Which notices stand for each node: from its instance, from a queue, and from its taints, labels and conditions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from trimtab.clusterstate.membership import Member
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Node
from trimtab.model.frozen import EMPTY
from trimtab.model.groups import Group, Instance, InstanceState
from trimtab.model.notices import NodeSignal, Notice, NoticeKind, merged
from trimtab.model.policy import Reason
from trimtab.model.settings import Settings

Standing = Mapping[NoticeKind, Notice]

# A node that is ready this long after its deadline has shown the deadline to be wrong.
_LAPSE_SECONDS = 300


class NoticeReader:
    """`before` tells whether a moment is still to come. `queued` and `seen` are History's and Timers'."""

    def __init__(
        self,
        settings: Settings,
        now: float,
        before: Callable[[float], bool],
        queued: Mapping[str, tuple[Notice, ...]],
        seen: Mapping[str, Mapping[str, float]],
    ) -> None:
        self._settings, self._now, self._before, self._queued, self._earlier = settings, now, before, queued, seen
        self._signals: dict[str, Mapping[str, list[NodeSignal]]] = {}
        # Like `seen`, for the nodes that have been read.
        self.seen: dict[str, dict[str, float]] = {}

    def of_nodes(self, members: Mapping[str, Member], nodes: Mapping[str, Node]) -> dict[str, Standing]:
        """For those that have any."""
        return {name: found for name, member in members.items() if (found := self._of_node(nodes[name], member))}

    def of_instance(self, instance: Instance) -> Standing:
        """For one that has no node."""
        return self._heeded([*instance.notices, *self._queued.get(instance.id, ())])

    def has_lapsed(self, notice: Notice, node: Node) -> bool:
        """A machine that was stopped may start again, and some clouds give a new one the name of the one they took."""
        started = max(node.created, node.ready_changed if node.ready else 0)
        if notice.deadline is None or notice.kind is NoticeKind.UNHEALTHY:
            return notice.kind in (NoticeKind.INTERRUPTION, NoticeKind.UNHEALTHY) and notice.at < started
        return notice.deadline < started or (node.ready and not self._before(notice.deadline + _LAPSE_SECONDS))

    def _of_node(self, node: Node, member: Member) -> Standing:
        group, instance = member
        if group.name not in self._signals:
            self._signals[group.name] = _by_key(self._signals_of(group))
        signals, queued = self._signals[group.name], self._queued.get(instance.id, ())
        is_plain = not (node.taints or node.conditions or marks.NOTICES in node.annotations)
        if is_plain and not (queued or instance.notices) and signals.keys().isdisjoint(node.labels):
            return {}
        standing = [each for each in (*marks.notices_in(node.marks), *queued) if not self.has_lapsed(each, node)]
        # A node that flaps does not disprove a cloud that named no time, and still says the same.
        standing += (each for each in instance.notices if each.deadline is None or not self._is_outlived(each, node))
        standing += (each for each in self._signalled(node, member, signals) if not self._is_outlived(each, node))
        return self._heeded(standing)

    def _is_outlived(self, notice: Notice, node: Node) -> bool:
        return notice.kind is NoticeKind.INTERRUPTION and self.has_lapsed(notice, node)

    def _heeded(self, notices: list[Notice]) -> Standing:
        if not self._settings.handle_interruptions:
            notices = [notice for notice in notices if notice.kind is NoticeKind.UNHEALTHY]
        return merged(notices) if notices else {}

    def _signalled(self, node: Node, member: Member, signals: Mapping[str, list[NodeSignal]]) -> Iterator[Notice]:
        for signal, detail, at in self._shown(node, signals):
            if not (signal.spot_only and _has_another_cause(node, member)):
                deadline = None if signal.seconds is None else at + signal.seconds
                replaced = signal.kind is NoticeKind.INTERRUPTION and signal.reclaim and member.instance.rebalanced
                yield Notice(
                    kind=signal.kind, detail=detail, at=at, deadline=deadline, replaced=replaced, reclaim=signal.reclaim
                )

    def _shown(self, node: Node, signals: Mapping[str, list[NodeSignal]]) -> Iterator[tuple[NodeSignal, str, float]]:
        """Each with its words, and when it appeared."""
        for taint in node.taints:
            for signal in (each for each in signals.get(taint.key, ()) if each.taint):
                yield signal, f"it has the taint {taint.key}", self._first_seen(node, taint.key)
        for key in sorted(signals.keys() & node.labels.keys()):
            for signal in (each for each in signals[key] if each.label):
                yield signal, f"it has the label {key}", self._first_seen(node, key)
        for condition in node.conditions:
            for signal in signals.get(condition.type, ()):
                if signal.condition and signal.status == condition.status and signal.message in condition.message:
                    words = f"its condition {condition.type} is {condition.status}"
                    since = condition.since or self._first_seen(node, condition.type)
                    yield signal, f"{words}: {signal.message}" if signal.message else words, since

    def _signals_of(self, group: Group) -> Iterator[NodeSignal]:
        yield from self._settings.interruption_taint
        policy = self._settings.policy_for(group.listed.ruled_by)
        repair = policy.repair if policy else None
        configured = {(each.condition, each.status) for each in repair.conditions} if repair else set()
        for signal in (each for each in group.signals if group.listed.template.spot or not each.spot_only):
            if signal.kind is not NoticeKind.UNHEALTHY or (signal.condition, signal.status) not in configured:
                yield signal
        if repair:
            yield from repair.conditions
            own = group.options.unready_time
            seconds = repair.unready_after if own is None or repair.unready_after == float("inf") else own
            for status in ("False", "Unknown"):
                yield NodeSignal(kind=NoticeKind.UNHEALTHY, condition="Ready", status=status, seconds=seconds)

    def _first_seen(self, node: Node, key: str) -> float:
        recorded = marks.first_seen_in(node.marks)
        at = min(self._earlier.get(node.name, EMPTY).get(key, self._now), recorded.get(key, self._now))
        self.seen.setdefault(node.name, {})[key] = at
        return at


def _by_key(signals: Iterable[NodeSignal]) -> Mapping[str, list[NodeSignal]]:
    """What is tolerated for ever is no signal."""
    found = defaultdict(list)
    for signal in signals:
        if signal.seconds != float("inf"):
            found[signal.taint or signal.label or signal.condition].append(signal)
    return found


def _has_another_cause(node: Node, member: Member) -> bool:
    """Whether someone means the machine to stop: its group, trimtab, or whoever cordoned it, as for a reboot."""
    if member.instance.state is InstanceState.DELETING or member.group.listed.rollout:
        return True
    removal = marks.record_in(node.marks, marks.REMOVAL)
    is_ours = removal is not None and removal.drained and removal.reason != Reason.INTERRUPTED
    return is_ours or marks.staying(marks.released(node.marks)).cordoned
