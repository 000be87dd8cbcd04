"""Releases and Jobs, for a simulated cluster that never rests."""

import math
from dataclasses import replace
from itertools import count

from msgspec import structs

from tests.support.builders import shape
from trimtab.model.frozen import FrozenMap
from trimtab.simulation.cluster.workloads import SimulatedWorkload

_POLL_SECONDS = 1
_SURGE = 0.25


class Deployment:
    """ReplicaSets that roll over as the Deployment controller has them, with a surge of a quarter."""

    def __init__(self, sim, app, replicas, *, workload=None, **fields):
        self._sim, self._app, self._revisions = sim, app, count(1)
        self._template = SimulatedWorkload(name=app, shape=shape(app, **fields), **(workload or {}))
        self.replicas = replicas
        self.replica_sets = [self._revise(replicas)]

    def scale(self, replicas):
        self.replicas = replicas
        if len(self.replica_sets) == 1:
            self._sim.workloads.scale(self.replica_sets[0], replicas)

    def release(self):
        self.replica_sets.append(self._revise(0))
        self._roll()

    def _revise(self, replicas):
        revision, template = f"r{next(self._revisions)}", self._template
        labels = FrozenMap({**template.shape.labels, "pod-template-hash": revision})
        labelled = structs.replace(template.shape, labels=labels)
        return self._sim.workloads.add(
            replace(template, name=f"{self._app}-{revision}", shape=labelled, replicas=replicas)
        )

    def _roll(self):
        workloads, (old, new) = self._sim.workloads, self.replica_sets
        left = max(min(workloads.replicas(old), self.replicas - sum(pod.ready for pod in workloads.pods(new))), 0)
        workloads.scale(old, left)
        workloads.scale(new, min(self.replicas, self.replicas + math.ceil(self.replicas * _SURGE) - left))
        if left:
            self._sim.clock.after(_POLL_SECONDS, self._roll)
        else:
            self.replica_sets = [new]


def run_job(sim, name, pods=1, *, seconds, workload=None, **fields):
    """It ends `seconds` after the last of its pods has started."""
    job = sim.deploy(name, pods, workload={"kind": "Job", "shutdown_seconds": 0, **(workload or {})}, **fields)

    def end_once_started():
        if sum(pod.ready for pod in sim.workloads.pods(job)) == pods:
            sim.clock.after(seconds, sim.workloads.scale, job, 0)
        else:
            sim.clock.after(_POLL_SECONDS, end_once_started)

    end_once_started()
    return job
