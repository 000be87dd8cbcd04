"""Checks a plan by brute force, sharing no code with the planner or the scheduler's model."""

from collections import Counter


def faults(snapshot, plan):
    """All that is wrong with the cluster that the plan would leave behind."""
    gone = {removal.name for removal in plan.remove}
    nodes = {name: node for name, node in snapshot.cluster.nodes.items() if name not in gone}
    old, nodes = nodes, nodes | {new.name: new.node for new in plan.add}
    placements = plan.placements
    homes = [(pod, placements.get(pod.key, pod.node)) for pod in snapshot.cluster.pods()]
    found = [f"{pod.key} has no node" for pod, home in homes if pod.node and home not in nodes and not pod.rules.daemon]
    found += [f"{key} has neither node nor reason" for key in snapshot.cluster.unbound if _silent(plan, key)]
    homes = [(pod, home) for pod, home in homes if home in nodes]
    homes += [(pod, new.name) for new in plan.add for pod in new.daemons]
    for pod, home in homes:
        if pod.key in placements:
            found += [f"{pod.key} on {home}: {fault}" for fault in _faults_of(pod, nodes[home], homes, nodes)]
            # A pod that fits a node which is there already is bound before any new node can change the skew.
            at_once = pod.node is None and home in old and not any(_skews(pod, nodes[home], homes, old))
            found += [] if at_once else [f"{pod.key} on {home}: {f}" for f in _skews(pod, nodes[home], homes, nodes)]
    added = Counter(new.group for new in plan.add)
    removed = Counter(removal.group for removal in plan.remove)
    for group in (group.listed for group in snapshot.groups):
        if added[group.name] and group.target + added[group.name] > group.max_size:
            found.append(f"{group.name} passes its maximum")
        if removed[group.name] and group.target + added[group.name] - removed[group.name] < group.min_size:
            found.append(f"{group.name} falls below its minimum")
    return found


def _silent(plan, key):
    return (key in plan.placements) == (key in plan.unschedulable)


def _faults_of(pod, node, homes, nodes):
    shape = pod.shape
    others = [(other, nodes[home]) for other, home in homes if other is not pod]
    neighbours = [other for other, there in others if there is node]
    if len(neighbours) >= node.allocatable["pods"]:
        yield "too many pods"
    for resource, amount in shape.requests.items():
        if amount + sum(other.shape.requests.get(resource, 0) for other in neighbours) > node.allocatable.get(
            resource, 0
        ):
            yield f"too little {resource}"
    if not shape.node_selector.items() <= node.labels.items():
        yield "nodeSelector"
    if {taint.key for taint in node.taints} - {toleration.key for toleration in shape.tolerations}:
        yield "taint"
    if any(set(shape.host_ports) & set(other.shape.host_ports) for other in neighbours):
        yield "host port"
    yield from _affinity_faults(pod, node, others)


def _affinity_faults(pod, node, others):
    for other, there in others:
        for owner, target in ((pod, other), (other, pod)):
            if any(_picks(t, target) and _together(t, node, there) for t in owner.shape.anti_affinity):
                yield f"anti-affinity with {other.key}"
    for term in pod.shape.affinity:
        if not _picks(term, pod) and not any(_picks(term, o) and _together(term, node, there) for o, there in others):
            yield "affinity"


def _skews(pod, node, homes, nodes):
    for spread in pod.shape.spread:
        eligible = {
            name: each for name, each in nodes.items() if pod.shape.node_selector.items() <= each.labels.items()
        }
        counts = dict.fromkeys((each.labels[spread.topology_key] for each in eligible.values()), 0)
        for other, home in homes:
            if _picks(spread, other) and home in eligible:
                counts[eligible[home].labels[spread.topology_key]] += 1
        if counts[node.labels[spread.topology_key]] - min(counts.values()) > spread.max_skew:
            yield f"skew {counts}"


def _picks(term, pod):
    return all(pod.shape.labels.get(each.key) in each.values for each in term.selector.requirements)


def _together(term, one, other):
    return one.labels[term.topology_key] == other.labels[term.topology_key]
