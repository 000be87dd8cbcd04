"""Random histories of load and faults, each made from a seed, with the rules that need a whole history to judge."""

import math
from collections import Counter, defaultdict, deque
from dataclasses import replace

from tests.support.builders import listed, pod
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from tests.support.virtual.unreliable import Unreliable
from tests.support.virtual.zones import TOLERATED_SECONDS, UNREACHABLE, Zones
from trimtab.control.loop_events import RemovalStarted, ScaledUp
from trimtab.control.state.store import read_state
from trimtab.model.cluster.marks import REMOVAL, record_in
from trimtab.model.cluster.nodes import Taint
from trimtab.model.cluster.objects import Deployment
from trimtab.model.groups import InstanceState
from trimtab.model.policy import BUDGETED_REASONS, Budget, NodeCount, Reason
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.journal import Verb

STORM_SECONDS = 40 * MINUTE
# Every pod takes one CPU, so that capacity can be counted without packing anything.
SLOTS = {"small": 2, "medium": 4, "large": 8, "steady": 4}
PRICES = {"small": 0.10, "medium": 0.19, "large": 0.36, "steady": 0.30}
ZONES = {"small": "a", "medium": "b", "large": "a", "steady": "c"}
FICKLE = ("small", "medium", "large")
PROVISION_SECONDS = 5 * MINUTE
# Some reasons are frozen for the first part of every such period.
FREEZE_PERIOD, FREEZE_SECONDS = 20 * MINUTE, 8 * MINUTE


class Storm(Simulation):
    """Faults strike everything but the group `steady`, which is the dearest."""

    RATES = (2, 4, 99)
    # The groups that there are, and those that faults strike.
    slots, fickle = SLOTS, FICKLE

    def __init__(self, seed, **world):
        super().__init__(seed=seed, **world)
        self.dice = dice = self.random("storm")
        self.upset_until = defaultdict(float)
        self.recent_demand = deque([0], maxlen=24)
        self.recent_totals = deque(maxlen=240)
        self.replacements = []
        self.short_since = None
        self.stray_since, self.api_upset_until = {}, 0
        cluster = dice.choice(["", "ours"])
        for name, slots in SLOTS.items():
            traits = Traits(boot_seconds=dice.uniform(20, 90), termination_seconds=dice.choice([5, 30, 300]))
            only_grows = "it cannot remove a named instance" if name == "steady" and dice.random() < 0.3 else None
            size = {"cpu": f"{slots}100m", "memory": "64Gi", "zone": ZONES[name], "cluster": cluster}
            self.group(name, traits, **size, price=PRICES[name], target=dice.randrange(3), cannot_shrink=only_grows)
        self.add_foreign_groups(named=bool(cluster))
        self.zones = Zones(self)
        self.provider = Unreliable(self, dice)
        self.provider.troubled_until = lambda name: max(self.upset_until["control"], self.upset_until[name])
        self.daemon_sets.add("agent", pod("agent-0", cpu="100m").shape)
        for app in ("web", "api", "db"):
            timing = {"startup_seconds": dice.choice([1, 20]), "shutdown_seconds": dice.choice([1, 25])}
            self.deploy(
                app, dice.randrange(8), workload={"kind": "StatefulSet" if app == "db" else "ReplicaSet", **timing}
            )
        self.deploy("exotic", dice.randrange(3), unmodelled="has DRA resource claims")
        self.protect("db")
        self.add_fragile_workloads()
        self.budget = Budget(nodes=dice.choice([NodeCount(1), NodeCount(2), NodeCount(30, percent=True)]))
        self.rate = Budget(nodes=NodeCount(dice.choice(self.RATES)), per=10 * MINUTE)
        self.freeze = Budget(
            nodes=NodeCount(0),
            reasons=frozenset(dice.sample(BUDGETED_REASONS, dice.randrange(4))),
            schedule=f"*/{FREEZE_PERIOD // MINUTE} * * * *",
            duration=FREEZE_SECONDS,
        )
        self.started, self.tainted_starts = {}, []
        self.journal.listeners.append(self.check_budget)
        self.clock.every(5, self.check_progress)
        self.clock.every(5, self.check_surges)
        policy = replace(
            CONSOLIDATING,
            budgets=(self.budget, self.rate, self.freeze),
            expire_after=dice.choice([math.inf, math.inf, 25 * MINUTE]),
            termination_grace_period=dice.choice([None, None, MINUTE]),
        )
        self.start(
            # With no node to tell by, nothing else says which of two clusters this is.
            cluster_name="" if self.nodes() else cluster,
            steer=dice.random() < 0.7,
            policies=dice.choice([(), (policy,), (policy,)]),
            max_node_provision_time=PROVISION_SECONDS,
            max_drain_parallelism=3,
            # These clusters are small, and with the default would seldom count as unhealthy.
            ok_total_unready_count=dice.choice([0, 0, 3]),
            scale_down_unneeded_time=MINUTE,
            scale_down_delay_after_add=MINUTE,
            scale_down_unready_time=5 * MINUTE,
        )

    def zone_of(self, name):
        return self.cloud[name].template.zones[0]

    def add_fragile_workloads(self):
        dice = self.random("fragile")
        for app in ("solo", "slow")[: dice.randint(1, 2)]:
            self.deploy(app, workload={"startup_seconds": 90 if app == "slow" else 20})
        self.deploy("lock", dice.randrange(2), workload={"deployment": Deployment(name="", no_surge="it says so")})
        report = self.deploy("report", dice.randrange(3), workload={"kind": "Job"})
        self.clock.after(dice.uniform(0, STORM_SECONDS), self.workloads.scale, report, 0)

    def add_foreign_groups(self, *, named):
        """The cheapest of all. Only its name can give an empty one away."""
        groups = {"their-busy": (3, self.dice.choice(["", "theirs"]))} | (
            {"their-empty": (0, "theirs")} if named else {}
        )
        for name, (target, cluster) in groups.items():
            self.traits[name] = Traits(boot_seconds=math.inf, termination_seconds=5)
            self.cloud.add(listed(name, price=0.01, target=target, cluster=cluster))
            self.safety.foreign_groups.add(name)

    def kinds_of_event(self):
        events = [self.change_load] * 4 + [self.end_process] * 3 + [self.upset_group] * 3
        events += [self.upset_api, self.upset_listing, self.lose_machine, self.meddle, self.drift]
        return [*events, self.scale_foreign_group, self.ignore_marks, self.fail_zone, self.deliver_late]

    def rage(self):
        events = self.kinds_of_event()
        while self.clock.now() < self.clock.start + STORM_SECONDS:
            self.wait_for_a_bad_moment()
            self.dice.choice(events + [self.end_process] * len(events) if self.surging() else events)()

    def calm(self):
        """Once the faults are over, everything must come right, and then to rest."""
        self.run(15 * MINUTE)
        self.finish_missed_removals()
        # Idle scans only take time, and nodes that expire never rest.
        ageless = tuple(replace(policy, expire_after=math.inf) for policy in self.settings.policies)
        self.process.settings = replace(self.settings, scan_interval=MINUTE, policies=ageless)
        self.run(HOUR)
        # Work may be left that waits for the rate, then for a freeze that is about to begin, and then for its end.
        longest_wait = self.rate.per + 4 * MINUTE + FREEZE_SECONDS
        while self.clock.now() < self.clock.start + 5 * HOUR and self.churn(self.clock.now() - longest_wait):
            self.run(12 * MINUTE)
        require = self.safety.require
        require(self.all_running(), 6, f"{self.pending()} pods still wait: {dict(self.plan.unschedulable)}")
        require(not self.marked(), 4, f"marks are left on {self.marked()}")
        require(not self.surging(), 4, f"{self.surging()} are left with no ReplicaSet")
        require(set(self.cordoned()) <= self.safety.operator_cordons, 4, f"cordons are left on {self.cordoned()}")
        targets = sum(self.cloud[name].target for name in self.slots)
        machines = sum(machine.group in self.slots for machine in self.machines)
        require(targets == len(self.nodes()) == machines, 4, "capacity is left that has no node")
        require(not self.idle_nodes(), 5, f"{self.idle_nodes()} stay although they are empty")
        require(not (churn := self.churn_over(20 * MINUTE)), 5, f"it does not come to rest: {churn[:3]}")
        self.run(0)

    def finish_missed_removals(self):
        """As the warning asks of an operator, where a provider has taken the wrong instance."""
        for name, miss in sorted(read_state(self.api.lease_annotations).missed_removals.items()):
            for instance in miss.instances if miss.until is None else ():
                self.upset(name, 0)
                self.cloud.remove(self.cloud[name], instance)

    def idle_nodes(self):
        names = [node for name in self.slots if not self.cloud[name].cannot_shrink for node in self.nodes(name)]
        return [name for name in names if all(pod.rules.daemon for pod in self.store.view().load(name).pods)]

    def wait_for_a_bad_moment(self):
        """Half the faults strike within a second of a write, when work is half done. More strike during a surge."""
        if self.dice.random() < 0.5:
            deadline, surges = self.clock.now() + self.dice.expovariate(1 / 90), self.surging()
            while self.clock.now() < deadline and self.surging() == surges:
                self.run(self.dice.uniform(0, 15))
            return
        writes, deadline = len(self.journal), self.clock.now() + 2 * MINUTE
        while len(self.journal) == writes and self.clock.now() < deadline:
            self.run(self.dice.uniform(0, 1))

    def upset(self, what, seconds):
        self.upset_until[what] = max(self.upset_until[what], self.clock.now() + seconds)

    def change_load(self):
        # A purchase may be under way for a peak that came and goes between two samples.
        self.recent_demand[-1] = max(self.recent_demand[-1], self.demand())
        self.workloads.scale(self.dice.choice(list(self.workloads)[:3]), self.dice.choice([0, 1, 3, 6, 12, 20]))

    def end_process(self):
        process = self.process
        self.upset("control", MINUTE)
        self.dice.choice([process.kill, process.kill, process.terminate, process.lose_lease])()
        self.run(self.dice.uniform(5, 30))
        # One that lost its lease may still be running beside its successor. Otherwise the kubelet has had enough.
        if process.lease.lost_at is None:
            process.kill()
        self.start()

    def upset_group(self):
        name, seconds = self.dice.choice(self.fickle), self.dice.uniform(10, 8 * MINUTE)
        self.upset(name, seconds)
        link, traits = self.cloud.links[name], self.traits[name]
        match self.dice.choice(["link", "stockout", "never joins"]):
            case "link":
                self.dice.choice([link.cut, link.hang, link.lose_replies])(seconds)
            case "stockout":
                traits.stockout = self.dice.choice(list(Stockout))
                self.clock.after(seconds, setattr, traits, "stockout", None)
            case "never joins" if traits.boot_seconds < 2 * MINUTE:
                self.clock.after(seconds, setattr, traits, "boot_seconds", traits.boot_seconds)
                traits.boot_seconds = math.inf

    def scale_foreign_group(self):
        group = self.cloud["their-busy"]
        if len(alive := self.provider.alive(group.name)) > 1 and self.dice.random() < 0.5:
            self.cloud.remove(group, self.dice.choice(alive))
        else:
            self.cloud.grow(group, self.dice.randint(1, 3))

    def ignore_marks(self):
        left = self.clock.start + STORM_SECONDS - self.clock.now()
        for name in self.dice.sample(self.fickle, 2):
            self.provider.ignore_marks(name, left, takes_another=self.dice.random() < 0.7)

    def fail_zone(self):
        zone, seconds = self.zone_of(self.dice.choice(self.fickle)), self.dice.uniform(MINUTE, 20 * MINUTE)
        if zone not in self.zones.failed:
            self.zones.fail(zone, seconds)
            for name in (name for name in self.slots if self.zone_of(name) == zone):
                self.upset(name, seconds)

    def deliver_late(self):
        """What is asked for in the next minutes comes after its deadline, and may not be given up meanwhile."""
        name, stage = self.dice.choice(self.fickle), self.dice.choice(["launch_seconds", "boot_seconds"])
        seconds, delay = self.dice.uniform(10, 5 * MINUTE), PROVISION_SECONDS * self.dice.uniform(0.9, 1.8)
        if (usual := getattr(self.traits[name], stage)) < 2 * MINUTE:
            self.upset(name, seconds + delay)
            self.provider.keeps_until[name] = self.clock.now() + self.dice.choice([0, seconds + delay])
            setattr(self.traits[name], stage, delay)
            self.clock.after(seconds, setattr, self.traits[name], stage, usual)

    def upset_api(self):
        seconds = self.dice.uniform(2, 2 * MINUTE)
        self.upset("control", seconds)
        self.api_upset_until = max(self.api_upset_until, self.clock.now() + seconds)
        self.dice.choice([self.api.restart, self.api.freeze_watch, self.api.link.lose_replies])(seconds)

    def upset_listing(self):
        seconds = self.dice.uniform(5, 3 * MINUTE)
        self.upset("control", seconds)
        self.dice.choice([self.cloud.link.cut, self.cloud.link.hang, self.provider.garble])(seconds)

    def lose_machine(self):
        if machines := [machine for machine in self.machines if machine.group in self.fickle]:
            machine = self.dice.choice(machines)
            self.upset(machine.group, 0)
            self.safety.removed_nodes.discard(machine.node)
            self.cloud.reclaim(machine.group, machine.instance)

    def meddle(self):
        if nodes := [name for name in self.nodes() if not self.store.node(name).cordoned]:
            self.dice.choice([self.safety.cordon_by_hand, self.taint_by_hand])(self.dice.choice(nodes))

    def taint_by_hand(self, node):
        self.store.update_node(node, taints=tuple(dict.fromkeys([*self.store.node(node).taints, Taint("suspect")])))

    def drift(self):
        self.cloud.drift(self.dice.choice(list(self.slots)), "a new image")

    def coming(self, name):
        """Slots that have been asked for, and that no pod can take yet."""
        nodes = filter(None, (self.store.node(machine.node) for machine in self.staying(name)))
        return (self.cloud[name].target - sum(node.ready or self.is_lost(node) for node in nodes)) * self.slots[name]

    def is_lost(self, node):
        return UNREACHABLE in node.taints and self.clock.now() > node.ready_changed + TOLERATED_SECONDS

    def staying(self, name):
        kept = {i.id for i in self.cloud[name].instances if i.state is not InstanceState.DELETING}
        return [machine for machine in self.machines if machine.instance in kept]

    def demand(self):
        cluster = self.api.cached()
        leaving = [name for name, node in cluster.nodes.items() if REMOVAL in node.annotations]
        return len(cluster.unbound) + sum(not pod.rules.daemon for name in leaving for pod in cluster.load(name).pods)

    def on_event(self, event):
        super().on_event(event)
        if isinstance(event, RemovalStarted):
            self.started[event.removal.name] = self.clock.now()
        if not isinstance(event, ScaledUp):
            return
        now = self.clock.now()
        bought = (event.new_target - event.old_target) * self.slots[event.group]
        if event.reason != "PendingPods":
            grown = max(write.at for write in self.journal.of(Verb.GROW) if write.subject == event.group)
            self.replacements.append((grown, bought))
            return
        stuck = {m.group for m in self.machines if not self.store.node(m.node) and now > m.started + 2 * MINUTE}
        trusted = [
            name for name in self.slots if now > self.upset_until[name] + 2 * PROVISION_SECONDS and name not in stuck
        ]
        coming = sum(map(self.coming, trusted)) - (bought if event.group in trusted else 0)
        demand = max(len(event.pods), self.demand(), *self.recent_demand)
        others = Counter({name: self.coming(name) // self.slots[name] for name in trusted}) - Counter([event.group])
        if bought == self.slots[event.group] and self.leaves_one_node(others, event.pods, demand):
            # By rule 7, the one other node that is coming has no room for the whole of a workload.
            coming = min(coming, demand - 1) if any(map(self.all_replicas_wait, event.pods)) else coming
        # A replacement that was bought at the same moment is coming already, but has yet to be reported as one.
        self.clock.after(1, self.check_purchase, now, bought, demand, coming)

    def leaves_one_node(self, coming, pods, demand):
        return coming.total() == 1

    def all_replicas_wait(self, pod):
        replicas = self.store.view().replicas.get(pod.workload, ())
        staying = {machine.node for name in self.slots for machine in self.staying(name)}
        waiting = sum(replica.node is None for replica in replicas)
        return waiting > 1 and not any(replica.node in staying for replica in replicas)

    def check_purchase(self, now, bought, demand, coming):
        coming -= sum(slots for at, slots in self.replacements if at <= now < at + PROVISION_SECONDS)
        self.safety.require(coming < demand, 4, f"bought {bought} slots for {demand} pods, with {coming} on their way")

    def check_progress(self):
        now = self.clock.now()
        self.recent_demand.append(self.demand())
        self.recent_totals.append(len(self.nodes()))
        waiting = sum(not pod.shape.unmodelled for pod in self.store.view().unbound.values())
        if now < self.upset_until["control"] or waiting <= sum(map(self.coming, self.slots)):
            self.short_since = now
        self.safety.require(now - self.short_since < 3 * MINUTE, 6, f"{waiting} pods wait, and too little is coming")

    def check_surges(self):
        now, view = self.clock.now(), self.store.view()
        running = (pod for pod in view.surging.values() if pod.deleted is None and pod.node in view.nodes)
        stray = (pod.key for pod in running if REMOVAL not in view.nodes[pod.node].annotations)
        # Undoing waits out an eviction that got no answer.
        able = self.process.running and self.process.lease.held() and now > self.api_upset_until + 2 * MINUTE
        self.stray_since = {key: self.stray_since.get(key, now) for key in stray if able}
        for key, since in self.stray_since.items():
            self.safety.require(now < since + 20, 4, f"{key} is left with no ReplicaSet")

    def check_budget(self, write):
        if write.verb is not Verb.EDIT_NODE or not self.settings.policies:
            return
        record = record_in(write.detail, REMOVAL)
        if record and record.reason != Reason.UNREADY and REMOVAL not in self.store.node(write.subject).annotations:
            nodes = filter(None, (self.store.node(m.node) for name in self.slots for m in self.staying(name)))
            going = 1 + sum(REMOVAL in node.annotations for node in nodes)
            limit = self.budget.nodes.of(max(len(self.nodes()), *self.recent_totals))
            self.safety.require(going <= limit, "of budgets", f"{going} nodes are going at once; the limit is {limit}")
            # A removal starts when its replacements are asked for, but only the taint shows that it went ahead.
            start = self.started[write.subject]
            # A second's allowance, for the time between deciding and starting.
            frozen = record.reason in self.freeze.reasons and 1 < start % FREEZE_PERIOD < FREEZE_SECONDS
            self.safety.require(not frozen, "of budgets", f"{record.reason} is frozen")
            self.tainted_starts = starts = sorted([*self.tainted_starts, start])
            spans = (late - early for early, late in zip(starts, starts[self.rate.nodes.amount :], strict=False))
            self.safety.require(min(spans, default=math.inf) >= self.rate.per, "of budgets", "the rate is exceeded")
