"""Seeded choices, from vocabularies so small that objects often meet."""

import random

from trimtab.model.cluster.nodes import HOSTNAME, ZONE

NAMESPACES = {"red": {"env": "prod"}, "green": {"env": "prod"}, "blue": {"env": "test"}}
NODE_NAMES = tuple(f"n{number}" for number in range(7))
NODE_LABELS = {ZONE: ("a", "b", "c"), "rack": ("r1", "r2"), "cores": ("2", "8", "16", "many")}
POD_LABELS = {"app": ("web", "db", "cache"), "rev": ("1", "2")}
TOPOLOGY_KEYS = (HOSTNAME, ZONE, ZONE, "rack")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


class Dice(random.Random):
    """Some rules matter only where a cluster has much of one thing, so most seeds have a theme."""

    def __init__(self, seed):
        super().__init__(seed)
        self._theme = (None, "spread", "resizes", "storage")[seed % 4]

    def themed(self, usually, **by_theme):
        return by_theme.get(self._theme, usually)

    def chance(self, probability):
        return self.random() < probability

    def maybe(self, probability, **fields):
        """The fields, or none of them."""
        return fields if self.chance(probability) else {}

    def some(self, choices, most=2):
        return self.sample(list(choices), self.randint(1, min(most, len(choices))))

    def several(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def labels(self, vocabulary, probability):
        return {key: self.choice(values) for key, values in vocabulary.items() if self.chance(probability)}

    def namespace(self):
        return self.choices(list(NAMESPACES), self.themed((6, 2, 1), spread=(20, 1, 1)))[0]

    def expression(self, vocabulary, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self.choice(list(vocabulary)), self.choice(operators)
        values = self.some(vocabulary[key]) if operator.endswith("In") else []
        return {"key": key, "operator": operator, "values": values}

    def node_term(self):
        if self.chance(0.05):
            return {}
        comparison = {"key": "cores", "operator": self.choice(("Gt", "Lt")), "values": [self.choice(("2", "8", "x"))]}
        name = {"key": "metadata.name", "operator": self.choice(("In", "NotIn")), "values": [self.choice(NODE_NAMES)]}
        expressions = self.several(lambda: comparison if self.chance(0.25) else self.expression(NODE_LABELS))
        return self.maybe(0.9, matchExpressions=expressions) | self.maybe(0.2, matchFields=[name])
