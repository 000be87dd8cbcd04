"""Keeping users' text from driving the terminal."""

import os
from typing import TextIO


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with control and other invisible characters spelt out. With `lines`, line breaks are kept."""
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
