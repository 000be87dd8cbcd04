"""Keeps text that came from users or clusters from acting on a terminal."""

import re

# Control characters start escape sequences and forge lines; the rest reorder text, or cannot be encoded.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""One line in which such characters are spelt out, as `\x1b`. Give it to rich as a `Text`, never as markup."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
