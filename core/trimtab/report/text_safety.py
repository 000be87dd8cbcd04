"""Keeps text that came from users or clusters from acting on a terminal."""


def printable(text: str, *, lines: bool = False) -> str:
    """`text` with control and other invisible characters spelt out. With `lines`, line breaks are kept.

    Give the result to rich as a `Text`, never as markup.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)
