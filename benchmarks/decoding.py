"""How long pods take to decode, and how much memory they keep: `python -m benchmarks.decoding [PODS]`."""

import argparse
import time
import tracemalloc
from collections.abc import Iterator

import msgspec

from trimtab.kube.decode import Decoder

_WHEN = "2026-01-01T00:00:00Z"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def running_pod(number: int, app: str) -> bytes:
    """About 5 KB, as a Deployment's pod is on a real cluster. Most of it is there to be skipped."""
    amounts = {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}}
    selector = {"matchLabels": {"app": app}}
    container = {
        "name": "main",
        "image": "example.invalid/app:1",
        "resources": amounts,
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{index}", "value": "a value of the usual length"} for index in range(20)],
    }
    metadata = {
        "name": f"{app}-{number}",
        "namespace": "shop",
        "uid": f"{number:036}",
        "creationTimestamp": _WHEN,
        "labels": {"app": app, "pod-template-hash": "5d9f7c6b8", "team": "shop"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "controller": True}],
        "managedFields": [{"fieldsV1": {f"f:field{index}": {".": {}} for index in range(90)}}],
    }
    spec = {
        "nodeName": f"node-{number // 30}",
        "containers": [container],
        "volumes": [{"name": f"kube-api-access-{number}", "projected": {"sources": [{"serviceAccountToken": {}}]}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("not-ready", "unreachable")
        ],
        "topologySpreadConstraints": [{"topologyKey": "topology.kubernetes.io/zone", "labelSelector": selector}],
    }
    status = {
        "phase": "Running",
        "startTime": _WHEN,
        "conditions": [{"type": kind, "status": "True", "lastTransitionTime": _WHEN} for kind in _CONDITIONS],
        "containerStatuses": [{"name": "main", "resources": amounts, "allocatedResources": amounts["requests"]}],
    }
    return msgspec.json.encode({"metadata": metadata, "spec": spec, "status": status})


def pages(count: int, replicas: int) -> Iterator[list[bytes]]:
    for start in range(0, count, 1000):
        yield [running_pod(number, f"app-{number // replicas}") for number in range(start, min(start + 1000, count))]


def seconds_to_decode(count: int, replicas: int) -> float:
    decoder, pods, seconds = Decoder(), [], 0.0
    for page in pages(count, replicas):
        started = time.process_time()
        pods += [decoder.decode("Pod", raw) for raw in page]
        seconds += time.process_time() - started
    return seconds


def bytes_kept_per_pod(replicas: int, sample: int = 10_000) -> float:
    decoder, raws = Decoder(), [raw for page in pages(sample, replicas) for raw in page]
    tracemalloc.start()
    pods = [decoder.decode("Pod", raw) for raw in raws]
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return kept / len(pods)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pods", nargs="?", type=int, default=150_000)
    count = parser.parse_args().pods
    print(f"{count:,} pods of {len(running_pod(0, 'app')) / 1000:.1f} KB\nreplicas  CPU-seconds  bytes kept per pod")
    for replicas in (100, 10, 1):
        print(f"{replicas:8}  {seconds_to_decode(count, replicas):11.2f}  {bytes_kept_per_pod(replicas):18,.0f}")


if __name__ == "__main__":
    main()
