"""How long `trimtab plan` takes with its opportunities, and how near its promise is to what `simulate` reaches.

python -m benchmarks.opportunities [NODES ...]     times, on generated EKS dumps with 30 pods a node
python -m benchmarks.opportunities --promise DUMP  the promises for a dump, each beside a simulation
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import objects
from tests.support.dumps import NOW, ZONE, replicas, strict_budget

PODS_PER_NODE = 30
ZONES = [f"us-east-1{letter}" for letter in "abc"]
FLAGS = {"atRest": [], "consolidation": ["--consolidate"], "instanceTypes": ["--consolidate", "--provision"]}
ANY_TYPE = {"apiVersion": "trimtab.dev/v1alpha1", "kind": "Config", "provisioning": [{"instanceTypes": ["*"]}]}


def node(number):
    labels = {
        "eks.amazonaws.com/nodegroup": f"general-{number % 3}",
        "node.kubernetes.io/instance-type": "m5.4xlarge",
        "topology.kubernetes.io/region": "us-east-1",
        ZONE: ZONES[number % 3],
    }
    return objects.node(f"node-{number}", cpu="15890m", memory="57Gi", labels=labels, provider_id=f"aws:///{number}")


def workloads(nodes, rng):
    """Of 2 to 60 replicas, scattered as a scheduler would. Some spread over zones, and a few block their nodes."""
    slots = []
    for _ in range(PODS_PER_NODE):
        slots += rng.sample([f"node-{number}" for number in range(nodes)], nodes)
    for number in range(len(slots)):
        app, is_database = f"app-{number}", number % 40 == 7
        homes = [slots.pop() for _ in range(min(3 if is_database else rng.randint(2, 60), len(slots)))]
        if not homes:
            return
        size = {"cpu": f"{rng.randrange(100, 700, 50)}m", "memory": f"{rng.randrange(128, 2048, 128)}Mi"}
        spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spread["labelSelector"] = {"matchLabels": {"app": app}}
        rules = {"topologySpreadConstraints": [spread]} if number % 6 == 0 else {}
        yield from replicas(app, homes, kind="StatefulSet" if is_database else "ReplicaSet", **size, **rules)
        yield from strict_budget(app) if is_database else ()


def trimtab(*words):
    """What it printed, and the seconds that it took."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "trimtab", *map(str, words), "-o", "json", f"--now={NOW}"]
    printed = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return printed, time.perf_counter() - began


def figures(plan):
    return {"atRest": plan["atRest"]} | {each["kind"]: each for each in plan["opportunities"]}


def write_dump(nodes, path):
    items = [*map(node, range(nodes)), *workloads(nodes, random.Random(1))]
    path.write_text(json.dumps({"kind": "List", "items": items}))


def times(sizes):
    print("| Nodes | Seconds | Without opportunities | Any EC2 type | And --consolidate | Shares of the cost now |")
    print("|---|---|---|---|---|---|")
    for nodes in sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_dump(nodes, dump := Path(folder) / "cluster.json")
            (config := Path(folder) / "config.json").write_text(json.dumps(ANY_TYPE))
            variants = [], ["--opportunities=false"], ["--config", config], ["--config", config, "--consolidate"]
            runs = [trimtab("plan", "-f", dump, *flags) for flags in variants]
        plan, seconds = runs[0][0], " | ".join(f"{took:.1f}" for _, took in runs)
        shares = (
            f"{kind} {each['hourlyCost'] / plan['hourlyCost']['before']:.2f}{' (cut short)' * each['cutShort']}"
            for kind, each in figures(plan).items()
        )
        print(f"| {nodes} | {seconds} | {', '.join(shares)} |", flush=True)


def promises(dump):
    print("| Flags | Promised | Simulated | Difference |\n|---|---|---|---|")
    promised, cost = figures(trimtab("plan", "-f", dump)[0]), None
    for kind, flags in FLAGS.items():
        # A change that is not listed promises no saving.
        cost = promised[kind]["hourlyCost"] if kind in promised else cost
        reached = trimtab("simulate", "-f", dump, *flags)[0]["runs"][0]["samples"][-1]["hourlyCost"]
        print(f"| {' '.join(flags) or 'none'} | {cost:.3f} | {reached:.3f} | {cost / reached - 1:+.1%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nodes", type=int, nargs="*", default=[30, 100, 5000])
    parser.add_argument("--promise", metavar="DUMP")
    given = parser.parse_args()
    if given.promise:
        promises(given.promise)
    else:
        times(given.nodes)


if __name__ == "__main__":
    main()
