"""What applying a workload does to the pods that the cluster runs for it already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from trimtab.inputs.manifests.autoscalers import HpaBounds
from trimtab.inputs.manifests.workloads import ManifestWorkload
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.quantity import Resources, describe, total

_SCALABLE_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")


@dataclass(frozen=True)
class Rollout:
    workload: ManifestWorkload
    # The requests of its template, with LimitRanges' defaults and its RuntimeClass's overhead.
    defaulted: Resources
    running: Sequence[Pod]
    autoscaler: HpaBounds | None
    cluster: Cluster

    @cached_property
    def count(self) -> int:
        """How many pods there will be, unless it is a DaemonSet."""
        stated, running = self.workload.replicas, len(self.running)
        # An HPA leaves alone a workload that is scaled to zero.
        if self.autoscaler and stated != 0:
            return self.autoscaler.bounded(running or stated or 1)
        return (running or 1) if stated is None else stated

    @cached_property
    def staying(self) -> list[Pod]:
        unchanged = sorted(filter(self._is_unchanged, self.running), key=lambda pod: (len(pod.name), pod.name))
        return unchanged if self.workload.source.kind == "DaemonSet" else unchanged[: self.count]

    @property
    def new_replicas(self) -> int:
        return 0 if self.workload.source.kind == "DaemonSet" else self.count - len(self.staying)

    @cached_property
    def shape(self) -> PodShape:
        """Of the new pods: the manifest's, with LimitRanges' defaults and what admission added to a running pod."""
        learned, defaulted = total([self.workload.shape.requests, self._excess]), self.defaulted
        requests = {name: max(learned.get(name, 0), defaulted.get(name, 0)) for name in {**learned, **defaulted}}
        shape = replace(self.workload.shape, requests=FrozenMap(requests))
        if not (self._newest and (template := self._template_of(self._newest))):
            return shape
        added = (each for each in self._newest.shape.tolerations if each not in template.tolerations)
        return replace(shape, tolerations=(*shape.tolerations, *added))

    def assumptions(self) -> Iterator[str]:
        if self.defaulted != self.workload.shape.requests:
            amounts = ", ".join(describe(*each) for each in sorted(self.defaulted.items()))
            yield f"{self.workload.title} gets a LimitRange's defaults or an overhead, and so asks for {amounts} a pod"
        if not self._newest:
            return
        title, stated, running = self.workload.title, self.workload.replicas, len(self.running)
        kind, staying = self.workload.source.kind, len(self.staying)
        yield (
            f"{title} is in the cluster already: {staying:,} of its {running:,} pods stay as they are, and only the "
            "difference is counted"
        )
        if self.autoscaler and stated not in (None, self.count):
            yield (
                f"{title} has an HPA, so it is counted at {self.count:,} pods, the nearest to its {running:,} that the "
                f"HPA allows, and not at its replicas: {stated:,}"
            )
        elif not self.autoscaler and kind in _SCALABLE_KINDS and 0 < self.count < running:
            yield f"{title} shrinks to {self.count:,} of its {running:,} pods: assumed that no HPA scales it"
        if self._excess and staying < max(self.count, running):
            amounts = ", ".join(describe(*each) for each in sorted(self._excess.items()))
            yield f"{title} runs with {amounts} a pod over its template, as for a sidecar: new pods get that too"
        elif staying < running and kind != "Pod" and not self._template_of(self._newest):
            yield f"{title} has no template in sight, so any sidecar that is injected into its new pods is not counted"

    @cached_property
    def _newest(self) -> Pod | None:
        return max(self.running, key=lambda pod: (pod.created, pod.name), default=None)

    @cached_property
    def _excess(self) -> dict[str, int]:
        if not (self._newest and (controller := self._controller_of(self._newest)) and controller.template):
            return {}
        written = controller.template.requests
        over = {name: held - written.get(name, 0) for name, held in self._newest.shape.requests.items()}
        # A request that the manifest changes takes the place of what a default or a resize made of the old one.
        for container, held in self._newest.containers.requests.items():
            old, new = (each.containers.requests.get(container, EMPTY) for each in (controller, self.workload))
            for name in over:
                if new.get(name) != old.get(name):
                    over[name] -= held.get(name, 0) - old.get(name, 0)
        return {name: amount for name, amount in over.items() if amount > 0}

    def _is_unchanged(self, pod: Pod) -> bool:
        if template := self._template_of(pod):
            return _needs(template) == _needs(self.workload.shape)
        return _needs(_as_written(pod.shape)) == _needs(_as_written(self.shape))

    def _template_of(self, pod: Pod) -> PodShape | None:
        """It is the fairer match for a manifest, since admission adds sidecars and defaults to the pod itself."""
        controller = self._controller_of(pod)
        return controller.template if controller else None

    def _controller_of(self, pod: Pod) -> Controller | None:
        return self.cluster.controller_of(pod) if self.workload.owner else None


def _as_written(shape: PodShape) -> PodShape:
    """Kubernetes itself adds tolerations for a node's conditions, and for the devices that a pod requests."""
    own = (t for t in shape.tolerations if not (t.key.startswith("node.kubernetes.io/") or t.key in shape.requests))
    return replace(shape, tolerations=tuple(own))


def _needs(shape: PodShape) -> tuple[object, ...]:
    return (
        shape.requests,
        shape.node_selector,
        shape.node_affinity,
        set(shape.tolerations),
        shape.host_ports,
        shape.affinity,
        shape.anti_affinity,
        shape.spread,
        shape.device_claims,
        shape.unmodelled,
    )
