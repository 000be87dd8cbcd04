"""Label selectors and node selectors."""

from collections.abc import Iterable

from trimtab.kube.decode.wire import Wire
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector


class Expression(Wire):
    key: str
    # A StorageClass's topology terms have no operator.
    operator: str = "In"
    values: tuple[str, ...] = ()


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeSelectorTerm(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


def selector(source: LabelSelector | None, also: Iterable[Requirement] = ()) -> Selector | None:
    if source is None:
        return None
    exact = Selector.of(source.match_labels).requirements
    return Selector(tuple(sorted({*exact, *requirements(source.match_expressions), *also})))


def node_terms(source: NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    if source is None:
        return None
    return tuple(map(node_term, source.node_selector_terms))


def node_term(source: NodeSelectorTerm) -> NodeTerm:
    return NodeTerm(requirements(source.match_expressions), requirements(source.match_fields))


def requirements(expressions: Iterable[Expression]) -> tuple[Requirement, ...]:
    return tuple(Requirement(each.key, each.operator, each.values) for each in expressions)
