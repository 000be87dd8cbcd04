"""The simulated cloud, behind a plugin that has bugs."""

import math
from collections import defaultdict
from dataclasses import replace

from trimtab.model.errors import ProviderError
from trimtab.model.groups import InstanceState

# A controller that nothing disturbs has by then listed the group, and stored what it saw.
NOTICE_SECONDS = 30


class Unreliable:
    def __init__(self, sim, dice):
        self.sim, self.dice = sim, dice
        self.garbles_until = 0
        # By group: until when it will not give capacity up, and until when and how it ignores delete marks.
        self.keeps_until = defaultdict(float)
        self.ignores = defaultdict(lambda: (0, None))
        # By group and instance: the process whose request cost another instance, or infinity once all must know.
        self.missed = defaultdict(dict)
        self.troubled_until = lambda group: -math.inf
        self.grow = sim.cloud.grow

    def garble(self, seconds):
        self.garbles_until = self.sim.clock.now() + seconds
        self.nonsense = self.dice.choice(
            [
                lambda groups: None,
                lambda groups: ["a group"],
                lambda groups: groups["no such key"],
                lambda groups: [*groups, *groups],
                lambda groups: [replace(group, target=-1) for group in groups],
            ]
        )

    def ignore_marks(self, group, seconds, *, takes_another):
        self.ignores[group] = self.sim.clock.now() + seconds, takes_another

    def groups(self):
        groups = self.sim.cloud.groups()
        return self.nonsense(groups) if self.sim.clock.now() < self.garbles_until else groups

    def give_up(self, group, count):
        if self.sim.clock.now() < self.keeps_until[group.name]:
            raise ProviderError("the cloud might terminate an instance of its own choosing")
        self.sim.cloud.give_up(group, count)

    def alive(self, group):
        return [i.id for i in self.sim.cloud[group].instances if i.state is not InstanceState.DELETING]

    def remove(self, group, instance):
        sim, name = self.sim, group.name
        alive, missed = self.alive(name), self.missed[name]
        known = any(missed.get(each) == math.inf for each in alive)
        again = instance in alive and missed.get(instance) == sim.process.number
        sim.safety.require(not (known or again), 1, f"shrank {name} again, after it had taken the wrong instance")
        until, takes_another = self.ignores[name]
        others = [each for each in alive if each != instance]
        if sim.clock.now() >= until or instance not in alive or (takes_another and not others):
            sim.cloud.remove(group, instance)
            return
        sim.safety.removed_nodes.discard(instance)
        if takes_another:
            # One that trimtab is removing too would be no loss, and could not be told from a request that worked.
            staying = [each for each in others if each not in sim.marked() and sim.store.node(each)]
            if staying:
                self.take(group, self.dice.choice(staying), instance)

    def take(self, group, victim, instance):
        sim, process, now = self.sim, self.sim.process, self.sim.clock.now()

        def noticed():
            if process.running and self.troubled_until(group.name) < now:
                self.missed[group.name][instance] = math.inf

        sim.cloud.remove(group, victim)
        self.missed[group.name][instance] = process.number
        sim.clock.after(NOTICE_SECONDS, noticed)
