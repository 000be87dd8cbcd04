"""A stand-in for Cluster API's controllers and the cloud behind them."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from tests.support import objects
from tests.support.cluster_api.objects import CAPACITY, REVISION, SCALABLE_KINDS, TEMPLATE_KIND, Dialect
from tests.support.real.api import Api, Json, ignoring
from tests.support.real.kubelets import Kubelets
from tests.support.real.stand_in import StandIn
from tests.support.waiting import eventually

_FINALIZER = "loopback.example/instance"


class ClusterApi(StandIn):
    """Keeps MachineSets for MachineDeployments, Machines for MachineSets, and a node for each Machine.

    `api` is the management cluster, and `kubelets` are the workload cluster's. On entry it installs its definitions,
    unless others are there, and deletes the objects of earlier tests. Create groups with `add`. A node is named
    after its Machine and sized as its group's annotations or template say. Unlike the real controllers it never
    drains a node, and when no Machine is marked it deletes the oldest, so that mistakes show. MachinePools, which
    belong to infrastructure providers, are left alone.

    The Machines of groups named in `sold_out` fail. `launched` and `deleted` list Machine names in order.
    With `reports_generations`, each Machine gets an observed generation. With a `cache_lag`, a change to a Machine is
    seen that many seconds late.
    """

    def __init__(self, api: Api, kubelets: Kubelets, dialect: Dialect | None = None) -> None:
        super().__init__()
        self.api, self.kubelets, self.dialect = api, kubelets, dialect or Dialect()
        self.launch_after, self.delete_after = 0.1, 0.1
        self.reports_generations, self.cache_lag = False, 0.0
        self._cached: dict[str, Json] = {}
        self.sold_out: set[str] = set()
        self.launched: list[str] = []
        self.deleted: list[str] = []
        self._serial = itertools.count(1)

    def __enter__(self) -> Self:
        if not self.api.find(self.dialect.path("Machine")):
            self.api.install(*self.dialect.definitions())
        for kind in (*SCALABLE_KINDS, "Machine", TEMPLATE_KIND):
            for obj in self.api.items(self.dialect.path(kind)):
                # A garbage collector may have been quicker.
                with ignoring(404):
                    self.api.patch(obj, {"metadata": {"finalizers": None}})
                self.api.delete(obj)
        self.follow(self.api, self.dialect.path("MachineDeployment"), self._reconcile_deployment)
        self.follow(self.api, self.dialect.path("MachineSet"), self._reconcile_set)
        self.follow(self.api, self.dialect.path("Machine"), self._machine_changed)
        return super().__enter__()

    def add(self, name: str, replicas: int = 0, **options: object) -> Json:
        """Create a group (see `Dialect.scalable`), wait until its Machines have nodes, and return it."""
        group = self.api.create(self.dialect.scalable(name, replicas, **options))
        self.wait_for(group, replicas)
        return self.api.get(group)

    def wait_for(self, group: Json, count: int) -> list[str]:
        """Wait until a group has just this many Machines, all with nodes, and return their names, oldest first."""

        def complete() -> bool:
            return [bool(m.get("status", {}).get("nodeRef")) for m in self.machines(group)] == [True] * count

        eventually(complete, f"{count} Machines in {group['metadata']['name']}", every=0.05)
        return [machine["metadata"]["name"] for machine in self.machines(group)]

    def machines(self, group: Json) -> list[Json]:
        """A group's Machines, read afresh, oldest first."""
        return sorted(self._selected("Machine", group), key=lambda machine: machine["metadata"]["name"][-4:])

    def replicas(self, group: Json) -> int:
        """A group's replicas, read afresh."""
        return self.api.get(group)["spec"]["replicas"]

    def marked(self, group: Json) -> list[str]:
        """The names of a group's Machines that carry the deletion mark."""
        return [m["metadata"]["name"] for m in self.machines(group) if self._is_marked(m)]

    def roll(self, group: Json, still_old: int) -> None:
        """Start a rollout of a MachineDeployment, or move it on, leaving this many Machines in the first revision."""
        first, *newer = self._sets_of(group)
        with self.frozen():
            if not newer:
                self.api.create(self.dialect.machine_set(group, 0, revision=2))
            self.api.scale(first, still_old)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Inside the block, the controllers do nothing."""
        stopped, resume = threading.Event(), threading.Event()
        self.after(0, lambda: (stopped.set(), resume.wait()))
        stopped.wait()
        try:
            yield
        finally:
            resume.set()

    def _reconcile_deployment(self, seen: Json) -> None:
        deployment = self.api.get(seen)
        *old, newest = self._sets_of(deployment) or [self.api.create(self.dialect.machine_set(deployment, 0))]
        wanted = deployment["spec"]["replicas"]
        # In mid-rollout the oldest revision is cut first, whichever Machine is marked.
        excess = sum(each["spec"]["replicas"] for each in (*old, newest)) - wanted
        for machine_set in old:
            kept = max(machine_set["spec"]["replicas"] - max(excess, 0), 0)
            excess, wanted = excess - (machine_set["spec"]["replicas"] - kept), wanted - kept
            self.api.scale(machine_set, kept)
        self.api.scale(newest, wanted)
        self._report(deployment, len(self.machines(deployment)))

    def _reconcile_set(self, seen: Json) -> None:
        machine_set = self.api.get(seen)
        name, wanted = machine_set["metadata"]["name"], machine_set["spec"]["replicas"]
        # As in Cluster API, a Machine that is being deleted counts until it is gone.
        machines = [machine for machine in self.machines(machine_set) if _owner(machine) == name]
        for _ in range(wanted - len(machines)):
            made = self.dialect.machine(machine_set, f"{name}-{next(self._serial):04}", finalizers=[_FINALIZER])
            self.after(self.launch_after, partial(self._launch, self.api.create(made), machine_set))
        for machine in sorted(machines, key=self._deletion_order)[: max(len(machines) - wanted, 0)]:
            self.api.delete(machine)
        self._report(machine_set, len(machines))
        if _owner(machine_set):
            self._reconcile_deployment(self._owner_path("MachineDeployment", machine_set))

    def _deletion_order(self, machine: Json) -> tuple[bool, bool, bool]:
        has_node = "nodeRef" in machine.get("status", {})
        seen = self._cached.get(machine["metadata"]["name"], machine) if self.cache_lag else machine
        return "deletionTimestamp" not in machine["metadata"], not self._is_marked(seen), has_node

    def _cache(self, machine: Json) -> None:
        own = machine["metadata"]
        self._cached[own["name"]] = machine
        if self.reports_generations and machine.get("status", {}).get("observedGeneration", 0) < own["generation"]:
            self.api.set_status(machine, {"observedGeneration": own["generation"]})

    def _machine_changed(self, machine: Json) -> None:
        self.after(self.cache_lag, partial(self._cache, machine))
        if "deletionTimestamp" in machine["metadata"]:
            if machine["metadata"]["name"] not in self.deleted:
                self.deleted.append(machine["metadata"]["name"])
                self.after(self.delete_after, partial(self._terminate, machine))
            self._reconcile_set(self._owner_path("MachineSet", machine))

    def _launch(self, machine: Json, machine_set: Json) -> None:
        name = machine["metadata"]["name"]
        group = self.api.get(self._owner_path("MachineDeployment", machine_set) if _owner(machine_set) else machine_set)
        if group["metadata"]["name"] in self.sold_out:
            self.api.set_status(machine, self.dialect.failure("the cloud has none left", "InsufficientResources"))
            return
        machine = self.api.patch(machine, {"spec": {"providerID": f"loopback:///{name}"}})
        if name not in self.launched:
            self.kubelets.boot(self._node(name, group))
            self.launched.append(name)
        # As in Cluster API, the write that names the node also reports a generation.
        seen = {"observedGeneration": machine["metadata"]["generation"]} if self.reports_generations else {}
        self.api.set_status(machine, {"phase": "Running", "nodeRef": {"name": name}} | seen)

    def _terminate(self, machine: Json) -> None:
        self.kubelets.terminate(machine["metadata"]["name"])
        self.api.patch(machine, {"metadata": {"finalizers": None}})

    def _node(self, name: str, group: Json) -> Json:
        own = group["metadata"]
        stated = {key.removeprefix(f"{CAPACITY}/"): value for key, value in own["annotations"].items()}
        template = self.api.find(f"{self.dialect.path(TEMPLATE_KIND, own['namespace'])}/{own['name']}") or {}
        size = template.get("status", {}).get("capacity", {}) | {k: stated[k] for k in ("cpu", "memory") if k in stated}
        if "gpu-type" in stated:
            size[stated["gpu-type"]] = stated["gpu-count"]
        labels = dict(pair.split("=") for pair in stated.get("labels", "").split(",") if pair)
        taints = [_taint(entry) for entry in stated.get("taints", "").split(",") if entry]
        return objects.node(name, resources=size, labels=labels, taints=taints, provider_id=f"loopback:///{name}")

    def _report(self, scalable: Json, replicas: int) -> None:
        self.api.set_status(scalable, {"replicas": replicas, "observedGeneration": scalable["metadata"]["generation"]})

    def _sets_of(self, deployment: Json) -> list[Json]:
        return sorted(
            self._selected("MachineSet", deployment), key=lambda s: int(s["metadata"]["annotations"][REVISION])
        )

    def _selected(self, kind: str, group: Json) -> list[Json]:
        selector = ",".join(map("=".join, group["spec"]["template"]["metadata"]["labels"].items()))
        return self.api.items(self.dialect.path(kind, group["metadata"]["namespace"]), labelSelector=selector)

    def _owner_path(self, kind: str, obj: Json) -> str:
        return f"{self.dialect.path(kind, obj['metadata']['namespace'])}/{_owner(obj)}"

    def _is_marked(self, machine: Json) -> bool:
        return self.dialect.mark in machine["metadata"].get("annotations", {})


def _owner(obj: Json) -> str:
    return next((owner["name"] for owner in obj["metadata"].get("ownerReferences", ())), "")


def _taint(entry: str) -> Json:
    pair, _, effect = entry.partition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}
