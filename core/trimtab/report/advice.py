"""Current and advised requests, and what the difference is worth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from trimtab.model.quantity import CPU, GIB, MEMORY, MIB, Resources
from trimtab.model.wording import counted, hourly, monthly, sentence, some_of
from trimtab.report.page import Cell, Page
from trimtab.rightsizing.objects import RESOURCES
from trimtab.rightsizing.recommend.findings import AdviceFindings
from trimtab.rightsizing.recommend.review import Line, Review
from trimtab.rightsizing.recommend.savings import Bill, Savings


def advice_json(findings: AdviceFindings) -> dict[str, Any]:
    return {
        "version": 1,
        "advice": [
            {
                "series": line.series,
                "unixSeconds": int(line.last_sample),
                **_amounts_json(line.advised),
                "limits": _amounts_json(line.advised_limits),
                "current": _amounts_json(line.current) | {"limits": _amounts_json(line.current_limits)},
                "uncapped": _amounts_json(line.advice.uncapped),
                "pods": line.pods,
                "historySeconds": int(line.history_seconds),
                "enoughHistory": review.enough_history,
                "notes": review.notes,
            }
            for review in findings.reviews
            for line in review.lines
        ],
        "cost": _savings_json(findings.savings) if findings.savings else None,
        "patches": findings.patches,
        "assumptions": findings.assumptions,
    }


def _savings_json(savings: Savings) -> dict[str, Any]:
    return {
        name: {"nodes": bill["nodes"], "hourlyCost": round(bill["hourly"], 6), "unschedulable": bill["unschedulable"]}
        for name, bill in asdict(savings).items()
    }


def _amounts_json(amounts: Resources) -> dict[str, float | None]:
    return {"cpuCores": amounts[CPU] / 1000 if CPU in amounts else None, "memoryBytes": amounts.get(MEMORY)}


def advice_text(findings: AdviceFindings, page: Page) -> str:
    _requests(findings.reviews, page)
    if findings.savings:
        _savings(findings.savings, page)
    else:
        page.heading("Savings")
        page.line("No node group is known, so nodes and money are not. Give -f or --kubeconfig a cluster that has one.")
    if findings.patches:
        page.heading("Patches")
        page.line(f"-o patch prints them for {counted(len(findings.patches), 'workload')}, to commit.")
    if findings.assumptions:
        page.heading("Assumptions")
    for assumption in findings.assumptions:
        page.line(sentence(assumption), hang=2)
    return str(page)


def _requests(reviews: Sequence[Review], page: Page) -> None:
    page.heading(f"Requests for {counted(sum(len(review.lines) for review in reviews), 'container')}")
    titles = ("container", "pods", "CPU", "advised", "memory", "advised", "history", "")
    rows: list[list[Cell]] = [[(title, "dim") for title in titles]]
    for review in reviews:
        for line in review.lines:
            amounts = [_amount(each, resource) for resource in RESOURCES for each in (line.current, line.advised)]
            history = _length(line.history_seconds) if line.last_sample else "-"
            rows.append([line.series, f"{line.pods:,}", *amounts, history, (_remark(review, line), "yellow")])
            if line.current_limits or line.advised_limits:
                limits = [_amount(each, r) for r in RESOURCES for each in (line.current_limits, line.advised_limits)]
                rows.append([(cell, "dim") for cell in ("  limits", "", *limits, "", "")])
    page.table(rows, right=range(1, 7))
    if thin := sum(not review.enough_history for review in reviews):
        page.blank()
        page.line(f"{counted(thin, 'workload')} with too little history: see --min-history. No saving counts on them.")
    noted = defaultdict(list)
    for review in reviews:
        for note in review.notes if review.workload.kind else ():
            noted[note].append(str(review.workload))
    if noted:
        page.heading("Notes")
    for note, workloads in noted.items():
        page.line(f"{some_of(workloads)}: {note}", hang=2)


def _remark(review: Review, line: Line) -> str:
    target, uncapped = line.advice.target, line.advice.uncapped
    capped = [f"{r} uncapped: {_amount(uncapped, r)}" for r in target if uncapped[r] > target[r]]
    return "; ".join(["too little history"] * (not review.enough_history) + capped)


def _amount(amounts: Resources, resource: str) -> str:
    if not (amount := amounts.get(resource)):
        return "-"
    if resource == CPU:
        return f"{amount}m"
    return f"{amount / GIB:.1f}Gi" if amount >= 10 * GIB else f"{amount / MIB:.0f}Mi"


def _length(seconds: float) -> str:
    unit, size = ("d", 86400) if seconds >= 2 * 86400 else ("h", 3600) if seconds >= 3600 else ("m", 60)
    return f"{seconds // size:.0f}{unit}"


def _savings(savings: Savings, page: Page) -> None:
    def row(name: str, bill: Bill) -> list[Cell]:
        stranded = f"{counted(bill.unschedulable, 'pod')} with no node" if bill.unschedulable else ""
        return [name, f"{bill.nodes:,}", hourly(bill.hourly), monthly(bill.hourly), (stranded, "yellow")]

    page.heading("Savings")
    rows: list[list[Cell]] = [
        ["", ("nodes", "dim"), ("an hour", "dim"), ("a month", "dim"), ""],
        row("Now", savings.now),
        row("Consolidated, with today's requests", savings.consolidated),
        row("and pods resized in place", savings.resized),
        row("and templates patched", savings.patched),
    ]
    page.table(rows, right=range(1, 4))
    page.blank()
    if (stranded := savings.patched.unschedulable - savings.consolidated.unschedulable) > 0:
        page.line((f"At the advised sizes no group has room for {counted(stranded, 'pod')}, left unpriced.", "yellow"))
    saved, nodes = (
        savings.consolidated.hourly - savings.patched.hourly,
        savings.consolidated.nodes - savings.patched.nodes,
    )
    if round(saved, 6) == 0:
        page.line("The advice changes no cost that consolidation would not.")
        return
    count = f"{counted(abs(nodes), 'node')} {'fewer' if nodes >= 0 else 'more'}"
    page.line((f"The advice {'saves' if saved > 0 else 'costs'} {monthly(abs(saved))} a month, with {count}.", "bold"))
    if saved > 0 and (unpatched := min(savings.resized.hourly - savings.patched.hourly, saved)) > 1e-6:
        why = "a pod that is moved must have room for its template's size"
        page.line(f"{monthly(unpatched)} of that needs the patches: {why}.")
