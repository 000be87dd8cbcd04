"""A storm in which groups are made, and the rules about those."""

import math
from collections import Counter
from dataclasses import replace

from tests.support.made_groups import kind, plugins_with
from tests.support.virtual.faults import FICKLE, PRICES, SLOTS, ZONES, Storm
from tests.support.virtual.simulated import HOUR, MINUTE
from tests.support.virtual.unreliable import Unreliable
from trimtab.model.errors import DeniedError
from trimtab.model.provisioning import Provisioning
from trimtab.plugin import made_like
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

RULE = "of made groups"
# Slots and price of each type. The first four are named after their groups.
KINDS = {name: (SLOTS[name], PRICES[name]) for name in SLOTS} | {
    "one": (1, 0.045),
    "three": (3, 0.12),
    "six": (6, 0.23),
    "twelve": (12, 0.44),
}
TYPES = {name: kind(name, f"{slots}100m", 64, price) for name, (slots, price) in KINDS.items()}


class UnreliableMaker(Unreliable):
    denies_until = 0

    def offers(self, source, types):
        return self.sim.cloud.offers(source, types)

    def make(self, group, source):
        self.check_rights()
        self.sim.cloud.make(group, source)

    def follow(self, group, source):
        self.check_rights()
        self.sim.cloud.follow(group, source)

    def delete(self, group):
        self.check_rights()
        self.sim.cloud.delete(group)

    def tidy(self):
        self.check_rights()
        self.sim.cloud.tidy()

    def check_rights(self):
        if self.sim.clock.now() < self.denies_until:
            raise DeniedError("a right is missing")


class MakingStorm(Storm):
    """The fickle groups are sources, with low maximums. Provisioning is turned off and on again."""

    def __init__(self, seed):
        super().__init__(seed, plugins=plugins_with(*TYPES.values()))
        self.journal.listeners.append(self.check_write)
        self.clock.every(5, self.check_groups)
        theirs = made_like(replace(self.cloud["their-busy"], cluster="theirs"), TYPES["six"], "a")
        if self.cloud["steady"].cluster:
            self.cloud.add(theirs)
            self.safety.foreign_groups.add(theirs.name)

    @property
    def slots(self):
        return SLOTS | {group.name: KINDS[group.made.instance_type][0] for group in self.made()}

    @property
    def fickle(self):
        return (*FICKLE, *(group.name for group in self.made()))

    def made(self):
        return [group for group in self.cloud._groups.values() if group.made and group.made.source in SLOTS]

    def group(self, name, traits, **fields):
        most = self.random(f"maximum of {name}").choice([3, 5, 100]) if name in FICKLE else 100
        super().group(name, traits, instance_type=name, max_size=most, **fields)

    def start(self, **settings):
        if not self.processes:
            dice = self.random("making")
            self.most_groups = dice.choice([1, 3, 8])
            settings["provisioning"] = (Provisioning(groups=FICKLE, max_groups=self.most_groups),)
            troubled_until = self.provider.troubled_until
            self.provider = UnreliableMaker(self, self.dice)
            self.provider.troubled_until = troubled_until
            self.give_traits(dice)
        super().start(**settings)

    def give_traits(self, dice):
        """One type may never boot."""
        dud = dice.choice([None, None, "three", "six"])
        for source in FICKLE:
            for name, each in TYPES.items():
                group = made_like(self.cloud[source], each, ZONES[source]).name
                self.traits[group] = Traits(boot_seconds=math.inf if name == dud else dice.uniform(20, 90))
                if name == dud:
                    self.upset_until[group] = math.inf

    def fail_zone(self):
        """Groups that are made in the zone while it is down are upset too."""
        super().fail_zone()
        for source in FICKLE:
            for each in TYPES.values():
                name = made_like(self.cloud[source], each, ZONES[source]).name
                if ZONES[source] in self.zones.failed:
                    self.upset_until[name] = max(self.upset_until[name], self.upset_until[source])

    def kinds_of_event(self):
        return [*super().kinds_of_event(), self.change_load, self.upgrade, self.deny, self.switch]

    def upgrade(self):
        self.cloud.upgrade(self.dice.choice(FICKLE), f"image-{self.clock.now()}")

    def deny(self):
        self.provider.denies_until = self.clock.now() + self.dice.uniform(MINUTE, 10 * MINUTE)

    def switch(self):
        """Off, or on again."""
        rule = () if self.settings.provisioning else (Provisioning(groups=FICKLE, max_groups=self.most_groups),)
        self.process.settings = self.settings = replace(self.settings, provisioning=rule)

    def leaves_one_node(self, coming, pods, demand):
        """A made type is large enough for a whole workload, even while other workloads fill further nodes that come."""
        sizes, theirs = sorted(self.slots[name] for name in coming.elements()), {pod.workload for pod in pods}
        own = sum(pod.workload in theirs for pod in self.store.view().unbound.values())
        return bool(sizes) and sum(sizes[:-1]) <= max(demand - own, 0)

    def taint_by_hand(self, node):
        """In a node's first minute, nobody could tell that it did not come so. One group must stay fit to grow."""
        if node not in self.nodes("steady") or self.clock.now() > self.store.node(node).ready_changed + MINUTE:
            super().taint_by_hand(node)

    def calm(self):
        super().calm()
        self.check_following()
        self.check_leaks()

    def check_following(self):
        stale = [g.name for g in self.made() if self.cloud.templates[g.name] != self.cloud[g.made.source].template]
        self.safety.require(not (stale and self.settings.provisioning), RULE, f"{stale} lag their sources")
        self.run(0)

    def check_leaks(self):
        idle = {group.name for group in self.made() if not group.instances}
        self.run(HOUR + 5 * MINUTE if idle else 0)
        left = sorted(group.name for group in self.made() if group.name in idle and not group.instances)
        self.safety.require(not left, RULE, f"{left} are left empty")
        parts = sorted(self.cloud.templates.keys() - self.cloud._groups.keys())
        self.safety.require(not parts, RULE, f"the templates of {parts} have leaked")
        self.run(0)

    def check_write(self, write):
        group = self.cloud._groups.get(write.subject)
        if write.verb in (Verb.DELETE, Verb.FOLLOW) and group:
            self.safety.require(group.made, RULE, f"{write.verb} {group.name}, which has no mark")
        # A call that hung may arrive after anything.
        if write.verb is Verb.DELETE and group and write.at - write.sent < 1:
            self.safety.require(not group.instances, RULE, f"deleted {group.name}, which has instances")

    def check_groups(self):
        made = self.made()
        twice = [
            key for key, count in Counter((g.made.source, g.made.instance_type) for g in made).items() if count > 1
        ]
        self.safety.require(not twice, RULE, f"{twice} was made twice")
        self.safety.require(len(made) <= self.most_groups, RULE, f"{len(made)} groups, past maxGroups")
        for name in FICKLE:
            source, own = self.cloud[name], [group for group in made if group.made.source == name]
            cpus = sum(group.target * _cpus(group.made.instance_type) for group in own) + source.target * _cpus(name)
            self.safety.require(cpus <= source.max_size * _cpus(name), RULE, f"{name} is past its maximum")


def _cpus(type_name):
    return TYPES[type_name].resources["cpu"]
