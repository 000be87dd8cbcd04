"""Buffers, ProvisioningRequests and gangs, in a plan's text and JSON and in explanations."""

from collections.abc import Mapping
from typing import Any

from trimtab.model.batches import BatchReport, BufferReport, Progress
from trimtab.model.plan import Plan
from trimtab.model.wording import counted, hourly, monthly, sentence, size
from trimtab.report.page import Page

_MOST = 10


def buffers_and_batches(plan: Plan, page: Page) -> None:
    if buffers := sorted(plan.buffers.items(), key=lambda each: -each[1].hourly_cost):
        page.heading("Buffers")
        page.table(
            ([key, f"{monthly(each.hourly_cost)} a month", each.message] for key, each in buffers[:_MOST]), right=(1,)
        )
        _more(len(buffers), page)
    if batches := [(name, each) for name, each in plan.batches.items() if each.progress is not Progress.ENDED]:
        page.heading("Requests and gangs")
        batches.sort(key=lambda each: each[1].progress is not Progress.WAITING)
        page.table([name, each.message] for name, each in batches[:_MOST])
        _more(len(batches), page)


def explain_buffer(key: str, report: BufferReport, page: Page) -> None:
    each = f" of {size(report.requests)} each" if report.requests else ""
    page.heading(f"CapacityBuffer {key} asks room for {counted(report.wanted, 'pod')}{each}")
    page.line(sentence(report.message))
    page.line(f"Its room costs {hourly(report.hourly_cost)} an hour, {monthly(report.hourly_cost)} a month.")
    _nodes(report.nodes, page)


def explain_batch(name: str, report: BatchReport, page: Page) -> None:
    page.heading(f"{name}: {report.progress}")
    page.line(sentence(report.message))
    _nodes(report.nodes, page)


def json_rows(plan: Plan) -> dict[str, list[dict[str, Any]]]:
    buffers = [
        {
            "name": key,
            "pods": {"wanted": each.wanted, "placed": each.placed, "ready": each.ready},
            "hourlyCost": round(each.hourly_cost, 9),
            "message": each.message,
            "nodes": dict(each.nodes),
        }
        for key, each in plan.buffers.items()
    ]
    batches = [
        {
            "name": name,
            "state": str(each.progress),
            "pods": each.pods,
            "message": each.message,
            "nodes": dict(each.nodes),
        }
        for name, each in plan.batches.items()
    ]
    return {"buffers": buffers, "batches": batches}


def _nodes(nodes: Mapping[str, int], page: Page) -> None:
    if nodes:
        page.heading("Its room")
        page.table([name, counted(count, "pod")] for name, count in list(nodes.items())[:_MOST])
        _more(len(nodes), page)


def _more(count: int, page: Page) -> None:
    if (rest := count - _MOST) > 0:
        page.line((f"... and {rest:,} more.", "dim"))
