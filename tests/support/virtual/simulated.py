"""A simulated world with trimtab in it, the safety rules watching, and short words for what tests ask of it."""

from collections import Counter
from dataclasses import replace

from tests.support.builders import listed, shape
from tests.support.virtual.safety import Safety
from trimtab.control.loop_events import Trouble
from trimtab.model.cluster.marks import HOLD, REMOVAL, RESERVED, TO_BE_DELETED
from trimtab.model.cluster.selectors import Selector
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy
from trimtab.model.settings import Settings
from trimtab.plugin import expanders
from trimtab.plugin.manager import Plugins
from trimtab.simulation.cluster.budgets import PodBudget
from trimtab.simulation.cluster.workloads import SimulatedWorkload
from trimtab.simulation.journal import Verb
from trimtab.simulation.process import Process
from trimtab.simulation.world import World

MINUTE, HOUR = 60, 3600
EVERYTHING = (Budget(nodes=NodeCount(100, percent=True)),)
CONSOLIDATING = Policy(
    consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, consolidate_after=60, budgets=EVERYTHING
)


class Simulation(World):
    def __init__(self, **world):
        super().__init__(**world)
        self.settings = Settings()
        self.process = None
        self.processes = {}
        self.plan = None
        self.sizing = None
        self.events = []
        self.safety = Safety(self)

    def group(self, name="workers", traits=None, **fields):
        self.add_group(listed(name, **fields), traits)

    def deploy(self, app="web", replicas=1, *, workload=None, **fields):
        """`fields` are those of `shape`, and `workload` holds Workload's."""
        return self.workloads.add(
            SimulatedWorkload(name=app, replicas=replicas, shape=shape(app, **fields), **(workload or {}))
        )

    def protect(self, app="web", *, name=None, unavailable=1):
        selector = Selector.of({"app": app})
        self.budgets.add(PodBudget(name=name or app, selector=selector, max_unavailable=NodeCount(unavailable)))

    def start(self, **settings):
        """Start trimtab, with the last one's settings and these."""
        self.settings = replace(self.settings, **settings)
        chain = Plugins([expanders]).expanders(self.settings.expander)
        self.process = Process(self, self.settings, chain, [self, self.safety], self.sizing)
        self.processes[self.process.number] = self.process

    def restart(self, *, after=15):
        self.process.kill()
        self.run(after)
        self.start()

    def decided(self, snapshot, plan, seconds):
        self.plan = plan

    def on_event(self, event):
        assert not (isinstance(event, Trouble) and event.source == "internalError"), event.message
        self.events.append(event)

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def sizes(self):
        """Machines by group."""
        return dict(Counter(machine.group for machine in self.machines))

    def launched(self):
        return dict(Counter(machine.group for machine in self.machines.ever if not machine.inherited))

    def nodes(self, group=None):
        return [m.node for m in self.machines if group in (None, m.group) and self.store.node(m.node)]

    def pending(self):
        return len(self.store.view().unbound)

    def all_running(self):
        return all(sum(p.ready for p in self.workloads.pods(w)) == self.workloads.replicas(w) for w in self.workloads)

    def settle(self, within=5 * MINUTE):
        self.run_until(self.all_running, within=within)

    def marked(self, *keys):
        """Nodes with one of these taints or annotations; by default, those of work in progress."""
        wanted = set(keys or (HOLD, REMOVAL, RESERVED, TO_BE_DELETED))
        nodes = self.store.view().nodes.values()
        return sorted(n.name for n in nodes if wanted & {*n.annotations, *(taint.key for taint in n.taints)})

    def surging(self):
        return sorted(self.store.view().surging)

    def cordoned(self):
        return sorted(node.name for node in self.store.view().nodes.values() if node.cordoned)

    def churn(self, since=0):
        """Launches, removals, surges and evictions."""
        return self.journal.of(Verb.GROW, Verb.REMOVE, Verb.EVICT, Verb.SURGE, Verb.DELETE_POD, since=since)

    def churn_over(self, seconds):
        since = self.clock.now()
        self.run(seconds)
        return self.churn(since)
