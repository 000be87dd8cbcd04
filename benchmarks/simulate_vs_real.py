"""Plays one workload on a real control plane and in `trimtab simulate`, and compares what it costs.

    python -m benchmarks.simulate_vs_real [--phase-seconds 120]

All pods start pending. Halfway through, every Deployment is cut. The simulation gets a capture of the real cluster,
taken before trimtab starts, and the same flags. It exits with 1 if a cost at the end differs by more than 5%.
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
from tests.support.api import ALL_PODS
from tests.support.autoscaler import TRIMTAB, Autoscaler
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.control_plane import ControlPlane
from tests.support.kubelets import Kubelets
from tests.support.waiting import eventually

API_VERSION = "trimtab.dev/v1alpha1"
TOLERANCE = 0.05
NODE_STARTUP_SECONDS = 6
SEEDS = 5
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


def workload():
    """Deployments, each with the number that it is cut to."""
    dice = random.Random(1)
    for number in range(16):
        replicas, cpu, memory = dice.randint(6, 20), dice.randint(3, 26) * 100, dice.randint(1, 14) * 512
        deployment = objects.deployment(f"app-{number}", replicas, cpu=f"{cpu}m", memory=f"{memory}Mi")
        yield deployment, round(replicas * dice.uniform(0.3, 0.7))


def trimtab(*words):
    return subprocess.run([TRIMTAB, *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def real(folder, flags, phase_seconds):
    """The cost an hour at the end of each phase, and the total paid. Leaves a capture in the folder."""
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

        def hourly_cost():
            machines = set(cloud.launched) - set(cloud.deleted)
            return sum(price for name, (*_, price) in GROUPS.items() for each in machines if each.startswith(name))

        def phase(pods):
            paid, last = 0, time.monotonic()
            end = last + phase_seconds
            while last < end:
                time.sleep(0.25)
                paid, last = paid + hourly_cost() * (time.monotonic() - last) / 3600, time.monotonic()
            if (running := len(kubelets.running())) != pods:
                sys.exit(f"{running} of {pods} pods run at the end of a phase; raise --phase-seconds")
            return hourly_cost(), paid

        with Autoscaler(folder / "trimtab.log", *connection, *flags):
            eventually(lambda: cloud.launched, timeout=60)
            grown, paid_growing = phase(wanted)
            for deployment, cut in deployments:
                plane.api.scale(deployment, cut)
            shrunk, paid_shrinking = phase(sum(cut for _, cut in deployments))
        return grown, shrunk, paid_growing + paid_shrinking


def simulated(folder, flags, phase_seconds, seed):
    changes = [
        {"at": f"{phase_seconds}s", "workloads": f"default/{deployment['metadata']['name']}", "replicas": cut}
        for deployment, cut in workload()
    ]
    timeline = {"duration": f"{2 * phase_seconds}s", "nodeStartup": f"{NODE_STARTUP_SECONDS}s", "changes": changes}
    (folder / "timeline.json").write_text(json.dumps({"apiVersion": API_VERSION, "kind": "Timeline"} | timeline))
    inputs = (f"--filename={folder}/capture.json", f"--timeline={folder}/timeline.json")
    (run,) = json.loads(trimtab("simulate", *inputs, *flags, f"--seed={seed}", "--output=json"))["runs"]
    halfway = [sample for sample in run["samples"] if sample["seconds"] < phase_seconds][-1]
    return halfway["hourlyCost"], run["samples"][-1]["hourlyCost"], run["paid"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--phase-seconds", type=int, default=120)
    phase_seconds = parser.parse_args().phase_seconds
    worst = 0
    print(
        f"| Steering | Figure | Real | Simulated | Difference | Range over {SEEDS} seeds |\n|---|---|---|---|---|---|"
    )
    for steer in ("true", "false"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "config.json").write_text(json.dumps(CONFIG))
            flags = (f"--steer={steer}", f"--config={folder}/config.json", "--scale-down-delay-after-add=10s")
            measured = real(folder, flags, phase_seconds)
            predictions = [simulated(folder, flags, phase_seconds, seed) for seed in range(SEEDS)]
        figures = ("$ an hour, grown", "$ an hour, at the end", "$ paid")
        for figure, truth, guesses in zip(figures, measured, zip(*predictions, strict=True), strict=True):
            spread = f"{min(guesses):.3f} to {max(guesses):.3f}"
            print(f"| {steer} | {figure} | {truth:.3f} | {guesses[0]:.3f} | {guesses[0] / truth - 1:+.1%} | {spread} |")
        worst = max(worst, abs(predictions[0][1] / measured[1] - 1))
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
