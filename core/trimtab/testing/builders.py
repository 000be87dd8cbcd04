"""Values with sensible defaults, so that a test shows only what matters to it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from trimtab.model.cluster.pods import PodShape
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, MEMORY, parse_resources
from trimtab.simulation.cluster.workloads import SimulatedWorkload


def a_group(name: str = "workers", *, cpu: str = "4", memory: str = "16Gi", **fields: Any) -> NodeGroup:
    """An empty group of up to ten nodes of this allocatable size. `fields` are NodeGroup's."""
    template = NodeTemplate(stated=parse_resources({CPU: cpu, MEMORY: memory}))
    return replace(
        NodeGroup(name=name, provider="fake", min_size=0, max_size=10, target=0, template=template), **fields
    )


def a_workload(
    name: str = "web",
    *,
    replicas: int = 1,
    cpu: str = "1",
    memory: str = "1Gi",
    devices: Mapping[str, str] = EMPTY,
    node_selector: Mapping[str, str] = EMPTY,
) -> SimulatedWorkload:
    """Pods for `simulate`, as an opaque value. Each requests this much, and devices like `{"nvidia.com/gpu": "1"}`."""
    requests = parse_resources({CPU: cpu, MEMORY: memory, **devices})
    shape = PodShape(
        labels=FrozenMap(app=name),
        requests=FrozenMap({resource: amount for resource, amount in requests.items() if amount}),
        node_selector=FrozenMap(node_selector),
    )
    return SimulatedWorkload(name=name, shape=shape, replicas=replicas)
