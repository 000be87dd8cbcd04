"""Cost over the proven bound, time and peak memory of a decision, on generated clusters.

    python -m benchmarks.planner [NAME ...]

Each case runs in a process of its own, so that peak memory is its alone. Building the cluster is not timed.
"""

import dataclasses
import multiprocessing
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from msgspec.structs import replace

from tests.support.builders import NOW, group, pod, shape, snapshot
from trimtab.model.cluster.index import ClusterIndex
from trimtab.model.cluster.nodes import HOSTNAME, ZONE
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import PodTerm, Spread
from trimtab.model.cluster.selectors import Selector
from trimtab.model.policy import Consolidation, Policy
from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.expanders import LEAST_WASTE
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.plugin.offers import with_offers

ZONES = "abc"
PODS_PER_NODE = 30
# GiB for each core, and dollars an hour for each core.
FAMILIES = {"compute": (2, 0.0425), "general": (4, 0.048), "memory": (8, 0.063)}
AGENT = Controller(kind="DaemonSet", name="agent", template=shape("agent", cpu="200m", memory="400Mi"))


def machine(name, cores, gib, price, zone, nodes=()):
    size = {"cpu": f"{cores * 990}m", "memory": f"{int(gib * 950)}Mi"}
    return group(name, **size, zone=zone, price=price, nodes=nodes, max_size=5000)


def usual_groups(nodes=0):
    """Twelve types in three zones. The nodes are shared among the 16-core groups."""
    kinds = [(family, cores, zone) for family in FAMILIES for cores in (4, 8, 16, 32) for zone in ZONES]
    homes = [kind for kind in kinds if kind[1] == 16]
    for kind in kinds:
        family, cores, zone = kind
        names = [f"node-{i:05}" for i in range(homes.index(kind), nodes, len(homes))] if kind in homes else []
        gib, price = FAMILIES[family]
        yield machine(f"{family}-{cores}-{zone}", cores, cores * gib, cores * price, zone, names)


def many_groups(count, rng):
    for number in range(count):
        cores, gib = rng.choice([4, 8, 16, 24, 32, 48, 64]), rng.uniform(2, 8)
        price = cores * (0.035 + 0.0035 * gib) * rng.uniform(0.9, 1.2)
        yield machine(f"group-{number}", cores, cores * gib, price, ZONES[number % 3])


def rules(app, number, every):
    """Of every so many apps, one spreads over zones and one keeps to a pod a node."""
    own = Selector.of({"app": app})
    choices = [{"spread": (Spread(ZONE, own),)}, {"anti_affinity": (PodTerm(HOSTNAME, own, ("default",)),)}]
    return choices[number % every] if number % every < 2 else {}


def replicas(app, homes, **fields):
    first = pod(f"{app}-0", app=app, node=homes[0], **fields)
    return [replace(first, name=f"{app}-{i}", uid=f"{app}-{i}", node=home) for i, home in enumerate(homes)]


def running(nodes, per_node, rng):
    slots = [f"node-{i % nodes:05}" for i in range(nodes * per_node)]
    for number in range(len(slots) // PODS_PER_NODE):
        app, homes = f"app-{number}", slots[number * PODS_PER_NODE : (number + 1) * PODS_PER_NODE]
        size = {"cpu": f"{rng.randrange(430, 530, 10)}m", "memory": f"{rng.randrange(640, 896, 32)}Mi"}
        yield from replicas(app, homes, **size, **rules(app, number, 6))


def pending(count, per_app, rng, every=6):
    for number in range(count // per_app):
        app, cpu = f"burst-{number}", rng.randrange(2000, 4001, 500) if per_app > 1 else rng.randint(100, 4000)
        size = {"cpu": f"{cpu}m", "memory": f"{int(cpu * rng.uniform(1, 6))}Mi"}
        yield from replicas(app, [None] * per_app, **size, **(rules(app, number, every) if per_app > 1 else {}))


def spread_widely(count):
    """One Deployment that spreads over zones and over nodes, so that each replica takes a node."""
    own = Selector.of({"app": "wide"})
    return replicas(
        "wide", [None] * count, cpu="500m", memory="512Mi", spread=(Spread(ZONE, own), Spread(HOSTNAME, own))
    )


def busy_cluster(nodes, burst, rng):
    return snapshot(list(usual_groups(nodes)), AGENT, [*running(nodes, PODS_PER_NODE, rng), *pending(burst, 50, rng)])


def on_spot(world):
    """Each type is a pool in each zone, and each zone is a tenth dearer than the last."""

    def spot(each):
        kind, _, zone = each.name.rpartition("-")
        listed = dataclasses.replace(each.listed, template=dataclasses.replace(each.listed.template, spot=True))
        price = each.hourly_price * (0.3 + 0.03 * ZONES.index(zone))
        return dataclasses.replace(each, listed=listed, instance_type=kind, hourly_price=price)

    return replace(world, groups=tuple(map(spot, world.groups)))


def on_ec2(world):
    """Each group has the EC2 type of its family and size, and its price."""
    plugins, letters = Plugins.load(), {"compute": "c", "general": "m", "memory": "r"}

    def typed(each):
        family, cores, _ = each.name.split("-")
        name = f"{letters[family]}6i.{int(cores) // 4}xlarge".replace(".1x", ".x")
        listed = dataclasses.replace(
            each.listed, template=dataclasses.replace(each.listed.template, instance_type=name)
        )
        return describe(listed, plugins, Settings())

    return replace(world, groups=tuple(map(typed, world.groups)))


CASES = {
    "50 nodes, 100 pending": partial(busy_cluster, 50, 100),
    "500 nodes, 500 pending": partial(busy_cluster, 500, 500),
    "500 spot nodes, 500 pending": lambda rng: on_spot(busy_cluster(500, 500, rng)),
    "5000 pods, 36 spot pools": lambda rng: on_spot(busy_cluster(0, 5000, rng)),
    "1000 nodes, 2000 pending, any EC2 type": lambda rng: on_ec2(busy_cluster(1000, 2000, rng)),
    "5000 nodes, 5000 pending": partial(busy_cluster, 5000, 5000),
    "5000 nodes, 100 pending, warm": partial(busy_cluster, 5000, 100),
    "5000 pods, all different": lambda rng: snapshot(list(usual_groups()), AGENT, list(pending(5000, 1, rng))),
    "5000 pods, 500 groups": lambda rng: snapshot(list(many_groups(500, rng)), AGENT, list(pending(5000, 50, rng))),
    "5000 pods, all spread or apart": lambda rng: snapshot(
        list(usual_groups()), AGENT, list(pending(5000, 25, rng, 2))
    ),
    "10000 replicas, spread by zone and node": lambda _: snapshot(list(usual_groups()), AGENT, spread_widely(10_000)),
    "5000 half-empty nodes, consolidated": lambda rng: snapshot(
        list(usual_groups(5000)), AGENT, list(running(5000, 15, rng))
    ),
}


def warmed(world):
    """A function that takes the pending pods in, as a watch would, and returns the snapshot that has them."""
    index, cluster = ClusterIndex(), world.cluster
    for each in (*cluster.nodes.values(), *cluster.controllers.values(), *(p for p in cluster.pods() if p.node)):
        index.put(each)
    index.view()

    def arrive():
        for each in cluster.unbound.values():
            index.put(each)
        return replace(world, cluster=index.view())

    return arrive


def measure(name):
    world = CASES[name](random.Random(1))
    policies = (Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED),) if "consolidated" in name else ()
    provisioning = (Provisioning(instance_types=("*",)),) if "any EC2 type" in name else ()
    settings = Settings(policies=policies, provisioning=provisioning)
    current = warmed(world) if "warm" in name else lambda: world
    plugins = Plugins.load() if provisioning else Plugins()
    began = time.perf_counter()
    plan = decide(with_offers(current(), plugins, settings), settings, NOW)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    if policies:
        saved = f"{len(plan.remove)} nodes go, saving {1 - plan.cost_after / plan.cost_before:.1%}"
        return f"| {name} | {saved} | | {seconds:.2f} | {peak} |"
    if plan.unschedulable:
        raise SystemExit(f"{name}: {len(plan.unschedulable)} pods got no node")
    # The running pods stay put, so the fair yardstick is the bound for the pending pods alone.
    alone = snapshot([emptied(each) for each in world.groups], AGENT, list(world.cluster.unbound.values()))
    alone = with_offers(alone, plugins, settings)
    bound = with_lower_bound(decide(alone, settings, NOW), alone, settings).lower_bound
    greedy = decide(world, settings, NOW, [LEAST_WASTE])
    ours, theirs = ((each.cost_after - each.cost_before) / bound for each in (plan, greedy))
    return f"| {name} | {ours:.3f} | {theirs:.3f} | {seconds:.2f} | {peak} |"


def emptied(each):
    return dataclasses.replace(each, listed=dataclasses.replace(each.listed, instances=(), target=0))


def main():
    print("| Case | Cost over bound | With `least-waste` | Seconds | Peak MiB |\n|---|---|---|---|---|")
    chosen = [name for name in CASES if not sys.argv[1:] or any(word in name for word in sys.argv[1:])]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for row in pool.map(measure, chosen):
            print(row, flush=True)


if __name__ == "__main__":
    main()
