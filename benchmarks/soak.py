"""Runs the real `trimtab run` under pod and node churn, and checks that it leaks nothing.

    python -m benchmarks.soak 30m

Threads and sockets come and go with the work, so the process is measured at rest: after a warm-up of a sixth of the
duration, and after the churn that follows it. The exit status is 1 if between the two memory grew by 10% or more,
or threads or sockets grew at all.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
import urllib3

from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import Api
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS, QUICK, Autoscaler
from tests.support.real.control_plane import CONTROLLERS, ControlPlane
from tests.support.real.kubelets import Kubelets
from tests.support.waiting import eventually
from trimtab.model.times import parse_duration

_STEP_SECONDS = 2
_SAMPLES_PER_SECOND = 5
# Deployments alive at each step of a cycle: the cluster grows, and then shrinks through drains.
_CYCLE = (2, 4, 6, 8, 10, 10, 10, 8, 5, 3, 2, 2, 2, 2, 2)
# Long enough for the last drains to end and for idle connections to be closed after them.
_REST_SECONDS = 45
_MOST_MEMORY_GROWTH = 1.1
# One group is consolidated and the others follow Cluster Autoscaler's rules, so that both paths run.
_CONFIG = """
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption:
- {groups: ["*/cpu-8"], consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 1s, budgets: [{nodes: 50%}]}
"""


class Sample(NamedTuple):
    mib: float
    threads: int
    sockets: int


def churn(api: Api, seed: int) -> Iterator[None]:
    """Each step replaces the oldest Deployment with one never seen before, so no name or shape comes back."""
    dice, serial, alive = random.Random(seed), itertools.count(), deque()
    for wanted in itertools.cycle(_CYCLE):
        while len(alive) >= wanted:
            api.delete(alive.popleft(), propagationPolicy="Background")
        while len(alive) < wanted:
            size = {"cpu": f"{dice.randint(200, 1500)}m", "memory": f"{dice.randint(100, 3000)}Mi"}
            alive.append(api.create(objects.deployment(f"app-{next(serial)}", dice.randint(2, 8), **size)))
        yield


def observe(trimtab: Autoscaler, seconds: int) -> list[Sample]:
    process, samples = psutil.Process(trimtab.pid), []
    for _ in range(seconds * _SAMPLES_PER_SECOND):
        time.sleep(1 / _SAMPLES_PER_SECOND)
        if not trimtab.running:
            sys.exit(f"trimtab exited:\n{trimtab.log(last=20)}")
        sockets = len(process.net_connections("all"))
        samples.append(Sample(process.memory_info().rss / 2**20, process.num_threads(), sockets))
    return samples


def under_load(trimtab: Autoscaler, load: Iterator[None], seconds: float) -> list[Sample]:
    """Whole cycles, so that each rest finds the cluster at the same size."""
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in itertools.islice(load, len(_CYCLE)):
            for path in ("/metrics", "/health-check"):
                if (status := urllib3.request("GET", f"http://{trimtab.address}{path}").status) != 200:
                    sys.exit(f"{path} answered {status}:\n{trimtab.log(last=20)}")
            samples += observe(trimtab, _STEP_SECONDS)
        print(f"{max(end - time.monotonic(), 0):5.0f} s to go, {samples[-1].mib:.1f} MiB", file=sys.stderr)
    return samples


def at_rest(trimtab: Autoscaler) -> Sample:
    """The lowest levels that last a second. A watch that reconnects dips for less."""
    samples = observe(trimtab, _REST_SECONDS)
    seconds = (highest(samples[end - _SAMPLES_PER_SECOND : end]) for end in range(_SAMPLES_PER_SECOND, len(samples)))
    _, threads, sockets = map(min, zip(*seconds, strict=True))
    return Sample(samples[-1].mib, threads, sockets)


def highest(samples: Sequence[Sample]) -> Sample:
    return Sample(*map(max, zip(*samples, strict=True)))


def soak(seconds: float, seed: int, folder: Path) -> tuple[Sample, Sample, Sample]:
    """The levels after the warm-up, at the end, and at their peak between the two."""
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(folder, controllers=(*CONTROLLERS, "garbagecollector")))
        kubelets = stack.enter_context(Kubelets(plane.api))
        capi = stack.enter_context(ClusterApi(plane.api, kubelets))
        for cpus in (2, 4, 8):
            capi.add(f"cpu-{cpus}", bounds=(0, 50), capacity={"cpu": str(cpus), "memory": f"{cpus * 4}Gi"})
        kubeconfig = plane.user("trimtab", [*AUTOSCALER_RIGHTS, *capi.dialect.rights()])
        config = folder / "config.yaml"
        config.write_text(_CONFIG)
        flags = ("--cloud-provider=clusterapi", f"--kubeconfig={kubeconfig}", f"--config={config}", *QUICK)
        trimtab = stack.enter_context(Autoscaler(folder / "trimtab.log", *flags))
        eventually(lambda: trimtab.events("now the leader"), "trimtab to start")

        load = churn(plane.api, seed)
        under_load(trimtab, load, seconds / 6)
        warm, launched, removed = at_rest(trimtab), len(capi.launched), len(capi.deleted)
        peak = highest(under_load(trimtab, load, seconds))
        end, launched, removed = at_rest(trimtab), len(capi.launched) - launched, len(capi.deleted) - removed

        print(f"After the warm-up: {launched} nodes launched, {removed} removed")
        evictions, cpu = len(trimtab.events("Evicted a pod")), sum(psutil.Process(trimtab.pid).cpu_times()[:2])
        print(f"In all: {evictions} evictions, {cpu:.0f} CPU-seconds")
        if errors := [record for record in trimtab.events() if record["level"] == "error"]:
            sys.exit(f"trimtab logged {len(errors)} errors. The first: {errors[0]}")
        if kubelets.killed_undrained:
            sys.exit(f"nodes were removed under the pods {kubelets.killed_undrained}")
        if not removed:
            sys.exit(f"no node was removed, so the run shows nothing:\n{trimtab.log(last=20)}")
    return warm, end, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("duration", nargs="?", type=parse_duration, default="30m")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.duration <= 0:
        parser.error("the duration must be above 0")
    with tempfile.TemporaryDirectory() as folder:
        warm, end, peak = soak(arguments.duration, arguments.seed, Path(folder))
    print(f"{'':8}{'warm':>8}{'end':>8}{'peak':>8}")
    for name, *figures in zip(Sample._fields, warm, end, peak, strict=True):
        print(f"{name:8}" + "".join(f"{round(figure, 1):8}" for figure in figures))
    grew = (end.mib >= _MOST_MEMORY_GROWTH * warm.mib, end.threads > warm.threads, end.sockets > warm.sockets)
    leaking = ", ".join(itertools.compress(("memory", "threads", "sockets"), grew))
    print(f"Memory changed by {end.mib / warm.mib - 1:+.1%}.", f"Leaking: {leaking}." if leaking else "Nothing leaked.")
    return 1 if leaking else 0


if __name__ == "__main__":
    sys.exit(main())
