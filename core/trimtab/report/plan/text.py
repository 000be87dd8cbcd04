"""A plan for people: the money first, then what changes, what stands in the way, and what was assumed."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.plan import NewNode, Removal
from trimtab.model.quantity import total
from trimtab.model.wording import (
    cleanup_in_words,
    counted,
    headline,
    hourly,
    monthly,
    notice_in_words,
    removal_in_words,
    sentence,
    size,
    some_of,
)
from trimtab.report.page import Cell, Page
from trimtab.report.plan.batches import buffers_and_batches
from trimtab.report.plan.blockers import ordinary_stays
from trimtab.report.plan.exposure import exposure_counts
from trimtab.report.plan.findings import Addition, Findings, GroupChange
from trimtab.report.plan.ladder import ladder_text
from trimtab.report.plan.spot import spot_text

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

# Rows in a section, so that 5,000 nodes take little more room than 5.
_MOST = 10


def plan_text(findings: Findings, page: Page) -> str:
    if ladder := findings.ladder:
        ladder_text(ladder, page)
    page.heading(f"Plan{' for the first round' if ladder else ''}: {headline(findings.plan)}.")
    _costs(findings, page)
    if findings.addition:
        _addition(findings, findings.addition, page)
    _launches(findings, page)
    _evacuation(findings, page)
    _steps(findings, page)
    _notices(findings, page)
    _cleanups(findings, page)
    _pending(findings, page)
    buffers_and_batches(findings.plan, page)
    _blockers(findings, page)
    _stays(findings, page)
    _exposures(findings, page)
    _groups(findings, page)
    spot_text(findings, page)
    _budgets(findings, page)
    page.assumptions(findings.assumptions)
    return str(page)


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> list[tuple[K, list[T]]]:
    """Largest first, and otherwise in the order given."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _change(dollars_an_hour: float) -> Cell:
    return monthly(dollars_an_hour, signed=True), "green" if dollars_an_hour < 0 else ""


def _costs(findings: Findings, page: Page) -> None:
    plan = findings.plan
    if not findings.groups:
        page.line("No node is in a group that could be scaled, so there is no cost to show.")
        return
    before, after, bound = plan.cost_before, plan.cost_after, plan.lower_bound
    nodes = sum(change.before for change in findings.groups.values())
    share = f" ({after / before - 1:+.1%})" if before else ""
    change = f"{monthly(after - before, signed=True)} a month{share}" if round(after - before, 6) else "no change"
    rows: list[list[Cell]] = [
        ["", ("nodes", "dim"), ("an hour", "dim"), ("a month", "dim"), ""],
        ["Now", f"{nodes:,}", hourly(before), monthly(before), ""],
        [
            "After",
            f"{nodes + len(plan.add) - len(plan.remove):,}",
            hourly(after),
            (monthly(after), "bold"),
            (change, "bold green" if after < before - 1e-6 else "bold"),
        ],
    ]
    if bound:
        rows.append(
            ["Lower bound", "", hourly(bound), monthly(bound), ("no packing on these groups costs less", "dim")]
        )
    page.blank()
    page.table(rows, right=(1, 2, 3))


def _addition(findings: Findings, addition: Addition, page: Page) -> None:
    everyone = [pod for pods in addition.pods.values() for pod in pods]
    page.heading(f"The manifests: {findings.addition_headline}")
    page.line(f"{counted(len(everyone), 'new pod')}, asking for {size(total(pod.shape.requests for pod in everyone))}.")
    page.line(f"Without them: {headline(addition.baseline)}.")
    rows: list[list[Cell]] = []
    for workload, pods in addition.pods.items():
        stuck = sum(pod.key in findings.plan.unschedulable for pod in pods)
        asked = size(total(pod.shape.requests for pod in pods)) if pods else ""
        rows.append([workload, counted(len(pods), "pod"), (f"{stuck:,} with no place", "yellow") if stuck else asked])
    rows.sort(key=lambda row: isinstance(row[2], str))
    page.table(rows[: 2 * _MOST], right=(1,))
    page.left_out(len(rows) - 2 * _MOST, "workloads")


def _new_nodes(findings: Findings, nodes: Sequence[NewNode], page: Page) -> None:
    pods_on = dict(_grouped(findings.plan.placements.values(), str))
    rows: list[list[Cell]] = []
    for group, alike in sorted(_grouped(nodes, lambda new: new.group), key=lambda g: -len(g[1]) * g[1][0].hourly_price):
        pods = sum(len(pods_on.get(new.name, ())) for new in alike)
        zones = sorted({new.node.labels.get(ZONE, "") for new in alike} - {""})
        what = findings.groups[group].group.instance_type or size(alike[0].node.allocatable)
        where = f" in {some_of(zones)}" if zones else ""
        why = "its minimum size" if alike[0].reason == "MinSize" and not pods else counted(pods, "pod")
        why += ", in a group to be made" if findings.groups[group].is_new else ""
        price = sum(new.hourly_price for new in alike)
        rows.append([(f"+ {len(alike):,}", "green"), group, _change(price), f"{what}{where}, for {why}"])
    page.table(rows[:_MOST], right=(2,))
    page.left_out(len(rows) - _MOST, "groups")


def _old_nodes(removals: Sequence[Removal], page: Page) -> None:
    rows: list[list[Cell]] = [
        [("-", "red"), removal.name, _change(-removal.hourly_price), removal_in_words(removal)]
        for removal in removals[:_MOST]
    ]
    page.table(rows, right=(2,))
    page.left_out(len(removals) - _MOST, "nodes")


def _launches(findings: Findings, page: Page) -> None:
    if launches := findings.plan.launches:
        price = sum(new.hourly_price for new in launches)
        page.heading(f"Add {counted(len(launches), 'node')}: {monthly(price, signed=True)} a month")
        _new_nodes(findings, launches, page)


def _evacuation(findings: Findings, page: Page) -> None:
    if removals := findings.plan.evacuation.remove:
        page.heading(f"Drain {counted(len(removals), 'node')} that the cloud is taking")
        _old_nodes(removals, page)


def _notices(findings: Findings, page: Page) -> None:
    plan = findings.plan
    if staying := [name for name in plan.notices if name in plan.kept]:
        page.heading(f"Notices for {counted(len(staying), 'node')} that the plan keeps")
        page.table([name, (notice_in_words(plan.notices[name][0]), "yellow")] for name in staying[:_MOST])
        page.left_out(len(staying) - _MOST, "nodes")


def _steps(findings: Findings, page: Page) -> None:
    steps = findings.plan.steps
    if removals := [removal for step in steps if not step.add for removal in step.remove]:
        saving = sum(removal.hourly_price for removal in removals)
        page.heading(f"Remove {counted(len(removals), 'node')}: {monthly(-saving, signed=True)} a month")
        _old_nodes(removals, page)
    if swaps := [step for step in steps if step.add]:
        old, new = [r for step in swaps for r in step.remove], [node for step in swaps for node in step.add]
        change = sum(node.hourly_price for node in new) - sum(removal.hourly_price for removal in old)
        page.heading(f"Replace {counted(len(old), 'node')} with {len(new):,}: {monthly(change, signed=True)} a month")
        _new_nodes(findings, new, page)
        _old_nodes(old, page)


def _cleanups(findings: Findings, page: Page) -> None:
    if cleanups := findings.cleanups:
        page.heading("Capacity that has no node")
        for cleanup in cleanups:
            page.line(f"{cleanup.group}: {cleanup_in_words(cleanup)}", hang=2)


def _pending(findings: Findings, page: Page) -> None:
    plan = findings.plan
    new = {node.name for node in plan.add}
    if settled := sum(node not in new for node in plan.pending_placements.values()):
        page.heading(f"No new node is needed for {counted(settled, 'pending pod')}")
        page.line("There is room on nodes that are running or starting.")
    if not plan.unschedulable:
        return
    page.heading(f"No place for {counted(len(plan.unschedulable), 'pod')}", "bold yellow")
    reasons = _grouped(sorted(plan.unschedulable), lambda key: plan.unschedulable[key].message)
    for message, pods in reasons[:_MOST]:
        page.line((some_of(pods, 2), "yellow"), hang=2)
        page.line(message, indent=6)
    page.left_out(len(reasons) - _MOST, "reasons")


def _blockers(findings: Findings, page: Page) -> None:
    found = findings.blockers
    if not found:
        return
    page.heading("What stands in the way of saving more")
    # One workload may keep its nodes for several reasons.
    entries = [list(each) for _, each in groupby(found, lambda blocker: (blocker.subject, blocker.nodes))]
    for alike in entries[:_MOST]:
        first = alike[0]
        keeps = f"keeps {counted(len(first.nodes), 'node')}, {monthly(first.hourly_cost)} a month"
        page.line((f"{sentence(first.subject, stop='')} {keeps}", "yellow"), hang=2)
        for blocker in alike:
            page.line((f"{some_of(blocker.nodes, 1)}: {blocker.message}", "dim"), indent=6)
        for fix in dict.fromkeys(blocker.fix for blocker in alike if blocker.fix):
            page.line(f"Fix: {fix}", indent=6)
        if first.worth:
            page.line(f"Without {'any one of these' if len(alike) > 1 else 'it'}, {first.worth}.", indent=6)
    page.left_out(len(entries) - _MOST, "blockers")
    plan = findings.plan
    if findings.forecast or plan.lower_bound is None:
        return
    if sum(blocker.hourly_cost for blocker in found) > (gap := plan.cost_after - plan.lower_bound):
        page.line((f"That is what the nodes cost. At most {monthly(max(gap, 0))} a month of it can be saved.", "dim"))


def _stays(findings: Findings, page: Page) -> None:
    stays = ordinary_stays(findings.plan)
    if not stays:
        return
    page.heading("Other nodes that stay" if findings.blockers else "Nodes that stay")
    page.table(([f"{len(nodes):,}", words, (some_of(nodes, 1), "dim")] for words, nodes in stays.items()), right=(0,))
    if findings.could_consolidate:
        page.line("--consolidate would also try them on fewer or cheaper nodes.")
    page.line(("`trimtab explain node/NAME` gives the reason for any one.", "dim"))


def _exposures(findings: Findings, page: Page) -> None:
    found = findings.exposures
    if not found:
        return
    page.heading("Workloads that one loss would take down")
    header: list[Cell] = ["", ("now", "dim"), ("after", "dim"), ""]
    counts: list[list[Cell]] = [
        [lost, f"{now:,}", f"{after:,}", ""] for lost, (now, after) in exposure_counts(found).items()
    ]
    page.table([header, *counts], right=(1, 2))
    page.blank()
    rows: list[list[Cell]] = [
        [
            (each.workload, "yellow" if each.worsens else ""),
            counted(max(each.before.replicas, each.after.replicas), "replica"),
            " -> ".join(dict.fromkeys((str(each.before), str(each.after)))),
        ]
        for each in found[:_MOST]
    ]
    page.table(rows)
    page.left_out(len(found) - _MOST, "workloads")


def _groups(findings: Findings, page: Page) -> None:
    in_use = findings.groups_in_use
    if not in_use:
        return
    idle = len(findings.groups) - len(in_use)
    page.heading("Groups" + (f" (and {idle:,} with no nodes)" if idle else ""))
    header: list[Cell] = [(title, "dim") for title in ("", "nodes", "each, an hour", "a month", "")]
    page.table([header, *map(_group_row, in_use[:_MOST])], right=(1, 2, 3))
    page.left_out(len(in_use) - _MOST, "groups")
    for what, source_of in (("Sizes", _size_source), ("Prices", _price_source)):
        sources = _grouped(in_use, source_of)
        for source, changes in sources[:3]:
            which = f" of {some_of([change.group.name for change in changes], 1)}" if len(sources) > 1 else ""
            page.line((f"{what}{which} come from {source}.", "dim"), hang=2)
        page.left_out(len(sources) - 3, f"sources of {what.lower()}")


def _size_source(change: GroupChange) -> str:
    source = change.status.size_source
    # Each group names a node of its own, which in a summary is one source.
    return (
        "running nodes" if source.rpartition(" ")[2] in change.status.nodes else source or "nowhere: they are unknown"
    )


def _price_source(change: GroupChange) -> str:
    return change.status.price_source or "an estimate by size"


def _group_row(change: GroupChange) -> list[Cell]:
    nodes = f"{change.before:,}" + (f" -> {change.after:,}" if change.added or change.removed else "")
    status = change.status
    return [
        change.group.name,
        nodes,
        hourly(status.hourly_price),
        monthly(status.cost_after),
        change.group.instance_type,
    ]


def _budgets(findings: Findings, page: Page) -> None:
    if lines := findings.budget_lines:
        page.heading("Disruption budgets")
        for line in lines[:_MOST]:
            page.line(line, hang=2)
        page.left_out(len(lines) - _MOST, "budgets")
