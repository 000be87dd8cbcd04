"""A small random cluster, and the pods to be judged against it."""

from dataclasses import dataclass

from tests.scheduling import random_pods
from tests.scheduling.dice import EFFECTS, NODE_LABELS, NODE_NAMES, Dice
from tests.scheduling.random_storage import BETA_ZONE, LINGERING, Storage
from tests.support import objects
from trimtab.model.cluster.nodes import REGION, ZONE

PODS_JUDGED = 25


@dataclass
class Trial:
    """Objects with finalizers are to be deleted, so that they stay terminating. A `status` is to be set as given."""

    objects: list
    newcomers: list


def random_trial(seed):
    dice = Dice(seed)
    names = NODE_NAMES[: dice.randint(3, len(NODE_NAMES))]
    settled = [
        random_pods.resident(dice, f"resident-{number}", dice.namespace(), dice.choice(names))
        for number in range(dice.randint(len(names), 3 * len(names)))
    ]
    for pod in settled:
        pod["metadata"] |= dice.maybe(0.15, **LINGERING)
    settled += [
        random_pods.nominee(dice, f"nominee-{number}", dice.namespace(), dice.choice(names))
        for number in range(dice.randint(0, 2))
    ]
    newcomers = [random_pods.newcomer(dice, f"new-{number}", dice.namespace()) for number in range(PODS_JUDGED)]
    storage = Storage(dice, names)
    for pod in settled + newcomers:
        if dice.chance(dice.themed(0.22, resizes=0.05, spread=0.05, storage=0.8)):
            storage.mount(pod)
    nodes = [_node(dice, name) for name in names]
    for pod in newcomers:
        pod["spec"] |= dice.maybe(0.4, preemptionPolicy="Never")
    return Trial([*nodes, *settled, *storage.objects], newcomers)


def _node(dice, name):
    labels = dice.labels(NODE_LABELS, 0.88) | dice.maybe(0.4, **{REGION: dice.choice(("east", "west"))})
    labels |= dice.maybe(0.15, **{BETA_ZONE: dice.choice(NODE_LABELS[ZONE])})
    resources = {
        "pods": dice.choice(("3", "110", "110", "110", "110")),
        "ephemeral-storage": dice.choice(("5Gi", "20Gi")),
    }
    resources |= dice.maybe(0.6, **{random_pods.DEVICE: dice.choice(("1", "4"))})
    resources |= dice.maybe(0.6, **{"hugepages-2Mi": dice.choice(("64Mi", "1Gi"))})
    taints = [
        {"key": key, "value": dice.choice(("x", "y", "")), "effect": dice.choice(EFFECTS)}
        for key in ("team", "spot")
        if dice.chance(dice.themed(0.1, spread=0.2))
    ]
    size = {"cpu": dice.choice(("1500m", "2", "3", "4", "8")), "memory": dice.choice(("2Gi", "3Gi", "4Gi", "16Gi"))}
    node = objects.node(name, labels=labels, resources=resources, taints=taints, **size)
    node["spec"] |= dice.maybe(0.07, unschedulable=True)
    return node
