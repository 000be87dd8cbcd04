"""The managed groups as last read: all of them now and then, and those that are changing often."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from trimtab.plugin import GoneError, ProviderError
from trimtab_aws.api.asg import Asg, parse_asg
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.origin import origin_of
from trimtab_aws.discovery import Discovery
from trimtab_aws.groups.made import MadeGroups
from trimtab_aws.groups.writes import SETTLING_SECONDS, RecentWrites

_PAGE = 100
# Listing costs five calls a minute, however many groups there are.
_SECONDS_PER_PAGE = 12
_RETRY_SECONDS = 5
# On first sight of a group, a failed launch older than this says nothing about the present.
_LOOK_BACK_SECONDS = 120
# For this long, the type that AWS chose for a launch is a guide to the next.
_SAME_CHOICE_SECONDS = 1800


@dataclass(frozen=True, kw_only=True)
class ObservedAsg:
    """One group, with this process's writes applied."""

    asg: Asg
    # Why the last attempt to read it failed, or cannot be believed.
    unknown: str | None
    # Capacity that is missing now was asked for after this time.
    asked_after: float
    # When each member was first listed.
    first_listed: Mapping[str, float]
    first_seen: float
    # When someone else last took a member away, launched one too many, or changed what the group launches from.
    disturbed_at: float
    # The types of its recent launches.
    launched_types: frozenset[str]
    # The types of its members, or of the last that it had.
    last_types: frozenset[str]
    # Members that came for places that were given up.
    late: frozenset[str]


@dataclass(kw_only=True)
class _Tracked:
    read: Asg
    read_at: float
    changed_at: float
    asked_after: float
    first_seen: float
    written_at: float = -math.inf
    disturbed_at: float = -math.inf
    launched_at: dict[str, float] = field(default_factory=dict)
    last_types: frozenset[str] = frozenset()
    # Unfilled places that are no longer wanted, and could not be taken back.
    given_up: int = 0
    late: frozenset[str] = frozenset()
    first_listed: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    writes: RecentWrites = field(default_factory=RecentWrites)

    def believed(self, now: float) -> Asg:
        self.writes.forget_settled(now)
        return self.writes.applied_to(self.read)

    def seen(self, now: float) -> ObservedAsg:
        return ObservedAsg(
            asg=self.believed(now),
            unknown=self.error or self.writes.doubt(self.read),
            asked_after=self.asked_after,
            first_listed=self.first_listed,
            first_seen=self.first_seen,
            disturbed_at=self.disturbed_at,
            launched_types=frozenset(name for name, at in self.launched_at.items() if now < at + _SAME_CHOICE_SECONDS),
            last_types=self.last_types,
            late=self.late,
        )

    def note_change(self, before: Asg, after: Asg, now: float) -> None:
        """Both have this process's writes applied, so what differs is someone else's doing, or a launch."""
        if after.desired > before.desired or (after.unfilled and not before.unfilled):
            self.asked_after = self.read_at
        had, has = ({member.id for member in asg.in_capacity} for asg in (before, after))
        taken = had - has - self.writes.maybe_terminated.keys()
        if taken or after.surplus > before.surplus or after.choices != before.choices:
            self.disturbed_at = now
        new = [member for member in after.in_capacity if member.id not in had]
        self.launched_at |= {member.instance_type: now for member in new}
        self.last_types = frozenset(m.instance_type for m in after.members if m.instance_type) or self.last_types
        if after.desired > before.desired:
            self.given_up = 0
        late = [member.id for member in new][: self.given_up]
        self.late = self.late.union(late) & has
        self.given_up = min(self.given_up - len(late), after.unfilled)

    def is_due(self, now: float) -> bool:
        asg = self.believed(now)
        # A lifecycle hook can hold a terminating instance for hours, and nothing waits for that.
        launching = asg.unfilled > 0 or any(member.booting for member in asg.members)
        just_written = self.read_at < self.written_at + SETTLING_SECONDS
        return (launching or just_written) and now - self.read_at >= poll_interval(now - self.changed_at)


def poll_interval(quiet_seconds: float) -> float:
    """Watch closely at first, and less so once nothing has happened for a while."""
    return min(max(quiet_seconds / 10, 1), 120)


class AsgCache:
    """No lock is held during a call to AWS, so a slow listing never holds up a write."""

    def __init__(self, api: AwsApi, discovery: Discovery, clock: Callable[[], float]) -> None:
        self._api = api
        self._discovery = discovery
        self._clock = clock
        self._groups: dict[str, _Tracked] = {}
        self._list_at = 0.0
        self._listed_once = False
        self._lock = threading.Lock()
        self.made = MadeGroups(self.describe, discovery, clock)

    def refresh(self) -> None:
        """Reads whatever is due. Not to be called from two threads at once."""
        now = self._clock()
        if now >= self._list_at:
            self._list(now)
        else:
            with self._lock:
                due = [name for name, group in self._groups.items() if not group.error and group.is_due(now)]
            self._poll(due, now)

    def groups(self) -> list[ObservedAsg]:
        now = self._clock()
        with self._lock:
            return [group.seen(now) for _, group in sorted(self._groups.items())]

    def reread(self, name: str) -> tuple[Asg, Asg]:
        """The group as AWS shows it now, and the same with this process's recent writes applied."""
        now = self._clock()
        found = [
            asg for asg in self.made.believed(self.describe(AutoScalingGroupNames=[name]), [name]) if asg.name == name
        ]
        with self._lock:
            if not found:
                self._list_at = 0
                raise GoneError(f"the Auto Scaling group {name} no longer exists")
            if name not in self._groups:
                raise ProviderError(f"the Auto Scaling group {name} is no longer managed")
            self._record(found[0], now)
            return self._groups[name].read, self._groups[name].believed(self._clock())

    def show(self, name: str, asg: Asg | None) -> None:
        """List a made group as it was just written, or no longer, until reads have settled."""
        with self._lock:
            self.made.wrote(name, asg)
            if asg:
                self._record(asg, self._clock())
            else:
                self._groups.pop(name, None)

    def describe(self, **query: object) -> Iterator[Asg]:
        action = "autoscaling:DescribeAutoScalingGroups"
        return map(parse_asg, self._api.items(action, "AutoScalingGroups", MaxRecords=_PAGE, **query))

    @contextmanager
    def writes(self, name: str) -> Iterator[RecentWrites]:
        """For consulting or recording a write, after which the group is watched until reads have settled."""
        with self._lock:
            group = self._groups.get(name)
            yield group.writes if group else RecentWrites()
            if group:
                group.changed_at = group.written_at = self._clock()

    def asking_for_capacity(self, name: str) -> None:
        with self._lock:
            if group := self._groups.get(name):
                group.asked_after, group.given_up, group.late = self._clock(), 0, frozenset()

    def no_longer_wanting(self, name: str, places: int) -> None:
        with self._lock:
            if group := self._groups.get(name):
                group.given_up = places

    def _list(self, now: float) -> None:
        queries: list[Mapping[str, object]] = [*_by_name(list(self._discovery.named))]
        if self._discovery.tags:
            queries.append({"Filters": [_tag_filter(key, value) for key, value in self._discovery.tags.items()]})
        reads: list[Callable[[], Iterable[Asg]]] = [partial(self._users_groups, query) for query in queries]
        if queries and self.made.sought:
            reads.append(self._made_groups)
        found, error = self._read(reads, now)
        with self._lock:
            if error and not self._listed_once:
                # There is no telling which groups are missing, and to leave one out says that it is not managed.
                raise error
            self._listed_once = True
            for name in self._groups.keys() - found - self.made.lately_written():
                if error:
                    self._groups[name].error = str(error)
                else:
                    del self._groups[name]
            pages = max(len(queries), len(found) / _PAGE)
            self._list_at = now + (_RETRY_SECONDS if error else _SECONDS_PER_PAGE) * pages

    def _poll(self, names: Sequence[str], now: float) -> None:
        found, _ = self._read([partial(self._named_groups, query) for query in _by_name(names)], now)
        if missing := set(names) - found:
            with self._lock:
                # Leave it to a listing to say whether they are gone or cannot be read.
                self._list_at = min(self._list_at, now + _RETRY_SECONDS)
                for name in missing & self._groups.keys():
                    self._groups[name].read_at = now

    def _users_groups(self, query: Mapping[str, object]) -> Iterable[Asg]:
        """Discovery may match made groups too, and they may be another installation's."""
        return (asg for asg in self.describe(**query) if not origin_of(asg))

    def _made_groups(self) -> Iterable[Asg]:
        with self._lock:
            users = {name for name, group in self._groups.items() if not origin_of(group.read)}
        return self.made.find(users)

    def _named_groups(self, query: Mapping[str, Sequence[str]]) -> Iterable[Asg]:
        return self.made.believed(self.describe(**query), query["AutoScalingGroupNames"])

    def _read(self, reads: Sequence[Callable[[], Iterable[Asg]]], now: float) -> tuple[set[str], ProviderError | None]:
        found, failure = set(), None
        for read in reads:
            try:
                for asg in read():
                    found.add(asg.name)
                    with self._lock:
                        self._record(asg, now)
            except ProviderError as error:
                failure = error
        return found, failure

    def _record(self, asg: Asg, began: float) -> None:
        if asg.name not in self._groups:
            self._groups[asg.name] = _Tracked(
                read=asg, read_at=began, changed_at=began, first_seen=began, asked_after=began - _LOOK_BACK_SECONDS
            )
        group = self._groups[asg.name]
        group.error = None
        if began < group.read_at:
            # A slow listing was overtaken by the read before a write.
            return
        group.note_change(group.believed(began), group.writes.applied_to(asg), began)
        if asg != group.read:
            group.read, group.changed_at = asg, began
        group.read_at = began
        # Stamped on arrival, not with `began`: an instance may have been launched while the listing was under way.
        arrived = self._clock()
        group.first_listed = {member.id: group.first_listed.get(member.id, arrived) for member in asg.members}


def _by_name(names: Sequence[str]) -> list[Mapping[str, Sequence[str]]]:
    return [{"AutoScalingGroupNames": names[start : start + _PAGE]} for start in range(0, len(names), _PAGE)]


def _tag_filter(key: str, value: str) -> Mapping[str, object]:
    return {"Name": f"tag:{key}", "Values": [value]} if value else {"Name": "tag-key", "Values": [key]}
