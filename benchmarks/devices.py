"""How long a plan takes for pods with DRA claims.

    python -m benchmarks.devices

500 nodes have 8 devices each, in four models, and half of the devices are in use. The pending pods have a claim each,
from templates that mix counts, selectors, alternatives and constraints. Building the cluster is not timed.
"""

import random
import time

from tests.support import devices
from tests.support.builders import NOW, group, pod, snapshot
from tests.support.devices import at_least, attribute, decoded, wanted
from trimtab.model.cluster.pods import DeviceClaim
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.scheduling.devices.selectors import evaluate

NODES, PER_NODE, CLAIMS = 500, 8, 2000
MOST_SECONDS, MOST_GROWTH = 5, 12
# Memory, and dollars an hour for a node.
MODELS = {"t4": ("16Gi", 8), "l4": ("24Gi", 13), "a100": ("40Gi", 22), "h100": ("80Gi", 55)}
SPECS = {
    "any": ([wanted()], None),
    "large": ([wanted(1, at_least("40Gi"))], None),
    "l4": ([wanted(1, f"{attribute('model')} == 'l4'")], None),
    "pair": ([wanted(2)], "numa"),
    "four": ([wanted(4, at_least("24Gi"))], "numa"),
    "either": ([[wanted(1, at_least("80Gi")), wanted(2, at_least("40Gi"))]], None),
}
WEIGHTS = (10, 4, 4, 3, 1, 2)


def user(name, app, template, node=None, **size):
    claims = {"device_claims": (DeviceClaim("gpu", template=template),), "made_claims": (("gpu", name),)}
    return pod(name, app=app, node=node, **claims, **size)


def cluster(claims):
    rng, groups, pods = random.Random(0), [], []
    objects = [devices.claim_template(name, *requests, match=match) for name, (requests, match) in SPECS.items()]
    for model, (memory, price) in MODELS.items():
        names = [f"{model}-{number}" for number in range(NODES // len(MODELS))]
        groups.append(group(model, cpu=96, memory="768Gi", price=price, nodes=names, max_size=5000))
        for node in names:
            own = [
                devices.device(f"gpu-{n}", memory, model=model, numa=n // 4, uuid=f"{node}-{n}")
                for n in range(PER_NODE)
            ]
            objects.append(devices.resource_slice(node, own))
            for each in rng.sample(own, PER_NODE // 2):
                name = f"{node}-{each['name']}"
                objects.append(devices.allocated(devices.claim(name, wanted()), node, [each["name"]], name))
                pods.append(user(name, f"running{rng.randrange(50)}", "any", node, cpu=4))
    apps = [(rng.choices(list(SPECS), WEIGHTS)[0], rng.choice((2, 4, 8))) for _ in range(100)]
    for number in range(claims):
        (template, cpu), name = apps[number % len(apps)], f"pending-{number}"
        objects.append(devices.claim(name, *SPECS[template][0], match=SPECS[template][1]))
        pods.append(user(name, f"app{number % len(apps)}", template, cpu=cpu, memory=f"{4 * cpu}Gi"))
    return snapshot(groups, decoded(devices.device_class(), *objects), pods)


def measure(claims):
    # The larger case needs more CPUs than the default --cores-total.
    seen, settings = cluster(claims), Settings(cores_total=(0, 10**12))
    evaluate.cache_clear()
    start, cpu = time.perf_counter(), time.process_time()
    plan = with_lower_bound(decide(seen, settings, NOW), seen, settings)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    placed = len(plan.pending_placements)
    print(f"{claims:,} claims: {seconds:.2f} s, {cpu:.2f} s of CPU; {placed:,} placed, {len(plan.add):,} nodes added")
    assert placed == claims
    return cpu


if __name__ == "__main__":
    few, many = measure(CLAIMS), measure(10 * CLAIMS)
    print(f"Ten times the claims take {many / few:.1f} times the CPU")
    raise SystemExit(few > MOST_SECONDS or many > MOST_GROWTH * few)
