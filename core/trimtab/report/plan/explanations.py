"""Why the plan does what it does with one pod, node or group."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from trimtab.model.cluster.nodes import Device, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Kept, NewNode, Removal
from trimtab.model.quantity import CPU, MEMORY, PODS, describe, total
from trimtab.model.times import format_time
from trimtab.model.wording import (
    cleanup_in_words,
    counted,
    hourly,
    monthly,
    notice_in_words,
    purpose,
    sentence,
    size,
    some_of,
)
from trimtab.planning.placement.explain import misfits_by_group
from trimtab.report.page import Cell, Page
from trimtab.report.plan.findings import Findings
from trimtab.report.plan.spot import pool_in_words
from trimtab.scheduling.devices.needs import devices_of
from trimtab.scheduling.devices.pools import Pools
from trimtab.scheduling.layout import Layout

_MOST = 30


def explain_pod(findings: Findings, pod: Pod, page: Page) -> None:
    page.heading(f"Pod {pod.key} {_fate_of(findings, pod)}")
    if stuck := findings.plan.unschedulable.get(pod.key):
        page.line((sentence(stuck.message), "yellow"))
    if pod.node and (kept := findings.plan.kept.get(pod.node)):
        page.line(f"Its node stays: {kept.message}.")
    shape, owner = pod.shape, pod.rules.owner
    _facts(
        page,
        ("Requests", ", ".join(describe(*each) for each in sorted(shape.requests.items())) or "nothing"),
        ("Owner", f"{owner.kind} {owner.name}" if owner else "none, so nothing would recreate it"),
        ("Priority", f"{shape.priority:,}" if shape.priority else ""),
        ("Node selector", ", ".join(f"{key}={value}" for key, value in sorted(shape.node_selector.items()))),
        ("Claims", ", ".join(pod.claims)),
        ("Device claims", ", ".join(each.claim or f"one from {each.template}" for each in shape.device_claims)),
    )
    if pod.rules.daemon or pod.rules.mirror:
        return
    _on_present_nodes(findings, pod, page)
    misfits = misfits_by_group(pod, findings.snapshot, findings.settings, findings.plan.now)
    # The plan knows what one pod alone cannot show, such as a group that other pods have filled.
    misfits |= {group: why for group, why in (stuck.by_group if stuck else {}).items() if not misfits.get(group)}
    # Of the many that could be made, only those that the plan makes.
    misfits = {group: why for group, why in misfits.items() if group in findings.groups}
    if misfits:
        page.heading("On a new node")
        price = {group: findings.groups[group].status.hourly_price for group in misfits}
        page.table(
            [group, misfits[group] or (f"fits, at {hourly(price[group])} an hour", "green")]
            for group in sorted(misfits, key=lambda group: (misfits[group] is not None, price[group], group))
        )


def _fate_of(findings: Findings, pod: Pod) -> str:
    target = findings.plan.placements.get(pod.key)
    if target and target not in findings.snapshot.cluster.nodes and target in findings.group_of:
        target += f", a new node of {findings.group_of[target]}"
    if pod.node is None:
        if target:
            return f"is pending, and goes to {target}"
        return "waits behind a scheduling gate" if pod.gated else "is pending, and has no place"
    if target:
        return f"moves from {pod.node} to {target}"
    leaving = any(removal.name == pod.node for removal in findings.plan.remove)
    return f"ends with its node, {pod.node}" if leaving else f"stays on {pod.node}"


def _on_present_nodes(findings: Findings, pod: Pod, page: Page) -> None:
    layout = Layout(findings.snapshot.cluster, nominated=False)
    if pod.node in layout.rows:
        layout.lift(pod, layout.rows[pod.node])
    rows = [row for row, node in enumerate(layout.nodes) if node.name != pod.node]
    if not rows:
        return
    names: dict[str | None, list[str]] = {}
    for row, objection in zip(rows, layout.objections(pod, rows), strict=True):
        names.setdefault(objection, []).append(layout.nodes[row].name)
    page.heading(f"On the {'other ' if pod.node else ''}nodes, as they are now")
    verdicts = sorted(names.items(), key=lambda each: (each[0] is not None, -len(each[1])))
    page.table(
        [some_of(nodes, 1), (f"{'each ' if len(nodes) > 1 else ''}{why or 'has room'}", "" if why else "green")]
        for why, nodes in verdicts[:10]
    )
    if rest := sum(len(nodes) for _, nodes in verdicts[10:]):
        page.line((f"... and {counted(rest, 'more node')} with no place for it.", "dim"))


def explain_node(findings: Findings, name: str, page: Page) -> None:
    plan, cluster = findings.plan, findings.snapshot.cluster
    if name not in cluster.nodes:
        _new_node(findings, next(new for new in plan.add if new.name == name), page)
        return
    if removal := next((removal for removal in plan.remove if removal.name == name), None):
        _removal(findings, removal, page)
    else:
        page.heading(f"Node {name} stays")
        _kept(plan.kept[name], page)
    pods = cluster.load(name).pods
    _node_facts(findings, cluster.nodes[name], pods, plan.node_prices.get(name), page)
    moves = plan.placements
    _pods("Its pods", ((pod, f"moves to {moves[pod.key]}" if pod.key in moves else "") for pod in pods), page)
    _pods("Pods that the plan sends to it", _arrivals(findings, name), page)


def _kept(kept: Kept, page: Page) -> None:
    page.line((sentence(kept.message), "yellow"))
    if kept.until is not None and math.isfinite(kept.until):
        page.line(f"Until {format_time(kept.until)}.")
    if kept.disruption_cost is not None:
        page.line(f"Removing it would have a disruption cost of {kept.disruption_cost:.3g}.")
    if kept.fix:
        page.line(f"Fix: {kept.fix}")
    for other in kept.also:
        page.blank()
        _kept(other, page)


def _removal(findings: Findings, removal: Removal, page: Page) -> None:
    page.heading(f"Node {removal.name} is removed: {removal.reason}")
    if removal.detail:
        page.line(sentence(removal.detail))
    if removal in findings.plan.evacuation.remove:
        page.line("It is drained at once, whatever budgets, annotations and pauses say.")
        return
    number, step = next((n, step) for n, step in enumerate(findings.plan.steps, 1) if removal in step.remove)
    moves = f", and moves {counted(len(removal.pods), 'pod')} at a disruption cost of {removal.disruption_cost:.3g}"
    bill = monthly(-removal.hourly_saving, signed=True)
    page.line(f"That changes the bill by {bill} a month{moves if removal.pods else ''}.")
    after = f", once {some_of([new.name for new in step.add])} can take pods" if step.add else ""
    page.line(f"It goes in step {number:,} of {len(findings.plan.steps):,}{after}.")


def _new_node(findings: Findings, new: NewNode, page: Page) -> None:
    replaced = [removal.name for step in findings.plan.steps if new in step.add for removal in step.remove]
    page.heading(f"Node {new.name} is added {f'in place of {some_of(replaced)}' if replaced else purpose(new.reason)}")
    pods = [*((pod, "") for pod in new.daemons), *_arrivals(findings, new.name)]
    _node_facts(findings, new.node, [pod for pod, _ in pods], new.hourly_price, page)
    _pods("Its pods", pods, page)


def _arrivals(findings: Findings, name: str) -> list[tuple[Pod, str]]:
    places = findings.plan.placements
    return [
        (pod, f"comes from {pod.node}" if pod.node else "is pending")
        for pod in findings.snapshot.cluster.pods()
        if places.get(pod.key) == name
    ]


def _node_facts(findings: Findings, node: Node, pods: Sequence[Pod], price: float | None, page: Page) -> None:
    used = total([{PODS: len(pods)}, *(pod.shape.requests for pod in pods)])
    shares = [
        f"{used.get(name, 0) / node.allocatable[name]:.0%} of {describe(name, node.allocatable[name])}"
        for name in dict.fromkeys([CPU, MEMORY, *sorted(used)])
        if node.allocatable.get(name)
    ]
    _facts(
        page,
        ("Group", findings.group_of.get(node.name, "none")),
        ("Price", "" if price is None else f"{hourly(price)} an hour, {monthly(price)} a month"),
        ("Requested", ", ".join(shares)),
        ("Devices", _devices(node.devices) or _devices_in_use(node, findings.snapshot.cluster)),
        ("State", ", ".join(["not ready"] * (not node.ready) + ["cordoned"] * node.cordoned)),
        ("Taints", ", ".join(map(str, node.taints))),
        *((notice.kind.capitalize(), notice_in_words(notice)) for notice in findings.plan.notices.get(node.name, ())),
    )


def _pods(title: str, pods: Iterable[tuple[Pod, str]], page: Page) -> None:
    largest_first = sorted(pods, key=lambda each: (not each[1], -each[0].shape.requests.get(CPU, 0), each[0].key))
    if not largest_first:
        return
    page.heading(title)
    page.table(
        [pod.key, "; ".join(filter(None, [size(pod.shape.requests), "DaemonSet" * pod.rules.daemon, note]))]
        for pod, note in largest_first[:_MOST]
    )
    if len(largest_first) > _MOST:
        page.line((f"... and {counted(len(largest_first) - _MOST, 'more pod')}.", "dim"))


def explain_group(findings: Findings, name: str, page: Page) -> None:
    change = findings.groups[name]
    listed, status, template = change.group.listed, change.status, change.status.template
    changes = (
        f"adds {change.added:,} and removes {change.removed:,}" if change.added or change.removed else "keeps it so"
    )
    page.heading(f"Group {name} has {counted(change.before, 'node')}; the plan {changes}")
    daemons = total(pod.shape.requests for pod in status.daemons)
    policy = findings.settings.policy_for(listed.ruled_by)
    _facts(
        page,
        ("Bounds", f"{listed.min_size:,} to {listed.max_size:,} nodes; its target is {listed.target:,}"),
        ("To be made" if change.is_new else "Made", f"by trimtab, like {listed.made.source}" if listed.made else ""),
        ("Starting", counted(status.upcoming, "node") if status.upcoming else ""),
        ("Cost", f"{monthly(status.cost_before)} a month now, {monthly(status.cost_after)} after"),
        ("Instance type", change.group.instance_type),
        ("Size", f"{size(template.allocatable)}, from {status.size_source}" if template else "unknown"),
        ("Devices", _devices(template.devices if template else ())),
        ("Price", f"{hourly(status.hourly_price)} an hour, from {status.price_source or 'an estimate by size'}"),
        ("DaemonSets", f"{counted(len(status.daemons), 'pod')}, taking {size(daemons)}" if status.daemons else ""),
        ("Zones", ", ".join(listed.template.zones)),
        *(("Spot pool", pool_in_words(pool)) for pool in findings.plan.spot_pools if name in pool.groups),
        ("Taints", ", ".join(map(str, template.taints if template else ()))),
        ("Policy", f"{policy.consolidation or 'budgets only'}, for {some_of(policy.groups)}" if policy else ""),
        *(("Has no node", cleanup_in_words(cleanup)) for cleanup in findings.cleanups if cleanup.group == name),
        ("Cannot grow", status.barred or ""),
        ("Cannot shrink", status.left_alone or listed.cannot_shrink or listed.rollout or listed.unknown or ""),
        ("Repair", f"stopped: {status.repair_stopped}" if status.repair_stopped else ""),
        ("Repaired by", listed.repaired_by or ""),
        *(("Assumed", assumption) for assumption in listed.assumptions),
    )
    plan = findings.plan
    _tally("Why its nodes stay", "node", (plan.kept[node].message for node in status.nodes if node in plan.kept), page)
    refusals = (why.by_group[name] for _, why in sorted(plan.unschedulable.items()) if name in why.by_group)
    _tally("Why it takes none of the pods with no place", "pod", refusals, page)


def _devices_in_use(node: Node, cluster: Cluster) -> str:
    taken = {each for pod in cluster.load(node.name).pods for each in devices_of(pod, cluster)}
    shares = []
    for driver, slices in Pools(cluster).published(node.name).items():
        own = {(driver, each.pool, device.name) for each in slices for device in each.devices}
        shares.append(f"{len(own & taken):,} of {len(own):,} in use ({driver})")
    return ", ".join(shares)


def _devices(devices: Iterable[Device]) -> str:
    return ", ".join(f"{count:,} of {driver}" for driver, count in Counter(each.driver for each in devices).items())


def _tally(title: str, noun: str, reasons: Iterable[str], page: Page) -> None:
    counts = Counter(reasons).most_common()
    if not counts:
        return
    page.heading(title)
    page.table(([counted(count, noun), reason] for reason, count in counts[:10]), right=(0,))
    if rest := sum(count for _, count in counts[10:]):
        page.line((f"... and {counted(rest, f'more {noun}')}.", "dim"))


def _facts(page: Page, *facts: tuple[str, str]) -> None:
    rows: list[list[Cell]] = [[(name, "dim"), value] for name, value in facts if value]
    page.blank()
    page.table(rows)
