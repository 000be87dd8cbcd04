"""A stand-in for every kubelet of a cluster. A cloud's stand-in calls `boot` and `terminate`."""

from datetime import UTC, datetime
from typing import Self

from tests.support.objects import belongs_to_its_node, is_running
from tests.support.real.api import ALL_PODS, NODES, Api, Json, ignoring, path_of
from tests.support.real.stand_in import StandIn


class Kubelets(StandIn):
    """Starts each pod that is bound to a node, and stops each that is deleted. No container runs.

    `booted` and `terminated` list node names in order. `killed_undrained` lists, as `namespace/name`, the pods that
    were still on a node when it was terminated, those of DaemonSets aside. The delays may be changed at any time.
    """

    def __init__(
        self, api: Api, *, ready_after: float = 0.3, start_after: float = 0.1, stop_after: float = 0.2
    ) -> None:
        super().__init__()
        self.api = api
        self.ready_after, self.start_after, self.stop_after = ready_after, start_after, stop_after
        self.booted: list[str] = []
        self.terminated: list[str] = []
        self.killed_undrained: list[str] = []

    def __enter__(self) -> Self:
        self.follow(self.api, ALL_PODS, self._pod_changed)
        return super().__enter__()

    def boot(self, node: Json, *, register_after: float = 0, ready_after: float | None = None) -> None:
        """Register a node (`objects.node`) as not Ready, and make it Ready later. Returns at once.

        With `ready_after=math.inf` it stays unready until `set_ready`.
        """
        delay = self.ready_after if ready_after is None else ready_after
        self.booted.append(node["metadata"]["name"])
        self.after(register_after, lambda: self._register(node, delay))

    def terminate(self, name: str) -> None:
        """Switch a machine off: its node and pods go, and if it has yet to register it never does. Returns at once."""
        self.terminated.append(name)
        self.after(0, lambda: self._deregister(name))

    def set_ready(self, name: str, ready: bool = True) -> None:
        """Report a node as Ready, or as not."""
        self.api.set_status(f"{NODES}/{name}", {"conditions": [_condition("Ready", ready)]})

    def running(self, app: str = "") -> list[Json]:
        """The pods that run now, read afresh: those labelled `app`, or else all but DaemonSets'."""
        pods = self.api.items(ALL_PODS, labelSelector=f"app={app}" if app else "")
        return [pod for pod in pods if is_running(pod) and (app or not belongs_to_its_node(pod))]

    def _register(self, node: Json, ready_after: float) -> None:
        name = node["metadata"]["name"]
        if name not in self.terminated:
            with ignoring(409):
                self.api.create(node | {"status": node["status"] | {"conditions": [_condition("Ready", False)]}})
            self.after(min(ready_after, 86400), lambda: self.set_ready(name))

    def _deregister(self, name: str) -> None:
        self.api.delete(f"{NODES}/{name}")
        for pod in self.api.items(ALL_PODS, fieldSelector=f"spec.nodeName={name}"):
            if pod["status"]["phase"] in ("Pending", "Running") and not belongs_to_its_node(pod):
                self.killed_undrained.append(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}")
            self._stop(pod)

    def _pod_changed(self, pod: Json) -> None:
        node = pod["spec"].get("nodeName")
        if node and ("deletionTimestamp" in pod["metadata"] or node in self.terminated):
            self.after(self.stop_after, lambda: self._stop(pod))
        elif node and pod["status"]["phase"] == "Pending":
            self.after(self.start_after, lambda: self.start(pod))

    def start(self, pod: Json) -> None:
        """Report a pod as running and ready."""
        conditions = [_condition(kind, True) for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")]
        self.api.set_status(pod, {"phase": "Running", "startTime": _now(), "conditions": conditions})

    def _stop(self, pod: Json) -> None:
        # By uid, because a StatefulSet's replacement has the same name.
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        with ignoring(404, 409):
            self.api.call("DELETE", path_of(pod), options)


def _condition(kind: str, holds: bool) -> Json:
    return {"type": kind, "status": str(holds), "lastTransitionTime": _now()}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
