"""The API server as trimtab meets it: a cache that can fall behind, requests that can fail, and a Lease."""

from collections.abc import Callable

from msgspec.structs import replace

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.link import Link

# How long a silent watch goes unnoticed.
STALE_AFTER_SECONDS = 30


class SimulatedApiServer:
    def __init__(self, clock: VirtualClock, store: ObjectStore) -> None:
        self._clock = clock
        self._store = store
        self.link = Link(clock, KubeError)
        self.lease_annotations: dict[str, str] = {}
        # The right that trimtab lacks to surge, if it lacks one.
        self.surge_denied: str | None = None
        self.on_change: list[Callable[[], None]] = []
        self._frozen: Cluster | None = None
        self._frozen_since = self._frozen_until = 0.0
        store.on_change.append(self._announce)

    def freeze_watch(self, seconds: float) -> None:
        """The cache hears of nothing for this long, apart from trimtab's own writes to nodes."""
        now = self._clock.now()
        if self._frozen is None:
            self._frozen, self._frozen_since = self._store.view(), now
        until = self._frozen_until = max(self._frozen_until, now + seconds)
        self._clock.after(until - now, self._thaw, until)

    def restart(self, seconds: float) -> None:
        self.link.cut(seconds)
        self.freeze_watch(seconds)

    def cached(self) -> Cluster:
        return self._frozen or self._store.view()

    def cache_node(self, node: Node) -> None:
        if self._frozen and self._frozen.nodes.get(node.name) != node:
            self._frozen = replace(self._frozen, nodes={**self._frozen.nodes, node.name: node})

    def silent_for(self) -> float:
        return 0 if self._frozen is None else self._clock.now() - self._frozen_since

    def stale(self) -> str | None:
        return "the watch has gone silent" if self.silent_for() > STALE_AFTER_SECONDS else None

    def _thaw(self, until: float) -> None:
        if until == self._frozen_until:
            self._frozen = None
            self._announce()

    def _announce(self) -> None:
        for listener in self.on_change if self._frozen is None else ():
            listener()
