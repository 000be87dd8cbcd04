"""Whether a group buys spot capacity, where its infrastructure template cannot be read and only its nodes tell."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from trimtab.plugin import DeniedError, KubeClient, NodeGroup
from trimtab_clusterapi.api.client import typed_errors
from trimtab_clusterapi.groups.workload_cluster import LOOK_AGAIN_SECONDS, listed_nodes
from trimtab_clusterapi.keys import INTERRUPTIBLE


class Markets:
    """A node never changes its market, so nodes are read only when there are new ones."""

    def __init__(self, workload: KubeClient) -> None:
        self._workload = workload
        self._is_spot: dict[str, bool] = {}
        self._read_at = -math.inf

    def learn(self, groups: Iterable[NodeGroup]) -> None:
        """Raises ProviderError."""
        names = {instance.node_name for group in groups for instance in group.instances} - {""}
        if names <= self._is_spot.keys() or time.monotonic() < self._read_at + LOOK_AGAIN_SECONDS:
            return
        with suppress(DeniedError), typed_errors("list the workload cluster's nodes"):
            spot = {node["metadata"]["name"] for node in listed_nodes(self._workload, INTERRUPTIBLE)}
            self._is_spot = {name: name in spot for name in names}
        self._read_at = time.monotonic()

    def applied(self, group: NodeGroup) -> NodeGroup:
        known = [self._is_spot[each.node_name] for each in group.instances if each.node_name in self._is_spot]
        if not any(known):
            return group
        # Nodes of an older template do not speak for the next one.
        wholly = all(known) and not any(instance.drift for instance in group.instances)
        return replace(group, template=replace(group.template, spot=wholly, partly_spot=not wholly))
