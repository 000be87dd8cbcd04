"""Cuts the groups that could be made down to a few dozen for each kind of node, before anything is packed."""

from collections import Counter
from collections.abc import Hashable, Iterator

from trimtab.clusterstate.made_groups import as_its_source, dearness, size_class
from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.model.cluster.nodes import ARCHITECTURE, HOSTNAME, OPERATING_SYSTEM, ZONE, is_about_type
from trimtab.model.cluster.pods import selected_keys
from trimtab.model.cluster.view import Cluster
from trimtab.model.groups import Group, Made
from trimtab.model.quantity import CPU
from trimtab.planning.made_groups.ceilings import Ceilings


def groups_to_make(cluster_state: ClusterState) -> Iterator[GroupState]:
    """The best value of each size, once for all the sources that no pod can tell apart."""
    if not cluster_state.snapshot.offers:
        return
    ceilings, pools = Ceilings(cluster_state, Counter()), _pools(cluster_state)
    growing = {
        (pools.get(state.group.listed.ruled_by), *_identity(state.group))
        for state in cluster_state.groups.values()
        if not (state.barred or ceilings.obstacle(state.group, state.price))
    }
    # What one group cannot get, another of the same type, zone and market would not get either.
    failing = {_identity(state.group) for state in cluster_state.groups.values() if state.backoff or state.cleanup}
    best: dict[Hashable, tuple[tuple[float, int, str], Group]] = {}
    for offer in cluster_state.snapshot.offers:
        made = offer.listed.made
        if (
            made is None
            or made.source not in pools
            or offer.name in cluster_state.groups
            or _identity(offer) in failing
        ):
            continue
        rule, source = cluster_state.settings.provisioning_for(made.source), cluster_state.groups[made.source]
        price = as_its_source(offer, source.group).hourly_price
        if rule is None or price is None or ceilings.obstacle(offer, price) or _rests(cluster_state, offer, made):
            continue
        size = offer.estimate.capacity
        kind = made.instance_type if made.instance_type in (rule.instance_types or ()) else size_class(size)
        key = pools[made.source], kind, offer.estimate.labels[ARCHITECTURE], _identity(offer)[1:]
        rank = round(dearness(price, size), 9), -ceilings.left[made.source][CPU], offer.name
        if key not in best or rank < best[key][0]:
            best[key] = rank, offer
    for _, offer in sorted(best.values(), key=lambda each: each[1].name):
        if (pools[offer.listed.ruled_by], *_identity(offer)) not in growing:
            yield cluster_state.as_if_made(offer)


def _identity(group: Group) -> tuple[str, tuple[str, ...], bool]:
    return group.instance_type, group.listed.template.zones, group.listed.template.spot


def _rests(cluster_state: ClusterState, offer: Group, made: Made) -> bool:
    backoff = cluster_state.history.backoffs.get(offer.name)
    return bool((backoff and cluster_state.clock.before(backoff.until)) or cluster_state.why_untried_rests(made))


def _pools(cluster_state: ClusterState) -> dict[str, Hashable]:
    """For each source that may be copied now, all that pods and settings can see of it but its size and zone."""
    settings, pools = cluster_state.settings, dict[str, Hashable]()
    keys = sorted(key for key in _keys_in_use(cluster_state.cluster) if not is_about_type(key))
    for name, state in cluster_state.groups.items():
        listed = state.group.listed
        if state.template and not (listed.made or listed.unknown or listed.cannot_grow or state.left_alone):
            node = state.template.node
            # The priority expander tells groups apart by name.
            apart = name if "priority" in settings.expander else settings.policy_for(name)
            pools[name] = apart, frozenset(node.taints), tuple(map(node.labels.get, keys))
    return pools


def _keys_in_use(cluster: Cluster) -> set[str]:
    shapes = {*cluster.bound, *cluster.waiting_shapes()}
    return {OPERATING_SYSTEM, *(key for shape in shapes for key in selected_keys(shape))} - {HOSTNAME, ZONE}
