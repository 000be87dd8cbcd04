"""Time and peak memory of one recommendation pass: `python -m benchmarks.recommend [--containers N]`.

A pass indexes the cached objects, collects garbage, decodes and records a minute's metrics, estimates, caps, and finds
the statuses to write. It runs on one thread with the network left out, so time is CPU time. Memory is that of the
whole process, with the cached objects and a week of history for every container. Exits with 1 if a case takes over 2 s
or 300 MiB for 50,000 containers.
"""

import argparse
import io
import itertools
import os
import resource
import statistics
import subprocess
import sys
import time

import msgspec
import numpy as np

from trimtab.model.times import format_time
from trimtab.rightsizing.advice.admission import QuotaRoom
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.advice.webhook import made_safe_for_webhook
from trimtab.rightsizing.controllers.status import with_status
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.sources import metrics_api as usage
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.usage.garbage import collect_garbage
from trimtab.rightsizing.usage.histogram import DAY
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import STRATEGIES

START = 1_767_225_600
PASSES = 5
# The client's burst, and its rate for the quarter of a minute that a pass has for writing statuses.
WRITES_IN_A_PASS = 5000 + 500 * 15
MAX_SECONDS, MAX_MIB, FOR_CONTAINERS = 2, 300, 50_000
# Replicas of a workload, and containers of a pod. With one replica, no two containers share a history.
LAYOUTS = {"replicated": (10, 2), "distinct": (1, 2), "single": (1, 1)}
OFFERS = [{"cpu": 1000 * cores, "memory": cores * 2**32} for cores in (2, 8, 32)]


def decoded(kind, name, spec, owner=None, **rest):
    owners = [{"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    metadata = {"namespace": "shop", "name": name, "uid": f"{name:0>36}", "ownerReferences": owners}
    return DECODERS[kind](msgspec.json.encode({"metadata": metadata, "spec": spec, **rest}))


def cluster(workloads, replicas, containers):
    size = {"requests": {"cpu": "500m", "memory": "1Gi"}, "limits": {"memory": "2Gi"}}
    spec = {"containers": [{"name": f"c{index}", "resources": size} for index in range(containers)]}
    for name in (f"app-{index}" for index in range(workloads)):
        yield decoded("VerticalPodAutoscaler", name, {"targetRef": {"kind": "Deployment", "name": name}})
        yield decoded("Deployment", name, {"replicas": replicas})
        yield decoded("ReplicaSet", f"{name}-1", {"replicas": replicas}, ("Deployment", name))
        for replica in range(replicas):
            yield decoded("Pod", f"{name}-1-{replica}", spec, ("ReplicaSet", f"{name}-1"), status={"phase": "Running"})


def metrics_answer(pods, levels, random, now):
    readings = iter((levels * random.lognormal(0, 0.2, levels.shape)).astype(int))

    def item(pod):
        used = [(container.name, next(readings)) for container in pod.containers]
        containers = [{"name": name, "usage": {"cpu": f"{cpu}n", "memory": f"{ki}Ki"}} for name, (cpu, ki) in used]
        metadata = {"namespace": pod.namespace, "name": pod.name}
        return msgspec.json.encode({"metadata": metadata, "timestamp": format_time(now), "containers": containers})

    # In one buffer, as a response is read: joining pieces would count their memory against the pass.
    answer = io.BytesIO()
    answer.writelines((b"," if index else b'{"items":[') + item(pod) for index, pod in enumerate(pods))
    answer.write(b"]}")
    return answer.getvalue()


def one_pass(objects, history, answer, strategy, now, webhook):
    """Statuses are put back as the watch would, so that the next pass compares with them."""
    index = WorkloadIndex(objects.values())
    workloads = [vpa.target for vpa in index.vpas]
    collect_garbage(history, index, index.exists, now)
    history.record(usage.samples(answer, workloads, index))
    history.record_kills(list(usage.kills(workloads, index)), now)
    advised = written = 0
    room = QuotaRoom(index)
    vpas = sorted(index.vpas, key=lambda vpa: bool(vpa.advice))
    for result in recommend(vpas, history, index, lambda _: OFFERS, strategy, now):
        if webhook:
            result = made_safe_for_webhook(result, index, history.peaks(result.vpa.target), room)
        advised += len(result.advice)
        if (changed := with_status(result, None, now)) and written < WRITES_IN_A_PASS:
            objects[changed.target] = changed
            written += 1
    return advised


def measure(containers, layout, strategy, webhook):
    replicas, per_pod = LAYOUTS[layout]
    workloads = containers // replicas // per_pod
    objects = {getattr(obj, "target", index): obj for index, obj in enumerate(cluster(workloads, replicas, per_pod))}
    pods = [obj for obj in objects.values() if hasattr(obj, "containers")]
    random, history = np.random.default_rng(0), UsageHistory()
    levels = random.lognormal([19, 13], 1, (len(pods) * per_pod, 2))
    times = [START + day * DAY for day in range(7)] + [START + 7 * DAY + 60 * minute for minute in range(PASSES)]
    seconds = []
    for now in times:
        answer = metrics_answer(pods, levels, random, now)
        began = time.process_time()
        advised = one_pass(objects, history, answer, STRATEGIES[strategy], now, webhook)
        seconds.append(time.process_time() - began)
        del answer
        if advised != workloads * per_pod:
            raise SystemExit(f"only {advised} of {workloads * per_pod} containers got advice")
    mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    median = statistics.median(seconds[-PASSES:])
    print(f"{layout:12}{strategy:10}{workloads:>10,}{median:>10.2f}{max(seconds):>10.2f}{mib:>10.0f}", flush=True)
    return containers > FOR_CONTAINERS or (median < MAX_SECONDS and mib < MAX_MIB)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, default=FOR_CONTAINERS)
    parser.add_argument("--case", nargs=2, metavar=("LAYOUT", "STRATEGY"), help="run only this one")
    parser.add_argument("--webhook", action="store_true", help="as beside VPA's admission webhook")
    options = parser.parse_args()
    if options.case:
        return 0 if measure(options.containers, *options.case, options.webhook) else 1
    print(f"{'layout':12}{'strategy':10}{'VPAs':>10}{'median s':>10}{'worst s':>10}{'peak MiB':>10}", flush=True)
    # A process each, since peak memory cannot be reset.
    command = [
        sys.executable,
        __file__,
        f"--containers={options.containers}",
        *["--webhook"] * options.webhook,
        "--case",
    ]
    # As the `trimtab` command sets it.
    env = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    cases = itertools.product(LAYOUTS, STRATEGIES)
    return max(subprocess.run([*command, *case], env=env).returncode for case in cases)


if __name__ == "__main__":
    sys.exit(main())
