"""Plays one workload on a real control plane and in `trimtab simulate`, and compares what it costs.

    python -m benchmarks.simulate_vs_real [--steer true|false] [--keep FOLDER]

All pods start pending. Once the cluster is at rest, every Deployment is cut, and it comes to rest again. The simulation
gets the same flags, and a capture taken before trimtab starts. The exit status is 1 if the median of its seeds is over
5% from the real cost an hour at either rest.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import ALL_PODS, NODES
from tests.support.real.autoscaler import TRIMTAB, Autoscaler
from tests.support.real.control_plane import ControlPlane
from tests.support.real.kubelets import Kubelets
from tests.support.waiting import eventually
from trimtab.model.cluster.marks import REMOVAL
from trimtab.simulation.cloud.traits import Traits

API_VERSION = "trimtab.dev/v1alpha1"
TOLERANCE = 0.05
NODE_STARTUP_SECONDS = 6
SEEDS = 5
REST_SECONDS, LONGEST_PHASE_SECONDS = 35, 600
# Shorter than a rest, or a phase could end while consolidation is merely backed off.
SHORT_WAITS = (
    "--scale-down-delay-after-add=10s",
    "--initial-node-group-backoff-duration=10s",
    "--max-node-group-backoff-duration=15s",
)
# CPUs, GiB and dollars an hour.
GROUPS = {
    "general-4": (4, 16, 0.20),
    "general-8": (8, 32, 0.39),
    "compute-4": (4, 8, 0.17),
    "compute-8": (8, 16, 0.33),
    "memory-4": (4, 32, 0.25),
}
CONFIG = {
    "apiVersion": API_VERSION,
    "kind": "Config",
    "disruption": [
        {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "10s", "budgets": [{"nodes": "100%"}]}
    ],
}


class Phase(NamedTuple):
    seconds: int
    hourly_cost: float


def workload():
    """Deployments, each with the number that it is cut to."""
    dice = random.Random(1)
    for number in range(16):
        replicas, cpu, memory = dice.randint(6, 20), dice.randint(3, 26) * 100, dice.randint(1, 14) * 512
        deployment = objects.deployment(f"app-{number}", replicas, cpu=f"{cpu}m", memory=f"{memory}Mi")
        yield deployment, round(replicas * dice.uniform(0.3, 0.7))


def trimtab(*words):
    return subprocess.run([TRIMTAB, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def real(folder, flags):
    """How each phase ends. Leaves a capture in the folder."""
    with (
        ControlPlane(folder) as plane,
        Kubelets(plane.api, ready_after=NODE_STARTUP_SECONDS) as kubelets,
        ClusterApi(plane.api, kubelets) as cloud,
    ):
        for name, (cpus, gib, price) in GROUPS.items():
            size, tags = {"cpu": str(cpus), "memory": f"{gib}Gi"}, {"trimtab.dev/hourly-price": str(price)}
            cloud.add(name, bounds=(0, 100), capacity=size, annotations=tags)
        deployments = [(plane.api.create(deployment), cut) for deployment, cut in workload()]
        wanted = sum(deployment["spec"]["replicas"] for deployment, _ in deployments)
        eventually(lambda: len(plane.api.items(ALL_PODS)) == wanted, timeout=120, every=1)
        connection = ("--cloud-provider=clusterapi", f"--kubeconfig={plane.kubeconfig}")
        (folder / "capture.json").write_text(trimtab("capture", *connection))

        def is_busy(pods):
            draining = any(REMOVAL in node["metadata"].get("annotations", {}) for node in plane.api.items(NODES))
            return draining or len(kubelets.running()) != pods

        def phase(pods):
            start = changed = time.monotonic()
            machines = set()
            while time.monotonic() < changed + REST_SECONDS:
                time.sleep(2)
                before, machines = machines, set(cloud.launched) - set(cloud.deleted)
                if machines != before or is_busy(pods):
                    changed = time.monotonic()
                if changed > start + LONGEST_PHASE_SECONDS:
                    sys.exit(f"the real cluster is not at rest after {LONGEST_PHASE_SECONDS} s")
            prices = (price for name, (*_, price) in GROUPS.items() for each in machines if each.startswith(name))
            return Phase(round(time.monotonic() - start), sum(prices))

        with Autoscaler(folder / "trimtab.log", *connection, *flags):
            grown = phase(wanted)
            for deployment, cut in deployments:
                plane.api.scale(deployment, cut)
            return grown, phase(sum(cut for _, cut in deployments))


def simulated(folder, flags, phases, seed):
    """The cost an hour at the end of each phase. Simulated instances take time to terminate, which is allowed for."""
    growing, shrinking = (phase.seconds + Traits.termination_seconds for phase in phases)
    changes = [
        {"at": f"{growing}s", "workloads": f"default/{deployment['metadata']['name']}", "replicas": cut}
        for deployment, cut in workload()
    ]
    timeline = {"duration": f"{growing + shrinking}s", "nodeStartup": f"{NODE_STARTUP_SECONDS}s", "changes": changes}
    (folder / "timeline.json").write_text(json.dumps({"apiVersion": API_VERSION, "kind": "Timeline"} | timeline))
    inputs = (f"--filename={folder}/capture.json", f"--timeline={folder}/timeline.json")
    (run,) = json.loads(trimtab("simulate", *inputs, *flags, f"--seed={seed}", "--output=json"))["runs"]
    grown = [sample for sample in run["samples"] if sample["seconds"] < growing][-1]
    return grown["hourlyCost"], run["samples"][-1]["hourlyCost"]


def compare(folder, steer):
    """Prints a row for each phase, and returns the largest difference."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    flags = (f"--steer={steer}", f"--config={folder}/config.json", *SHORT_WAITS)
    phases = real(folder, flags)
    by_phase = zip(*(simulated(folder, flags, phases, seed) for seed in range(SEEDS)), strict=True)
    differences = []
    for name, phase, costs in zip(("growing", "shrinking"), phases, by_phase, strict=True):
        median, spread = statistics.median(costs), f"${min(costs):.2f} to ${max(costs):.2f}"
        differences.append(median / phase.hourly_cost - 1)
        print(f"| {steer} | {name} | ${phase.hourly_cost:.2f} | ${median:.2f} | {differences[-1]:+.1%} | {spread} |")
    return max(map(abs, differences))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steer", choices=("true", "false"), help="the default is one run of each")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the logs, capture and timeline here")
    arguments = parser.parse_args()
    print(f"| `--steer` | After | Real | Simulated | Difference | Range of {SEEDS} seeds |\n|-|-|-|-|-|-|")
    with tempfile.TemporaryDirectory() as scratch:
        modes = [arguments.steer] if arguments.steer else ["true", "false"]
        worst = max(compare((arguments.keep or Path(scratch)) / f"steer-{steer}", steer) for steer in modes)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
