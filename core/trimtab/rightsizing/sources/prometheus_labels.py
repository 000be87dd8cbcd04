"""What keeps one cluster's series apart from the others' in a shared Prometheus, Thanos or Mimir."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from trimtab.model.cluster.nodes import Node

_MATCHER = re.compile(
    r"""\s*(?P<label>[A-Za-z_]\w*)\s*(?P<operator>=~|!~|!=|=)\s*
    (?:"(?P<double>(?:[^"\\]|\\["\\])*)"|'(?P<single>[^'\\]*)'|(?P<bare>[\w.:/@-]+))\s*(?:,|$)""",
    re.VERBOSE | re.ASCII,
)
# Such as cluster, k8s_cluster_name, clusterID and Mimir's __tenant_id__.
_NAMES_A_CLUSTER = re.compile(r"(.*_)?(cluster|tenant)(_?(name|id))?_*", re.IGNORECASE)
# These differ within any cluster.
_LOCAL = frozenset({"namespace", "pod", "pod_name", "container_name", "instance", "node"})

Labels = Mapping[str, str]


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        return f"{self.label}{self.operator}{json.dumps(self.value, ensure_ascii=False)}"


class Blend(NamedTuple):
    """A label whose values stand for several clusters."""

    label: str
    values: Collection[str]
    # This cluster's, if that shows.
    ours: str | None = None


def parse_selector(text: str) -> tuple[Matcher, ...]:
    """Raises ValueError. Quotes are optional, since a shell takes them off."""
    rest, matchers = text.strip().removeprefix("{").removesuffix("}").strip(), []
    while match := _MATCHER.match(rest):
        quoted = re.sub(r"\\(.)", r"\1", match["double"] or "")
        matchers.append(Matcher(match["label"], match["operator"], quoted or match["single"] or match["bare"] or ""))
        rest = rest[match.end() :]
    if rest or not matchers:
        raise ValueError(f"""{text!r} is not a list of label matchers; write it like 'cluster="prod",env=~"eu-.*"'""")
    return tuple(matchers)


def blends_by_name(series: Iterable[Labels]) -> list[Blend]:
    named = {label: values for label, values in _values(series).items() if _NAMES_A_CLUSTER.fullmatch(label)}
    return [Blend(label, values) for label, values in named.items() if len(values) > 1]


def blends_by_origin(series: Sequence[Labels], pods: Collection[str], nodes: Mapping[str, Node]) -> list[Blend]:
    """Whatever they are called, the labels that have one value on this cluster's series and never that on the rest.

    The series must be current ones: past pods and nodes of this cluster would pass for another's.
    """
    # A StatefulSet's pods have the same names everywhere, so nodes are the better witnesses.
    is_ours = [any(value in nodes for value in each.values()) for each in series]
    if not any(is_ours):
        is_ours = [each.get("pod") in pods for each in series]
    if all(is_ours) or not any(is_ours):
        return []
    ours, others = (_values(s for s, own in zip(series, is_ours, strict=True) if own == side) for side in (True, False))
    # Scrape configs often copy a node's labels, and a node that has just gone may have been the last of its kind.
    of_nodes = {re.sub(r"\W", "_", key) for key in {key for node in nodes.values() for key in node.labels}}
    # A server that other clusters write to does not put its external labels on its own series.
    for label in filter(_NAMES_A_CLUSTER.fullmatch, others):
        ours.setdefault(label, {""})
    return [
        Blend(label, values | others[label], min(values))
        for label, values in ours.items()
        if len(values) == 1 and label not in _LOCAL | of_nodes and min(values) not in nodes
        if others[label] and values.isdisjoint(others[label])
    ]


def _values(series: Iterable[Labels]) -> defaultdict[str, set[str]]:
    values = defaultdict(set)
    for labels in series:
        for label, value in sorted(labels.items()):
            values[label].add(value)
    return values
