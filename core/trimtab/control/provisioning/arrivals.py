"""Follows each node that was bought from the request until its pods have reached it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.readiness import is_booted, startup_deadline
from trimtab.control.context import LoopContext
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.store import next_backoff
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.groups import Group
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Backoff, Reservation, Snapshot
from trimtab.model.times import format_time

# A pod that is still pending after so many nodes gets further ones ever more rarely.
_MOST_PURCHASES = 3


@dataclass(eq=False)
class Arrival:
    reservation: Reservation
    # Whether a removal is waiting for it, and will end it.
    replaces: bool = False
    claimed_at: float = 0.0
    # Steering's progress: when the node could take its pods, when its daemons were there too, and when it was let go.
    booted_at: float | None = None
    usable_at: float | None = None
    released_at: float | None = None
    nominees: dict[str, PodShape] = field(default_factory=dict)
    tries: Counter[str] = field(default_factory=Counter)
    # Pods that no nomination would help.
    loose: set[str] = field(default_factory=set)

    def pending(self, view: Cluster) -> list[Pod]:
        return [pod for key in self.reservation.pods if (pod := view.unbound.get(key)) and pod.deleted is None]


class Arrivals:
    def __init__(self, context: LoopContext, group_cache: GroupCache, launcher: Launcher) -> None:
        self._context, self._group_cache, self._launcher = context, group_cache, launcher
        self.by_key: dict[str, Arrival] = {}
        self._serial = count(1)
        self._known_nodes: Iterable[str] = ()
        self._looked_at: tuple[object, object] = (None, None)
        # By pod uid.
        self._purchases = Counter[str]()
        self._rests: dict[str, Backoff] = {}

    def reservations(self) -> dict[str, Reservation]:
        return {key: arrival.reservation for key, arrival in self.by_key.items()}

    def add(self, reservation: Reservation, *, replaces: bool = False) -> str:
        if not self._unclaimed():
            self._known_nodes = set(self._context.cluster.view().nodes)
        key = f"reservation-{next(self._serial):09}"
        self.by_key[key] = Arrival(reservation, replaces, claimed_at=self._context.now())
        return key

    def adopt(self, snapshot: Snapshot, plan: Plan, bought_for: Iterable[Pod]) -> None:
        """Take over a plan's reservations. Nodes may have registered or been released since its snapshot."""
        for key, old in snapshot.history.reservations.items():
            arrival = self.by_key.get(key)
            if arrival and old.node is None and arrival.reservation.node is None and key not in plan.reservations:
                del self.by_key[key]
                # The node never came, which is its group's failure and not these pods'.
                self._purchases.subtract(
                    snapshot.cluster.unbound[p].uid for p in old.pods if p in snapshot.cluster.unbound
                )
        for pod in bought_for:
            self._note_purchase(pod.uid)
        taken = {arrival.reservation.node for arrival in self.by_key.values()} - {None}
        for key, planned in plan.reservations.items():
            node = None if planned.node in taken else planned.node
            if key not in snapshot.history.reservations:
                if node == planned.node:
                    self.add(planned)
            elif (arrival := self.by_key.get(key)) and arrival.released_at is None:
                if arrival.reservation.node is None:
                    arrival.reservation, arrival.claimed_at = (
                        replace(arrival.reservation, node=node),
                        self._context.now(),
                    )
                movers = arrival.reservation.movers if arrival.replaces else planned.movers
                arrival.reservation = replace(arrival.reservation, pods=planned.pods, movers=movers)

    def follow(self, view: Cluster) -> None:
        """Give new nodes their reservations, and drop those whose nodes are gone or never started."""
        groups = self._group_cache.groups()
        if self._looked_at[0] is not view.nodes or self._looked_at[1] is not groups:
            self._claim(view, groups)
            self._looked_at = view.nodes, groups
        by_name = {group.name: group for group in groups} if self.by_key else {}
        for key, arrival in list(self.by_key.items()):
            name, group = arrival.reservation.node, arrival.reservation.group
            if name is None or not group or arrival.released_at is not None:
                continue
            node, settings = view.nodes.get(name), self._context.settings
            if node and is_booted(node, settings):
                self._launcher.note_joined(group)
            elif node is None:
                del self.by_key[key]
            elif self._context.now() >= startup_deadline(node, by_name.get(group), settings):
                del self.by_key[key]
                self._launcher.back_off(group, f"node {name} never became ready", "timeout", never_joined=True)

    def end(self, key: str) -> None:
        arrival = self.by_key.pop(key)
        if arrival.replaces:
            self.by_key[key] = Arrival(replace(arrival.reservation, pods=()), replaces=True)

    def abandoned(self, view: Cluster) -> Mapping[str, str]:
        """Pending pods that nothing more is to be bought for just now, with the reasons."""
        if not self._purchases:
            return {}
        keys, now = {pod.uid: key for key, pod in view.unbound.items()}, self._context.now()
        self._purchases = Counter({uid: n for uid, n in self._purchases.items() if uid in keys})
        self._rests = {uid: backoff for uid, backoff in self._rests.items() if uid in keys}
        return {
            keys[uid]: f"{rest.message}; the next try is at {format_time(rest.until)}"
            for uid, rest in self._rests.items()
            if now < rest.until and self._purchases[uid] >= _MOST_PURCHASES
        }

    def _note_purchase(self, uid: str) -> None:
        self._purchases[uid] += 1
        if self._purchases[uid] >= _MOST_PURCHASES:
            message = f"{self._purchases[uid]} nodes were bought for it, and it was scheduled on none"
            self._rests[uid] = next_backoff(self._rests.get(uid), self._context.now(), self._context.settings, message)

    def _unclaimed(self) -> list[Arrival]:
        return [arrival for arrival in self.by_key.values() if arrival.reservation.node is None]

    def _claim(self, view: Cluster, groups: tuple[Group, ...]) -> None:
        waiting = self._unclaimed()
        new = {name: node for name, node in view.nodes.items() if name not in self._known_nodes} if waiting else {}
        for arrival in self.by_key.values():
            new.pop(arrival.reservation.node or "", None)
        found = members(groups, new) if new else {}
        if len(found) < len(new) and self._looked_at[0] is not view.nodes:
            self._group_cache.want_listing()
        for name in sorted(found):
            own = [arrival for arrival in waiting if arrival.reservation.group == found[name].group.name]
            zone = new[name].labels.get(ZONE, found[name].instance.zone)
            # Pending pods come before those that are only to be moved.
            if own:
                arrival = min(own, key=lambda a: (a.reservation.zone != zone, a.replaces))
                arrival.reservation, arrival.claimed_at = replace(arrival.reservation, node=name), self._context.now()
                waiting.remove(arrival)
        self._known_nodes = {*self._known_nodes, *found}
