"""The section that ends a report for a terminal."""

import re
from collections.abc import Sequence

from trimtab.model.wording import sentence
from trimtab.report.page import Page

_MOST = 20
_ENDS_IN_COMMAND = re.compile(r"(.*) `(kubectl [^`]+)`")


def list_assumptions(assumptions: Sequence[str], page: Page) -> None:
    if not assumptions:
        return
    page.heading("Assumptions")
    for assumption in assumptions[:_MOST]:
        match = _ENDS_IN_COMMAND.fullmatch(assumption)
        page.line(f"* {sentence(match[1], stop=':') if match else sentence(assumption)}", hang=2)
        if match:
            page.command(match[2])
    page.left_out(len(assumptions) - _MOST, "assumptions")
