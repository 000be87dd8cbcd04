"""The filters that look only at the node: selectors, node affinity, taints and cordons."""

from collections.abc import Iterable

from trimtab.model.cluster.nodes import CORDON_TAINT, Node, Taint
from trimtab.model.cluster.pods import PodShape, Toleration
from trimtab.model.cluster.selectors import NodeTerm, Selector
from trimtab.scheduling.table import Mask, NodeTable, is_well_formed


def why_unsuited(shape: PodShape, node: Node) -> str | None:
    if taint := untolerated(shape.tolerations, _barriers(node)):
        return "is cordoned" if taint.key == CORDON_TAINT else f"has the taint {taint}, which the pod does not tolerate"
    for key, wanted in shape.node_selector.items():
        if node.labels.get(key) != wanted:
            return f"has {_label(node, key)}; the pod's nodeSelector asks for {key}={wanted}"
    if shape.node_affinity is not None:
        return why_unmatched(shape.node_affinity, node, "the pod's node affinity")
    return None


def why_unmatched(terms: tuple[NodeTerm, ...], node: Node, whose: str) -> str | None:
    reasons = []
    for term in filter(is_well_formed, terms):
        failed = [(_label(node, r.key), r) for r in term.labels if not r.accepts(node.labels.get(r.key))]
        failed += [("another name", r) for r in term.fields if not r.accepts(node.name)]
        if not failed:
            return None
        reasons.append(f"has {failed[0][0]}; {whose} asks for {failed[0][1]}")
    return reasons[0] if reasons else f"cannot match {whose}, which has no valid term"


def untolerated(tolerations: tuple[Toleration, ...], taints: Iterable[Taint]) -> Taint | None:
    for taint in taints:
        if taint.effect != "PreferNoSchedule" and not any(toleration.tolerates(taint) for toleration in tolerations):
            return taint
    return None


def selected(table: NodeTable, shape: PodShape) -> Mask:
    """Rows that the pod's nodeSelector and node affinity allow."""

    def compute() -> Mask:
        passes = table.meeting(Selector.of(shape.node_selector).requirements)
        return passes if shape.node_affinity is None else passes & table.matching(shape.node_affinity)

    return table.derived(("selected", shape.node_selector, shape.node_affinity), compute)


def tolerated(table: NodeTable, shape: PodShape, *, cordons: bool = True) -> Mask:
    """Rows whose taints the pod tolerates. Topology spread does not look at cordons, only at taints."""

    def compute() -> Mask:
        column = table.coded("barriers", _barriers) if cordons else table.coded("taints", lambda node: node.taints)
        return column.where(lambda taints: untolerated(shape.tolerations, taints) is None)

    return table.derived(("tolerated", shape.tolerations, cordons), compute)


def _barriers(node: Node) -> tuple[Taint, ...]:
    return (Taint(CORDON_TAINT), *node.taints) if node.cordoned else node.taints


def _label(node: Node, key: str) -> str:
    return f"{key}={node.labels[key]}" if key in node.labels else f"no label {key}"
