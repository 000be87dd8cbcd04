"""Lays out text for a terminal. Every string that passes through here is made printable."""

import re
import textwrap
from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

from trimtab.model.wording import sentence
from trimtab.report.text_safety import printable

# Text, alone or with one of rich's styles.
Cell = str | tuple[str, str]

_GAP = 2
_NARROWEST_PROSE = 32
_MOST_ASSUMPTIONS = 20
_ENDS_IN_COMMAND = re.compile(r"(.*) `(kubectl [^`]+)`")


class Page:
    """With no `width`, nothing is wrapped."""

    def __init__(self, *, width: int | None = None, colour: bool = False) -> None:
        self._width = width
        self._colour = colour
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines).strip("\n")

    def blank(self) -> None:
        self._lines.append("")

    def heading(self, title: str, style: str = "bold") -> None:
        self.blank()
        self.line((title, style), indent=0)

    def line(self, cell: Cell, *, indent: int = 2, hang: int = 0) -> None:
        text, style = _parts(cell)
        for number, part in enumerate(self._wrapped(text, indent + hang)):
            self._lines.append(" " * (indent + (hang if number else 0)) + self._styled(part, style))

    def command(self, text: str) -> None:
        """Never wrapped, so that it can be pasted."""
        self._lines.append("    " + self._styled(printable(text), "cyan"))

    def table(self, rows: Iterable[Sequence[Cell]], *, right: Collection[int] = ()) -> None:
        """The last column is prose. It wraps, under its row if the other columns leave it no room."""
        cells = [[_parts(cell) for cell in row] for row in rows]
        widths = [max(cell_len(text) for text, _ in column) for column in list(zip(*cells, strict=True))[:-1]]
        margin = 2 + sum(width + _GAP for width in widths if width)
        for *fixed, (prose, style) in cells:
            start = "  " + "".join(
                self._padded(*cell, width, right=column in right) + " " * _GAP
                for column, (cell, width) in enumerate(zip(fixed, widths, strict=True))
                if width
            )
            if prose and self._width and self._width - margin < min(len(prose), _NARROWEST_PROSE):
                self._lines.append(start.rstrip())
                self.line((prose, style), indent=6)
                continue
            for number, part in enumerate(self._wrapped(prose, margin)):
                self._lines.append(((" " * margin if number else start) + self._styled(part, style)).rstrip())

    def left_out(self, count: int, what: str) -> None:
        if count > 0:
            self.line((f"... and {count:,} more {what}. -o json and -o html show all.", "dim"))

    def assumptions(self, assumptions: Sequence[str]) -> None:
        if not assumptions:
            return
        self.heading("Assumptions")
        for assumption in assumptions[:_MOST_ASSUMPTIONS]:
            match = _ENDS_IN_COMMAND.fullmatch(assumption)
            self.line(f"* {sentence(match[1], stop=':') if match else sentence(assumption)}", hang=2)
            if match:
                self.command(match[2])
        self.left_out(len(assumptions) - _MOST_ASSUMPTIONS, "assumptions")

    def _wrapped(self, text: str, margin: int) -> list[str]:
        if not self._width:
            return [text]
        room = max(self._width - margin, 10)
        return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]

    def _padded(self, text: str, style: str, width: int, *, right: bool) -> str:
        padding, styled = " " * (width - cell_len(text)), self._styled(text, style)
        return padding + styled if right else styled + padding

    def _styled(self, text: str, style: str) -> str:
        return Style.parse(style).render(text, color_system=ColorSystem.STANDARD) if self._colour and style else text


def _parts(cell: Cell) -> tuple[str, str]:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return printable(text), style
