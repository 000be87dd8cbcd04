"""The memory that a container has been told it may take for heaps, caches and buffers, whatever it has used so far.

A size that is read too high only keeps a limit as it is, so doubts are settled that way.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from trimtab.model.quantity import GIB, MIB
from trimtab.rightsizing.objects import Heap

_pattern = partial(re.compile, flags=re.IGNORECASE)

# A name, and then a size or something that a shell or Kubernetes will fill in.
_SETTING = _pattern(
    r"""(?<![\w.-])(?P<name>[\w.-]++)["']?(?:[ \t]*+[=:,]|[ \t])[ \t]*+["']?"""
    r"(?=[$`]|(?P<number>\d{1,20}(?:\.\d{1,9})?|\.\d{1,9})(?: ?(?P<unit>[kmgt]i?b?|b|%))?(?![\w./]))"
)
# Pools are taken beside a heap, and beside each other. Any other setting speaks for the heap or the whole process.
_POOL = _pattern(r"cache|buffer|direct.?mem|maxmetaspace|off.?heap|mem(?:ory)?.?overhead")
_MEMORY = _pattern(rf"mem(?!ber)|heap|malloc|(?:max|\b|_)ram(?![a-z])|xm[xs]|{_POOL.pattern}")
_NOT_AN_AMOUNT = _pattern(r"(?:ttl|time|timeout|interval|period|duration|expiry|expires?|expiration|percent)$|disk|gpu")
_UNIT_IN_NAME = _pattern(r"(?:([kmgt])(?:i?b|[a-z]{3}bytes)|bytes)$")
# Only these make a bare number an amount, unlike CACHE_PORT.
_NAMES_AN_AMOUNT = _pattern(
    rf"(?:mem|memory|heap|ram|xm[xs]|cache|buffers?|overhead|size|limit|max|{_UNIT_IN_NAME.pattern})$"
)
# Nobody gives a process so few mebibytes.
_MEANS_GIBIBYTES_BELOW = 32

# Flags that have no word for memory, each with a name that says what it means.
_SPELT_OUT = {
    re.compile(r"-Xm[xs]|(?<!\w)-m[xs](?=[\d$])"): " heap=",
    re.compile(r"--max[-_](?:old[-_]space|heap)[-_]size(?=[=\s])"): " heap_mb",
    _pattern(r"(memcached.{0,200}?[\s=])-m ?"): r"\1 memory_mb=",
}
# As an argument of its own, where the image names the program. In a script, it is more often mkdir's or curl's.
_DASH_M = re.compile(r"^-m(?= ?[\d$]|$)")
_DOTNET = _pattern(r"""\b(?:DOTNET|COMPlus)_GCHeapHardLimit(?:[SLP]OH)?=["']?(?:0x)?([0-9a-f]{1,16})\b""")
# A share of the limit is worked out once, at start, so a lower limit either undercuts the heap or shrinks it.
_SHARE_OR_FILE = _pattern(
    r"(?:MaxRAM|mem|HardLimit|space[-_]size)[\w.-]{0,12}(?:percent|fraction|ratio(?!n))|AUTOMEMLIMIT"
    r"|-XX:(?:VMOptionsFile|Flags)=|(?:\bjava\s|JDK_JAVA_OPTIONS=)(?:\S+ ){0,50}?@|HardLimit[SLP]OH=\W?\$"
)
_MAY_HOLD_A_HEAP = _pattern(r"JAVA|JVM|HEAP|XM[XS]|MEM_?LIMIT|MEMORY|(?:OPTS|OPTIONS|ARGS|FLAGS|PROPERTIES)$")
_RUNTIME = re.compile(r"\b(?:java|node|dotnet)\b|JAVA|JVM|NODE_OPTIONS")
_REFERENCE = re.compile(r"\$[({]?(\w+)")


def heap_of(words: Sequence[str], variables: Mapping[str, str | None], *, imports_variables: bool) -> Heap | None:
    """From a command with its arguments, and an environment in which None stands for a value that is kept elsewhere.

    Of several settings for one thing the largest counts, since which of them wins depends on the image's entry point.
    """
    command = " ".join(_DASH_M.sub("memory_mb ", word) for word in words)
    lines = [command, *(f"{name}={'$' if value is None else value}" for name, value in variables.items())]
    text = "\n".join(lines)
    settings = list(_settings(text))
    largest = {"": sum(int(digits, 16) for digits in _DOTNET.findall(text))}
    for name, size in settings:
        pool = name if _POOL.search(name) else ""
        largest[pool] = max(largest.get(pool, 0), size or 0)
    passed_on = {name for line in lines if _RUNTIME.search(line) for name in _REFERENCE.findall(line)}
    hidden = (name for name, value in variables.items() if value is None)
    unknown = (
        imports_variables
        or any(size is None for _, size in settings)
        or bool(_SHARE_OR_FILE.search(text))
        or any(_MAY_HOLD_A_HEAP.search(name) or name in passed_on for name in hidden)
    )
    total = sum(largest.values())
    return Heap(total, unknown) if total or unknown else None


def _settings(text: str) -> Iterator[tuple[str, int | None]]:
    """Each size that stands beside a word for memory. None for one that is a share, or is filled in later."""
    for flag, name in _SPELT_OUT.items():
        text = flag.sub(name, text)
    for name, number, unit in _SETTING.findall(text):
        if _MEMORY.search(name) and not _NOT_AN_AMOUNT.search(name) and (unit or _NAMES_AN_AMOUNT.search(name)):
            yield name, _bytes(name, float(number), unit) if number else None


def _bytes(name: str, number: float, unit: str) -> int | None:
    if not unit and (named := _UNIT_IN_NAME.search(name)):
        unit = named[1] or "b"
    if unit == "%" or (not unit and 0 < number < 1):
        return None
    if unit:
        return math.ceil(number * (1 << 10 * "bkmgt".index(unit[0].lower())))
    if number < _MEANS_GIBIBYTES_BELOW and not _POOL.search(name):
        return math.ceil(number * GIB)
    return math.ceil(number if number >= MIB else number * MIB)
