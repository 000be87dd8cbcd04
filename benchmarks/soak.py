"""Runs the real `trimtab run` under pod and node churn, and checks that it leaks nothing.

    python -m benchmarks.soak 30m

The exit status is 1 if, after the warm-up, memory grew by 10% or more, or threads or sockets grew at all.
"""

import argparse
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import objects
from tests.support.api import Api
from tests.support.autoscaler import AUTOSCALER_RIGHTS, QUICK, Autoscaler
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.control_plane import CONTROLLERS, ControlPlane
from tests.support.kubelets import Kubelets
from trimtab.model.times import parse_duration

_STEP_SECONDS = 2
_SAMPLES_PER_STEP = 10
# Deployments alive at each step of a cycle: the cluster grows, and then shrinks through drains.
_CYCLE = (2, 4, 6, 8, 10, 10, 10, 8, 5, 3, 2, 2, 2, 2, 2)
_MOST_MEMORY_GROWTH = 1.1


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


def sample(process: psutil.Process) -> Sample:
    return Sample(process.memory_info().rss / 2**20, process.num_threads(), len(process.net_connections("all")))


def soak(seconds: float, seed: int, folder: Path) -> list[Sample]:
    with ExitStack() as stack:
        plane = stack.enter_context(ControlPlane(folder, controllers=(*CONTROLLERS, "garbagecollector")))
        kubelets = stack.enter_context(Kubelets(plane.api))
        capi = stack.enter_context(ClusterApi(plane.api, kubelets))
        for cpus in (2, 4, 8):
            capi.add(f"cpu-{cpus}", bounds=(0, 50), capacity={"cpu": str(cpus), "memory": f"{cpus * 4}Gi"})
        kubeconfig = plane.user("trimtab", [*AUTOSCALER_RIGHTS, *capi.dialect.rights()])
        flags = ("--cloud-provider=clusterapi", f"--kubeconfig={kubeconfig}", *QUICK)
        trimtab = stack.enter_context(Autoscaler(folder / "trimtab.log", *flags))
        process, samples, end = psutil.Process(trimtab.pid), [], time.monotonic() + seconds
        for _ in churn(plane.api, seed):
            for _ in range(_SAMPLES_PER_STEP):
                time.sleep(_STEP_SECONDS / _SAMPLES_PER_STEP)
                if not trimtab.running:
                    sys.exit(f"trimtab exited:\n{trimtab.log(last=20)}")
                samples.append(sample(process))
            if time.monotonic() > end:
                break
        print(f"{len(capi.launched)} nodes launched, {len(capi.deleted)} removed")
        print(f"{sum(process.cpu_times()[:2]):.0f} CPU-seconds in {seconds:.0f} s")
        if not capi.deleted:
            sys.exit(f"no node was removed, so the run shows nothing:\n{trimtab.log(last=20)}")
    return samples


def level(samples: Sequence[Sample]) -> Sample:
    """Threads and sockets come and go with the work, so it is their floor that a leak would raise."""
    mib, threads, sockets = zip(*samples, strict=True)
    return Sample(statistics.median(mib), min(threads), min(sockets))


def leaks(samples: Sequence[Sample]) -> list[str]:
    """The first third is the warm-up, and the other two are compared."""
    third = len(samples) // 3
    early, late = level(samples[third:-third]), level(samples[-third:])
    peak = Sample(*map(max, zip(*samples, strict=True)))
    print(f"{'':8}{'middle':>8}{'end':>8}{'peak':>8}")
    for name, *figures in zip(Sample._fields, early, late, peak, strict=True):
        print(f"{name:8}" + "".join(f"{figure:8.1f}" for figure in figures))
    grew = (late.mib >= _MOST_MEMORY_GROWTH * early.mib, late.threads > early.threads, late.sockets > early.sockets)
    return list(itertools.compress(("memory", "threads", "sockets"), grew))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("duration", nargs="?", type=parse_duration, default="30m")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.duration < 3 * len(_CYCLE) * _STEP_SECONDS:
        parser.error(f"the duration must cover three cycles of load: {3 * len(_CYCLE) * _STEP_SECONDS}s or more")
    with tempfile.TemporaryDirectory() as folder:
        leaking = leaks(soak(arguments.duration, arguments.seed, Path(folder)))
    print(f"Growing: {', '.join(leaking)}" if leaking else "Nothing grew.")
    return 1 if leaking else 0


if __name__ == "__main__":
    sys.exit(main())
