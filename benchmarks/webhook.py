"""How quickly the admission webhook answers, on a real API server, while its parent computes a large plan.

    python -m benchmarks.webhook [--vpas 5000] [--pods 1000]

The webhook is started as `trimtab run` starts it. A third process sends a rollout's reviews over TLS, and times each.
Meanwhile statuses are rewritten as fast as a recommender would. Last, pods are created with the webhook broken.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import ssl
import statistics
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import urllib3

from benchmarks.planner import busy_cluster
from tests.support import objects, rightsizing
from tests.support.builders import NOW
from tests.support.real.control_plane import ControlPlane
from tests.support.real.processes import free_port
from tests.support.real.webhook import (
    NAME,
    VPAS,
    InstalledWebhook,
    advised,
    pod_of,
    review_of,
    webhook_of,
)
from tests.support.waiting import eventually
from trimtab.cli.webhook import webhook_process
from trimtab.kube.api.client import connect
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.sources.room import Room, publish_room
from trimtab.rightsizing.webhook.settings import WebhookSettings

# Five times what kube-controller-manager sends by default.
PODS_A_SECOND = 100
REPLICAS = 100
# Less CPU and more memory, so that each answer also looks for a node.
STATUS = advised(main={"cpu": "50m", "memory": "1Gi"}, proxy={"cpu": "10m"})
# A pod of about 5 KB, as real ones are.
ENVIRONMENT = [{"name": f"SETTING_{number}", "value": "v" * 80} for number in range(35)]


def add_vpa(api, number):
    api.set_status(api.create(rightsizing.vpa(f"app-{number}")), STATUS)


def add_workload(api, number):
    """Returns its ReplicaSet."""
    name = f"app-{number}"
    sidecar = {"name": "proxy", "image": "example.invalid/proxy:1", "restartPolicy": "Always", "env": ENVIRONMENT}
    deployment = api.create(objects.deployment(name, REPLICAS, initContainers=[sidecar]))
    spec = {key: deployment["spec"][key] for key in ("replicas", "selector", "template")}
    owners = objects.owned_by(deployment)
    return api.create(
        objects.resource("apps/v1", "ReplicaSet", name, spec, namespace="default", ownerReferences=owners)
    )


def roll_out(port, trusted, reviews):
    """The seconds from when each review was due to its answer, so that one slow answer counts against the next too."""
    pool = urllib3.HTTPSConnectionPool("127.0.0.1", port, ssl_context=ssl.create_default_context(cadata=trusted))
    began, seconds = time.perf_counter(), []
    for number, review in enumerate(reviews):
        due = began + number / PODS_A_SECOND
        time.sleep(max(due - time.perf_counter(), 0))
        answer = pool.request("POST", "/", body=review).data
        seconds.append(time.perf_counter() - due)
        assert "patch" in json.loads(answer)["response"], answer
    return seconds


def rewrite_statuses(api, vpas, done):
    """A tenth of them in each minute, as if all were written in that minute's first quarter."""
    for number in cycle(range(vpas)):
        if done.wait(15 / (vpas / 10)):
            return
        api.set_status(f"{VPAS}/app-{number}", {"conditions": [{"type": "Seen", "status": str(time.time())}]})


def under_load(plane, webhook, world, reviews, vpas):
    process, done, plans = webhook_of(os.getpid()), threading.Event(), 0
    threading.Thread(target=rewrite_statuses, args=(plane.api, vpas, done)).start()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(roll_out, webhook.port, webhook.trusted(), []).result()
        before = sum(process.cpu_times()[:2])
        rollout = pool.submit(roll_out, webhook.port, webhook.trusted(), reviews)
        while not rollout.done():
            decide(world, Settings(), NOW)
            plans += 1
    done.set()
    cuts = statistics.quantiles(rollout.result(), n=100)
    cpu = (sum(process.cpu_times()[:2]) - before) / len(reviews)
    print(f"{len(reviews)} pods among {vpas} VPAs, beside {plans} plans for 5,000 nodes and 5,000 pending pods")
    print(f"median {cuts[49] * 1e3:.1f} ms, 99th percentile {cuts[98] * 1e3:.1f} ms")
    print(f"{cpu * 1e3:.2f} ms of CPU for each, watches included; {process.memory_info().rss / 2**20:.0f} MiB")
    return cuts[98] < 0.02


def while_broken(plane, webhook, owner):
    def slowest(state):
        seconds = []
        for _ in range(3):
            began = time.perf_counter()
            made = plane.api.create(pod_of(owner))
            seconds.append(time.perf_counter() - began)
        assert "vpaUpdates" not in made["metadata"].get("annotations", {})
        print(f"a pod is created in {max(seconds):.2f} s with the webhook {state}")
        return max(seconds)

    process = webhook_of(os.getpid())
    process.send_signal(signal.SIGSTOP)
    try:
        hung = slowest("hung")
    finally:
        process.send_signal(signal.SIGCONT)
    # The API server's own certificate is one that the webhook's bundle does not vouch for.
    webhook.point_at(urllib3.util.parse_url(plane.server).port)
    time.sleep(0.5)
    untrusted = slowest("untrusted")
    webhook.point_at(free_port())
    time.sleep(0.5)
    return max(hung, untrusted, slowest("down")) < 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vpas", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=1000)
    options = parser.parse_args()
    world = busy_cluster(5000, 5000, random.Random(1))
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder), scheduler=False, controllers=()) as plane:
        webhook = InstalledWebhook(plane)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: add_vpa(plane.api, number), range(options.vpas)))
        owners = [add_workload(plane.api, number) for number in range(-(-options.pods // REPLICAS))]
        room = Room.of(Offers(world.cluster, decide(world, Settings(), NOW)).as_nodes())
        publish_room(connect(str(plane.kubeconfig)), "kube-system", NAME, room)
        reviews = [review_of(pod_of(owner)) for owner in islice(cycle(owners), options.pods)]
        address, kubeconfig = ("127.0.0.1", webhook.port), str(webhook.kubeconfig)
        with webhook_process(
            WebhookSettings(address=address, name=NAME, namespace="kube-system", kubeconfig=kubeconfig)
        ):
            eventually(webhook.served, "the webhook", timeout=120)
            quick = under_load(plane, webhook, world, reviews, options.vpas)
            return 0 if while_broken(plane, webhook, owners[0]) and quick else 1


if __name__ == "__main__":
    raise SystemExit(main())
