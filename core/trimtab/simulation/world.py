"""A cluster and a cloud on one virtual clock. The same seed and the same calls give the same history."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Self

from trimtab.clusterstate.templates.inherited import inherited
from trimtab.clusterstate.templates.next_node import in_zone
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.settings import Settings
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.plugin.provider import NoticeQueue, Provider
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cloud.machines import Machines
from trimtab.simulation.cloud.making import MakingCloud
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.cluster.api import SimulatedApiServer
from trimtab.simulation.cluster.budgets import DisruptionController
from trimtab.simulation.cluster.daemon_sets import DaemonSets
from trimtab.simulation.cluster.devices import ClaimController
from trimtab.simulation.cluster.kubelets import Kubelets
from trimtab.simulation.cluster.scheduler import Scheduler
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.cluster.workloads import Workloads
from trimtab.simulation.journal import Journal

# Midnight UTC on Monday 5 January 2026.
EPOCH = 1_767_571_200.0
_POLL_SECONDS = 5


class World:
    """It has no autoscaler until a `Process` is started in it."""

    def __init__(
        self,
        *,
        describe: Callable[[NodeGroup], Group] | None = None,
        plugins: Plugins | None = None,
        seed: int = 0,
        start: float = EPOCH,
    ) -> None:
        """`plugins` have the catalogs whose types groups can be made of."""
        self.seed = seed
        self.plugins = plugins or Plugins()
        self._describe = describe or self._describe_plainly
        self._described: dict[str, tuple[NodeGroup, Group]] = {}
        self.clock = clock = VirtualClock(start)
        self.store = store = ObjectStore(clock)
        self.api = SimulatedApiServer(clock, store)
        self.journal = Journal()
        self.workloads = Workloads(clock, store, self.random("workloads"))
        self.budgets = DisruptionController(clock, store, self.workloads)
        self.daemon_sets = DaemonSets(clock, store)
        ClaimController(clock, store)
        self.kubelets = Kubelets(clock, store, self.workloads)
        Scheduler(clock, store, self.random("scheduler"))
        self.traits: dict[str, Traits] = defaultdict(Traits)
        self.machines = Machines(clock, store, self.traits, self.random("machines"))
        self.cloud = MakingCloud(clock, self.traits, self._group_changed, self._launch_like)
        self.provider: Provider = self.cloud
        self.queue: NoticeQueue | None = None
        self.processes_started = 0
        self._inheriting = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clock.close()

    def random(self, purpose: str) -> Random:
        """A stream of its own for each part, so that one more draw in one part does not reshuffle the rest."""
        return Random(f"{self.seed}/{purpose}")

    def add_group(self, group: NodeGroup, traits: Traits | None = None) -> None:
        """As many nodes as its target are Ready at once."""
        self.traits[group.name] = traits or Traits()
        self._inheriting = True
        self.cloud.add(group)
        self._inheriting = False

    def use_provider(self, provider: Provider) -> None:
        """Take groups from this in place of `cloud`. Each instance that it lists as running gets a node."""

        def poll(inherited: bool = False) -> None:
            for group in provider.groups():
                if not group.unknown:
                    self.machines.follow(self.describe(group), inherited=inherited)

        self.provider = provider
        self.queue = provider if isinstance(provider, NoticeQueue) else None
        poll(inherited=True)
        self.clock.every(_POLL_SECONDS, poll)

    def describe(self, group: NodeGroup) -> Group:
        known = self._described.get(group.name)
        if not known or known[0] is not group:
            known = self._described[group.name] = group, self._describe(group)
        return known[1]

    def run(self, seconds: float) -> None:
        self.clock.run(seconds)

    def run_until(self, done: Callable[[], object], *, within: float, step: float = 1) -> None:
        deadline = self.clock.now() + within
        while not done():
            if self.clock.now() >= deadline:
                raise TimeoutError(f"still not so after {within:g} simulated seconds")
            self.run(step)

    def _group_changed(self, group: NodeGroup) -> None:
        self.machines.follow(self.describe(group), inherited=self._inheriting)

    def _launch_like(self, group: NodeGroup, source: NodeGroup) -> None:
        """A made group's machines behave as its source's do, unless it has been given traits of its own."""
        theirs, estimate = self.traits[source.name], self.describe(group).estimate
        own = self.traits.setdefault(group.name, replace(theirs, stockout=None, zones=(), allocatable={}))
        if node := theirs.node:
            node = in_zone(node, estimate.labels[ZONE]) if ZONE in estimate.labels else node
            own.node = inherited(estimate, self.describe(source), node, is_measured=False)

    def _describe_plainly(self, group: NodeGroup) -> Group:
        return describe(group, self.plugins, Settings())
