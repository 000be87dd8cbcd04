"""A plan as one web page that needs no network. Python renders the words; the page's script draws the nodes."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

from markupsafe import Markup

from trimtab.model import wording
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.quantity import CPU, MEMORY, MIB
from trimtab.model.times import format_time
from trimtab.report.plan.exposure import exposure_counts
from trimtab.report.plan.findings import Findings
from trimtab.report.text_safety import printable
from trimtab.report.web import rendered

_ASSETS = files("trimtab.report") / "assets"


def plan_html(findings: Findings) -> str:
    filters: dict[str, Callable[..., str]] = {
        "cleanup": wording.cleanup_in_words,
        "counted": wording.counted,
        "headline": wording.headline,
        "hourly": wording.hourly,
        "monthly": wording.monthly,
        "sentence": wording.sentence,
        "time": format_time,
    }
    script = _asset("plan.js")
    return rendered(
        "plan.html.j2",
        filters,
        findings=findings,
        plan=findings.plan,
        groups=findings.groups_in_use,
        blockers=findings.blockers,
        exposure_counts=exposure_counts(findings.exposures),
        data=_data(findings),
        style=Markup(_asset("plan.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _data(findings: Findings) -> dict[str, Any]:
    """Pods are rows, `[name, shape, node, target, why]`, since there may be 150,000. Nodes go by their index."""
    plan = findings.plan
    nodes = list(_nodes(findings))
    index = {name: number for number, (name, _) in enumerate(nodes)}
    shapes: dict[tuple[str, int, int, bool], int] = {}
    targets = plan.placements

    def row(pod: Pod, node: str | None, target: str | None) -> list[Any]:
        requests, tied = pod.shape.requests, pod.rules.daemon or pod.rules.mirror
        shape = (printable(pod.namespace), requests.get(CPU, 0), round(requests.get(MEMORY, 0) / MIB), tied)
        stuck = plan.unschedulable.get(pod.key)
        cells = [printable(pod.name), shapes.setdefault(shape, len(shapes)), index.get(node or "", -1)]
        if target or stuck:
            cells += [index.get(target or "", -1), printable(stuck.message) if stuck else ""]
        return cells

    existing = sorted(findings.snapshot.cluster.pods(), key=lambda pod: pod.key)
    pods = [row(pod, pod.node, targets.get(pod.key)) for pod in existing if pod.node is None or pod.node in index]
    pods += [row(pod, None, new.name) for new in plan.add for pod in new.daemons]
    return {"nodes": [node for _, node in nodes], "shapes": list(shapes), "pods": pods}


def _nodes(findings: Findings) -> Iterator[tuple[str, dict[str, Any]]]:
    plan = findings.plan
    ranks: dict[str, list[int]] = defaultdict(list)
    for number, blocker in enumerate(findings.blockers, 1):
        for name in blocker.nodes:
            ranks[name].append(number)

    def entry(node: Node, fate: str, why: str, price: float | None) -> tuple[str, dict[str, Any]]:
        return node.name, {
            "name": printable(node.name),
            "group": printable(findings.group_of.get(node.name, "")),
            "cpu": node.allocatable.get(CPU, 0),
            "memory": round(node.allocatable.get(MEMORY, 0) / MIB),
            "monthly": "" if price is None else wording.monthly(price),
            "fate": fate,
            "why": printable(why),
            **({"blockers": ranks[node.name]} if node.name in ranks else {}),
        }

    for new in plan.add:
        yield entry(new.node, "added", wording.purpose(new.reason), new.hourly_price)
    present = dict(findings.snapshot.cluster.nodes)
    for removal in plan.remove:
        yield entry(present.pop(removal.name), "removed", wording.removal_in_words(removal), removal.hourly_price)
    for name, node in sorted(present.items()):
        yield entry(node, "blocked" if name in ranks else "kept", plan.kept[name].message, plan.node_prices.get(name))
