"""What a group's real nodes have in common, and how long that is believed once they have gone."""

import zlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trimtab.clusterstate.readiness import lasting_taints
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node, Taint
from trimtab.model.cluster.selectors import Labels
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.settings import Settings
from trimtab.model.snapshot import LearnedNode

# Stands for the node's own name. No real label can hold it.
ITS_NAME = "(its name)"

_DAY = 86400
# A taint that only one node ever had must not rule its group out for good. `seen` may be a day behind.
_DOUBTED_SECONDS = 2 * _DAY


def common_labels(sample: Node, nodes: Sequence[Node], stated: Labels, cluster: Cluster) -> FrozenMap[str]:
    """The sample's, less those that only some of the nodes have. Local storage drivers name a node in labels too."""
    names = sample.name, sample.labels.get(HOSTNAME)
    keys = set(sample.labels).intersection(*(node.labels for node in nodes)).union(stated) - {HOSTNAME}
    own = {key for key, value in sample.labels.items() if value in names}
    if csi_node := cluster.csi_nodes.get(sample.name):
        neighbours = [node for node in nodes if node.labels.get(ZONE) == sample.labels.get(ZONE)]
        own.update(key for key in csi_node.topology_keys if _names_one_node(key, neighbours))
    own -= {ZONE, *stated}
    return FrozenMap({key: ITS_NAME if key in own else value for key, value in sample.labels.items() if key in keys})


def _names_one_node(key: str, nodes: Sequence[Node]) -> bool:
    if len(nodes) > 1:
        return len({node.labels.get(key) for node in nodes}) == len(nodes)
    return key.rpartition("/")[2].startswith(("node", "host"))


def common_taints(nodes: Sequence[Node], group: Group, settings: Settings) -> tuple[Taint, ...]:
    taints = lasting_taints(nodes[0], group, settings)
    return tuple(taint for taint in taints if all(_has(node.taints, taint) for node in nodes))


def _has(taints: Iterable[Taint], taint: Taint) -> bool:
    return any((each.key, each.effect) == (taint.key, taint.effect) for each in taints)


def recalled(group: Group, learned: LearnedNode | None, now: float) -> LearnedNode | None:
    """What still holds. A wrong label costs one launch, which corrects it; a wrong taint would prevent that launch."""
    stated, launched = _digests(group)
    if learned is None or learned.stated != stated:
        return None
    if learned.launched != launched:
        return replace(learned, launched=launched, taints=(), doubted=(), device_plugin=False)
    if now > learned.seen + _DOUBTED_SECONDS:
        return replace(learned, taints=tuple(t for t in learned.taints if t not in learned.doubted), doubted=())
    return learned


def with_taints_of(
    nodes: Sequence[Node], old: LearnedNode | None, group: Group, settings: Settings, now: float
) -> LearnedNode:
    """Taints are learned from nodes that came with them. One that appears later was put there by someone."""
    taints, newest = common_taints(nodes, group, settings), max(node.created for node in nodes)
    if old and newest <= old.newest:
        taints, newest = tuple(taint for taint in taints if _has(old.taints, taint)), old.newest
        doubted = tuple(taint for taint in taints if _has(old.doubted, taint))
    else:
        known = (*group.estimate.taints, *(old.taints if old else ()))
        doubted = tuple(taint for taint in taints if len(nodes) == 1 and not _has(known, taint))
    stated, launched = _digests(group)
    seen = old.seen if old and now < old.seen + _DAY else int(now)
    return LearnedNode(stated=stated, launched=launched, seen=seen, newest=newest, taints=taints, doubted=doubted)


def _digests(group: Group) -> tuple[int, int]:
    estimate, template = group.estimate, group.listed.template
    stated = sorted(estimate.labels.items()), sorted(map(str, estimate.taints))
    return zlib.crc32(repr(stated).encode()), zlib.crc32(repr((template.image, template.revision)).encode())
