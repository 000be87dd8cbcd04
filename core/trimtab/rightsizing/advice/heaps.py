"""The memory that a container's runtime has been told it may take, whatever it has used so far."""

import math
import re
from collections.abc import Mapping, Sequence

from trimtab.model.quantity import MIB
from trimtab.rightsizing.objects import Heap

_VALUE = r"""["']?(?P<value>[^\s"',;]*)"""
_SIZE = re.compile(r"(?P<number>\d{1,20}(?:\.\d{1,9})?)(?:(?P<prefix>[kmgt])i?)?b?", re.IGNORECASE)
_HEXADECIMAL = re.compile(r"(?:0x)?[0-9a-f]{1,16}", re.IGNORECASE)

_IN_BYTES = re.compile(rf"(?:-Xm[xs]|-XX:(?:MaxHeapSize|InitialHeapSize|MaxRAM)=|\bGOMEMLIMIT=){_VALUE}")
_IN_MEBIBYTES = re.compile(rf"--max[-_](?:old[-_]space|heap)[-_]size[=\s]{_VALUE}")
_DOTNET = re.compile(rf"\b(?:DOTNET|COMPlus)_GCHeapHardLimit(?:[SLP]OH)?={_VALUE}", re.IGNORECASE)
# What a JVM may take on top of its heap.
_BESIDE_HEAP = re.compile(rf"-XX:(?P<pool>MaxDirectMemorySize|MaxMetaspaceSize|ReservedCodeCacheSize)={_VALUE}")
# Variables that start-up scripts turn into -Xmx, such as MAX_HEAP_SIZE, SOLR_HEAP and SPARK_EXECUTOR_MEMORY.
_FOR_A_SCRIPT = re.compile(
    rf"(?:HEAP(?:_MAX)?(?:_{{0,2}}SIZE)?(?:_MAX|_MB)?|XMX|(?:JAVA|JVM|SPARK)\w{{0,30}}_MEM(?:ORY)?)=(?=[\"']?[\d$]){_VALUE}",
    re.IGNORECASE,
)
# A share of the limit is worked out once, at start, so a lower limit either undercuts the heap or shrinks it.
_SHARE_OR_FILE = re.compile(
    r"MaxRAM(?:Percentage|Fraction)|GCHeapHardLimit\w{0,3}Percent|old[-_]space[-_]size[-_]percentage|AUTOMEMLIMIT"
    r"|-XX:(?:VMOptionsFile|Flags)=|(?:\bjava\s|JDK_JAVA_OPTIONS=)(?:\S+ ){0,50}?@",
    re.IGNORECASE,
)
_MAY_HOLD_A_HEAP = re.compile(r"JAVA|JVM|HEAP|XM[XS]|MEM_?LIMIT|MEMORY|(?:OPTS|OPTIONS|ARGS|FLAGS)$", re.IGNORECASE)
_RUNTIME = re.compile(r"\b(?:java|node|dotnet)\b|JAVA|JVM|NODE_OPTIONS")
_REFERENCE = re.compile(r"\$[({]?(\w+)")


def heap_of(words: Sequence[str], variables: Mapping[str, str | None], *, imports_variables: bool) -> Heap | None:
    """From a command with its arguments, and an environment in which None stands for a value that is kept elsewhere.

    Of several settings the largest counts, since which of them wins depends on the image's entry point.
    """
    lines = [" ".join(words), *(f"{name}={value}" for name, value in variables.items() if value is not None)]
    text = "\n".join(lines)
    sizes = [
        *(_bytes(found["value"]) for found in _IN_BYTES.finditer(text) if found["value"] not in ("off", "")),
        *(_bytes(found["value"], bare=MIB) for found in _IN_MEBIBYTES.finditer(text)),
        *(_script_bytes(found["value"]) for found in _FOR_A_SCRIPT.finditer(text)),
    ]
    beside = list({found["pool"]: _bytes(found["value"]) for found in _BESIDE_HEAP.finditer(text)}.values())
    dotnet = [_hexadecimal(found["value"]) for found in _DOTNET.finditer(text)]
    passed_on = {name for line in lines if _RUNTIME.search(line) for name in _REFERENCE.findall(line)}
    hidden = (name for name, value in variables.items() if value is None)
    unknown = (
        imports_variables
        or None in (*sizes, *beside, *dotnet)
        or bool(_SHARE_OR_FILE.search(text))
        or any(_MAY_HOLD_A_HEAP.search(name) or name in passed_on for name in hidden)
    )
    size = max([sum(filter(None, dotnet)), *filter(None, sizes)]) + sum(filter(None, beside))
    return Heap(size, unknown) if size or unknown else None


def _bytes(text: str, bare: int = 1) -> int | None:
    """`bare` is the unit of a number that names none."""
    if not (size := _SIZE.fullmatch(text)):
        return None
    unit = 1024 ** ("kmgt".index(size["prefix"].lower()) + 1) if size["prefix"] else bare
    return math.ceil(float(size["number"]) * unit)


def _script_bytes(text: str) -> int | None:
    size = _bytes(text)
    return size if size is None or size >= MIB else _bytes(text, bare=MIB)


def _hexadecimal(text: str) -> int | None:
    return int(text, 16) if _HEXADECIMAL.fullmatch(text) else None
