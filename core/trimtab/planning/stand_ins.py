"""The pod that would replace an evicted one: made from its owner's template, as admitted, and never of size zero."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from msgspec.structs import replace

from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, GIB, MEMORY, describe
from trimtab.model.sizes import Sizes, with_requests
from trimtab.scheduling.census import selects

# For a container that has neither a request nor a limit.
_LEAST = {CPU: 100, MEMORY: GIB // 4}
# A pod of unknown size is taken to use no more than one part in this many of its node's memory.
_PARTS_OF_A_NODE = 8
_MOST_NAMED = 3


class StandIns:
    def __init__(self, cluster: Cluster, sizes: Sizes, *, protect_workloads: bool) -> None:
        self._cluster, self._sizes, self._protect_workloads = cluster, sizes, protect_workloads
        self._shapes: dict[tuple[PodShape, str], PodShape] = {}
        self._shares: dict[str, int] = {}
        # Pod keys, by what was assumed of their size.
        self._assumed: dict[str, set[str]] = defaultdict(set)

    def of(self, pod: Pod) -> Pod:
        shape, controller = pod.shape, self._cluster.controller_of(pod)
        if controller and controller.template:
            key = shape, f"{controller.kind}/{controller.name}"
            if key not in self._shapes:
                self._shapes[key] = with_requests(
                    _from_template(shape, controller.template, controller), self._sizes.of_next(pod)
                )
            shape = self._shapes[key]
        else:
            shape = with_requests(shape, self._sizes.of_next(pod))
        node = self._cluster.nodes.get(pod.node or "")
        if node and pod.containers.unrequested:
            shape = self._sized(pod, shape, node, controller)
        if pod.claims and node and ZONE in node.labels and not self._knows_volumes(pod):
            shape = replace(shape, node_selector=FrozenMap({**shape.node_selector, ZONE: node.labels[ZONE]}))
        if node and shape.affinity and (domains := self._shared_domains(pod, shape, node)):
            shape = replace(shape, node_selector=FrozenMap({**shape.node_selector, **domains}))
        return replace(pod, shape=shape, node=None, nominated_node=None, running=True)

    def assumptions(self) -> Iterator[str]:
        for assumed, keys in sorted(self._assumed.items()):
            more = f" and {len(keys) - _MOST_NAMED:,} more" if len(keys) > _MOST_NAMED else ""
            yield f"{assumed}: {', '.join(sorted(keys)[:_MOST_NAMED])}{more}"

    def _sized(self, pod: Pod, shape: PodShape, node: Node, controller: Controller | None) -> PodShape:
        requests = dict(shape.requests)
        for resource in pod.containers.unrequested:
            held = shape.requests.get(resource, 0)
            # Its template may have been given requests since, for some of its containers or for all.
            newest = controller if controller and held > pod.shape.requests.get(resource, 0) else pod
            if not (limits := newest.containers.unrequested.get(resource)):
                continue
            name, least = "CPU" if resource == CPU else resource, _LEAST[resource]
            amount = held + sum(limit or least for limit in limits)
            if resource == MEMORY and not all(limits) and self._share(node) > amount:
                amount = self._share(node)
                assumed = (
                    "a pod with a container that requests no memory is moved as if it used an equal share of its "
                    f"node's unrequested memory, up to 1/{_PARTS_OF_A_NODE} of the node"
                )
            else:
                size = "its limit" if all(limits) else describe(resource, least)
                assumed = f"a container that requests no {name} is moved as if it used {size}"
            requests[resource] = amount
            self._assumed[assumed].add(pod.key)
        return replace(shape, requests=FrozenMap(requests))

    def _share(self, node: Node) -> int:
        """The size that the node's pods of unknown size would all reach, if its free memory went to the smallest."""
        if node.name not in self._shares:
            load, size = self._cluster.load(node.name), node.allocatable.get(MEMORY, 0)
            free = size - load.requested.get(MEMORY, 0)
            held = sorted(pod.shape.requests.get(MEMORY, 0) for pod in load.pods if _has_unknown_memory(pod))
            levels = ((free + together) // count for count, together in enumerate(accumulate(held), 1))
            share = min([size // _PARTS_OF_A_NODE, *levels])
            # In round amounts, so that replicas on like nodes stay one kind to the packer.
            self._shares[node.name] = share - share % _LEAST[MEMORY]
        return self._shares[node.name]

    def _shared_domains(self, pod: Pod, shape: PodShape, node: Node) -> dict[str, str]:
        """One replica runs on until another is ready, so those that must share a zone never get to leave it."""
        if not (self._protect_workloads and pod.ready) or pod.is_of_job:
            return {}
        keys = (term.topology_key for term in shape.affinity if selects(term, pod.shape, self._cluster))
        return {key: node.labels[key] for key in keys if key != HOSTNAME and key in node.labels}

    def _knows_volumes(self, pod: Pod) -> bool:
        claims = [self._cluster.claims.get(f"{pod.namespace}/{name}") for name in pod.claims]
        return all(claim and claim.volume in self._cluster.volumes for claim in claims)


def _has_unknown_memory(pod: Pod) -> bool:
    return 0 in pod.containers.unrequested.get(MEMORY, ()) and not (pod.rules.daemon or pod.rules.mirror)


def _from_template(shape: PodShape, template: PodShape, controller: Controller) -> PodShape:
    """The template may have changed, and admission adds to it. Where the two cannot be told apart, both hold."""
    larger = {name: amount for name, amount in template.requests.items() if amount > shape.requests.get(name, 0)}
    affinity = shape.node_affinity if _narrows(shape.node_affinity, template.node_affinity) else template.node_affinity
    if controller.node:
        affinity = (NodeTerm(fields=(Requirement("metadata.name", "In", (controller.node,)),)),)
    made = replace(
        shape,
        requests=FrozenMap({**shape.requests, **larger}),
        node_selector=FrozenMap({**shape.node_selector, **template.node_selector}),
        node_affinity=affinity,
    )
    if not _is_of_present_template(shape, template, controller):
        # Kubernetes itself adds tolerations for a node's conditions, and for the devices that a pod requests.
        lasting = [
            each
            for each in shape.tolerations
            if each in template.tolerations or each.key.startswith("node.kubernetes.io/") or each.key in shape.requests
        ]
        made = replace(
            made,
            labels=FrozenMap({**shape.labels, **template.labels}),
            tolerations=tuple(dict.fromkeys((*lasting, *template.tolerations))),
            device_claims=tuple({each.name: each for each in (*shape.device_claims, *template.device_claims)}.values()),
            host_ports=tuple(dict.fromkeys((*shape.host_ports, *template.host_ports))),
            affinity=tuple(dict.fromkeys((*shape.affinity, *template.affinity))),
            anti_affinity=tuple(dict.fromkeys((*shape.anti_affinity, *template.anti_affinity))),
            spread=tuple(dict.fromkeys((*shape.spread, *template.spread))),
        )
    return shape if made == shape else made


def _is_of_present_template(shape: PodShape, template: PodShape, controller: Controller) -> bool:
    """A running Job's template cannot change, and a Deployment makes a new ReplicaSet for each of its own."""
    if controller.kind == "StatefulSet":
        return shape.labels.get("controller-revision-hash") == controller.revision
    return controller.kind == "Job" or "pod-template-hash" in template.labels


def _narrows(own: tuple[NodeTerm, ...] | None, written: tuple[NodeTerm, ...] | None) -> bool:
    """Whether a pod's node affinity is its template's, or that with more requirements."""
    if own is None or written is None:
        return written is None
    return all(any({*w.labels, *w.fields} <= {*term.labels, *term.fields} for w in written) for term in own)
