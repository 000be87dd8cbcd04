"""Which of the management cluster's clusters is the one whose nodes trimtab sees."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from trimtab.plugin import DeniedError, KubeClient, NodeGroup
from trimtab_clusterapi.api.client import typed_errors
from trimtab_clusterapi.api.family import cluster_of, instance_key
from trimtab_clusterapi.api.schema import Json, Machine
from trimtab_clusterapi.keys import Keys

LOOK_AGAIN_SECONDS = 60
_PAGE = 200


@dataclass(frozen=True, kw_only=True)
class ClusterMatch:
    """Clusters are written NAMESPACE/NAME. Those that the nodes say nothing of are left for the core to judge."""

    ours: frozenset[str] = frozenset()
    # Their Machines have nodes, and none of those is here.
    elsewhere: frozenset[str] = frozenset()
    # Each has a Machine for every node, as where provider ids are only names.
    lookalikes: frozenset[str] = frozenset()

    def is_foreign(self, cluster: str) -> bool:
        possible = self.ours or self.lookalikes
        return bool(cluster and possible) and cluster not in possible

    def applied(self, groups: Iterable[NodeGroup]) -> list[NodeGroup]:
        """Foreign groups are left out, so that their Machines cannot claim nodes of the same name here."""
        kept = [group for group in groups if not self.is_foreign(group.cluster)]
        doubts = {name: f"none of the nodes of cluster {name} is in this cluster" for name in self.elsewhere - {""}}
        if len(rivals := sorted(self.lookalikes & {group.cluster for group in kept})) > 1:
            reason = (
                f"the Machines of {' and '.join(rivals)} all match this cluster's nodes; name the right one with "
                "--node-group-auto-discovery=clusterapi:namespace=NAMESPACE,clusterName=NAME"
            )
            doubts = dict.fromkeys(rivals, reason)
        return [replace(group, unknown=doubts[group.cluster]) if group.cluster in doubts else group for group in kept]


def judge(nodes: Iterable[Json], machines: Iterable[Machine], keys: Keys) -> ClusterMatch:
    """By the nodes' annotations, else by the Machines that match them. Those of the control plane count too."""
    by_name: dict[str, list[Machine]] = defaultdict(list)
    joined = set()
    for machine in machines:
        if machine.status.node_ref.name and not machine.metadata.deletion_timestamp:
            by_name[machine.status.node_ref.name].append(machine)
            joined.add(cluster_of(machine, keys))
    claims = []
    for node in nodes:
        own = node.get("metadata") or {}
        annotations, key = own.get("annotations") or {}, _key((node.get("spec") or {}).get("providerID") or "")
        if (name := annotations.get(keys.cluster_name)) and (namespace := annotations.get(keys.cluster_namespace)):
            return ClusterMatch(ours=frozenset({f"{namespace}/{name}"}))
        namesakes = by_name.get(own.get("name", ""), ())
        claims.append(frozenset(cluster_of(m, keys) for m in namesakes if not key or _key(m.spec.provider_id) == key))
    if not any(claims):
        return ClusterMatch(elsewhere=frozenset(joined if claims else ()))
    matching = frozenset.intersection(*filter(None, claims)) or frozenset().union(*claims)
    return ClusterMatch(ours=matching - {""}) if len(matching) == 1 else ClusterMatch(lookalikes=matching)


class WorkloadCluster:
    """Matches a live cluster. Its nodes are read only until one of the groups' clusters is proved ours."""

    def __init__(self, workload: KubeClient, keys: Keys) -> None:
        self._workload = workload
        self._keys = keys
        self._match = ClusterMatch()
        self._judged: frozenset[str] = frozenset()
        self._judged_at = 0.0

    def match(self, clusters: frozenset[str], machines: Sequence[Machine]) -> ClusterMatch:
        """Raises ProviderError. The Machines are older than the nodes that are read, so none is ahead of its node."""
        due = not clusters <= self._judged or time.monotonic() > self._judged_at + LOOK_AGAIN_SECONDS
        if clusters and due and not clusters & self._match.ours:
            # Without the right to list nodes, the core does not start either.
            with suppress(DeniedError), typed_errors("list the workload cluster's nodes"):
                self._match = judge(listed_nodes(self._workload), machines, self._keys)
            self._judged, self._judged_at = clusters, time.monotonic()
        return self._match


def listed_nodes(workload: KubeClient, selector: str = "") -> Iterator[Json]:
    params = {"limit": str(_PAGE), "labelSelector": selector}
    while True:
        page = workload.get("/api/v1/nodes", params)
        yield from page["items"]
        if not page["metadata"].get("continue"):
            return
        params["continue"] = page["metadata"]["continue"]


def _key(provider_id: str) -> str:
    return instance_key(provider_id).lower()
