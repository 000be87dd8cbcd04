"""A made group's next node, while it has none of its own: its source's, at another size and perhaps in another zone."""

from msgspec.structs import replace

from trimtab.model.cluster.nodes import ARCHITECTURE, BETA_LABELS, INSTANCE_TYPE, ZONE, Node, is_about_type
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources

# A catalog may know how many addresses a type has, but a kubelet takes no more pods than this unless it is told to.
_KUBELET_MAX_PODS = 110


def inherited(estimate: Node, source: Group, theirs: Node, *, is_measured: bool) -> Node:
    """`theirs` is the source's next node, in this group's zone. A size that `is_measured` came from a real node."""
    own = {key: estimate.labels[key] for key in (INSTANCE_TYPE, ARCHITECTURE) if key in estimate.labels}
    shared = {k: v for k, v in theirs.labels.items() if not is_about_type(k) and v != source.instance_type}
    labels = {**estimate.labels, **shared, **own}
    if ZONE in estimate.labels:
        labels[ZONE] = estimate.labels[ZONE]
    labels |= {beta: labels[key] for beta, key in BETA_LABELS.items() if beta in theirs.labels and key in labels}
    disk = {name: amount for name, amount in theirs.allocatable.items() if name == EPHEMERAL_STORAGE}
    allocatable = estimate.allocatable if is_measured else _no_better_than_the_source(estimate, source, theirs)
    return replace(
        estimate,
        labels=FrozenMap(labels),
        taints=theirs.taints,
        capacity=FrozenMap({**disk, **estimate.capacity}),
        allocatable=FrozenMap({**disk, **allocatable}),
        volume_limits=estimate.volume_limits or theirs.volume_limits,
    )


def _no_better_than_the_source(estimate: Node, source: Group, theirs: Node) -> Resources:
    """Both have one kubelet's settings, so what that keeps back beyond the catalog's figures is kept back here too."""
    size, expected = dict(estimate.allocatable), source.estimate
    for name in (CPU, MEMORY):
        kept_back = expected.allocatable.get(name, 0) - theirs.allocatable.get(name, 0)
        size[name] = max(size[name] - max(kept_back, 0), 0)
    pods = theirs.allocatable.get(PODS, _KUBELET_MAX_PODS)
    is_fixed = pods < expected.capacity.get(PODS, 0)
    size[PODS] = min(size.get(PODS, pods), pods if is_fixed else max(pods, _KUBELET_MAX_PODS))
    return size
