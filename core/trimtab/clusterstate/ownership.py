"""Which groups are this cluster's. Discovery can match another's, whose busy machines have no node here."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from trimtab.clusterstate.membership import Member
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.model.snapshot import Snapshot


class Ownership(NamedTuple):
    # It or its source has had a node here, or all that it holds was asked for here. Only then may an instance with no
    # node go.
    proved: bool = False
    # It names the cluster that is known to be this one.
    named: bool = False
    # Why it is left alone. Completes "the group is left alone: ...".
    foreign: str | None = None
    # Nothing but its running instances speaks against it, and they may yet join.
    has_strangers: bool = False


def ownerships(snapshot: Snapshot, members: Mapping[str, Member], cluster_name: str) -> dict[str, Ownership]:
    groups, history = [group.listed for group in snapshot.groups], snapshot.history
    joined = {member.group.name for member in members.values()}
    joined |= {group.name for group in groups if history.joined_groups.get(group.name) == group.cluster}
    # A made group's machines boot as its source's do, so they join the same cluster.
    sources = {(group.name, group.cluster) for group in groups if group.name in joined}
    joined |= {group.name for group in groups if group.made and (group.made.source, group.cluster) in sources}
    asked = {g.name for g in groups if (request := history.requests.get(g.name)) and places(g) <= request.count}
    strange = {group.name for group in groups if group.name not in joined and group.name not in asked and _runs(group)}
    clusters = sorted({group.cluster for group in groups} - {""})
    ours = {group.cluster for group in groups if group.name in joined} - {""} or _called(cluster_name, clusters)
    # A group that cannot be read may be the one that this cluster's nodes are in.
    blind = len(members) < len(snapshot.cluster.nodes) and any(g.unknown and not g.cluster for g in groups)

    def why_foreign(group: NodeGroup) -> str | None:
        if not group.cluster or group.cluster in ours:
            return None
        if ours:
            return f"it belongs to cluster {group.cluster}, and this is {' or '.join(sorted(ours))}"
        if cluster_name and not any(_is_called(cluster_name, cluster) for cluster in clusters):
            return f"it belongs to cluster {group.cluster}, and --cluster-name is {cluster_name}"
        if len(clusters) > 1:
            return (
                f"the groups belong to several clusters ({', '.join(clusters)}), and none has had a node here. "
                "Set --cluster-name to one of them"
            )
        if blind:
            return f"it belongs to cluster {group.cluster}, and the groups that could name this one cannot be read"
        if (
            group.name not in strange
            and group.name not in asked
            and any(g.cluster for g in groups if g.name in strange)
        ):
            return f"it belongs to cluster {group.cluster}, whose running instances have never been nodes here"
        return None

    return {
        group.name: Ownership(foreign=why)
        if (why := why_foreign(group))
        else Ownership(
            proved=group.name in joined or group.name in asked,
            named=group.cluster in ours,
            has_strangers=group.name in strange,
        )
        for group in groups
    }


def places(group: NodeGroup) -> int:
    """Its target, and the instances that were told to go. Until they have gone, a provider may yet keep them."""
    return group.target + sum(instance.state is InstanceState.DELETING for instance in group.instances)


def _runs(group: NodeGroup) -> bool:
    return any(instance.state is InstanceState.RUNNING and not instance.failure for instance in group.instances)


def _called(name: str, clusters: Collection[str]) -> set[str]:
    matches = {cluster for cluster in clusters if _is_called(name, cluster)}
    return matches if len(matches) == 1 else set()


def _is_called(name: str, cluster: str) -> bool:
    """A provider may put a namespace before the name."""
    return name in (cluster, cluster.rpartition("/")[2])
