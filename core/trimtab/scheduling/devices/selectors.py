"""CEL selectors, evaluated by the CEL project's runtime. It is loaded when the first one is."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

from trimtab.model.cluster.nodes import CAPACITY, Device
from trimtab.scheduling.devices import cel_values as values

_DOMAIN = re.compile(r"""(device\s*\.\s*(?:attributes|capacity))\s*\[\s*('[^']*'|"[^"]*"|device\.driver)\s*\]""")
# With these, an expression can read a property without spelling out its name.
_INDIRECT = re.compile(r"[+\\]|\.\s*(all|exists|exists_one|filter|map)\s*\(|\]\s*\[\s*[^\s'\"?]")
_READERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "bool": lambda text: text == "true",
    "version": values.semver,
    CAPACITY: values.quantity,
}


def may_read(expression: str, name: str) -> bool:
    """Whether the value of a property can make a difference to the expression."""
    return name.rpartition("/")[2] in expression or bool(_INDIRECT.search(expression))


@lru_cache(maxsize=2**14)
def evaluate(expression: str, device: Device) -> bool | str:
    """Whether the device matches, or else what is wrong."""
    program = _compiled(expression)
    if isinstance(program, str):
        return f"the selector {_quoted(expression)} cannot be evaluated: {program}"
    try:
        result = program.eval(data={"device": _as_variable(device)}).value()
    except (RuntimeError, ValueError) as error:
        result = error
    return result if isinstance(result, bool) else f"the selector {_quoted(expression)} fails: {_cause(result)}"


def why_unreadable(expression: str) -> str | None:
    """Completes "the claim ...". The API server compiles what it stores, so the scheduler may do better."""
    if isinstance(problem := _compiled(expression), str):
        return f"needs the selector {_quoted(expression)}, which trimtab cannot evaluate ({problem})"
    return None


@lru_cache(maxsize=2**12)
def _compiled(expression: str) -> Any:
    try:
        # To Kubernetes, a domain that the device lacks is an empty map.
        return _environment().compile(_DOMAIN.sub(r"dyn(\1[?\2].orValue({}))", expression))
    except RuntimeError as error:
        return _cause(error)
    except ImportError:
        return "the package cel-expr-python is not installed; use the container image, or Python 3.11 to 3.14"


def _quoted(expression: str) -> str:
    return f"`{' '.join(expression.split()):.200}`"


def _cause(result: object) -> str:
    """The runtime returns its errors as text that begins with a status code."""
    status = re.match(r"[A-Z_]{7,}: (?:ERROR: <input>\S* )?(.*)", str(result))
    cause = status[1] if status else str(result) if isinstance(result, Exception) else "it is neither true nor false"
    if missing := re.match(r"Key not found in map : (.*)", cause):
        cause = f"the device has no {missing[1]}"
    return cause.removesuffix(" (in container '')")[:200]


def _as_variable(device: Device) -> dict[str, object]:
    attributes: dict[str, dict[str, object]] = defaultdict(dict)
    capacity: dict[str, dict[str, object]] = defaultdict(dict)
    for full_name, kind, text in device.properties:
        domain, _, name = full_name.rpartition("/")
        (capacity if kind == CAPACITY else attributes)[domain][name] = _READERS.get(kind, str)(text) if text else ""
    return {
        "driver": device.driver,
        "attributes": dict(attributes),
        "capacity": dict(capacity),
        "allowMultipleAllocations": False,
    }


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    anything, text, flag, whole = cel.Type.DYN, cel.Type.STRING, cel.Type.BOOL, cel.Type.INT
    alone, pair = [[anything]], [[anything, anything]]
    # Each has its name, its result, the parameters of each overload, and what it does.
    functions: list[Any] = [
        ("quantity", anything, [[text]], values.quantity),
        ("isQuantity", flag, [[text]], partial(values.parses, values.quantity)),
        ("semver", anything, [[text], [text, flag]], values.semver),
        ("isSemver", flag, [[text], [text, flag]], partial(values.parses, values.semver)),
        ("sets.contains", flag, pair, values.contains_all),
        ("sets.equivalent", flag, pair, lambda a, b: values.contains_all(a, b) and values.contains_all(b, a)),
        ("sets.intersects", flag, pair, lambda a, b: any(each in a for each in b)),
    ]
    methods: list[Any] = [
        ("compareTo", whole, pair, values.compare),
        ("isGreaterThan", flag, pair, lambda a, b: values.compare(a, b) > 0),
        ("isLessThan", flag, pair, lambda a, b: values.compare(a, b) < 0),
        ("add", anything, pair, lambda a, b: values.plus(a, b, 1)),
        ("sub", anything, pair, lambda a, b: values.plus(a, b, -1)),
        ("sign", whole, alone, lambda a: values.compare(a, values.quantity("0"))),
        ("isInteger", flag, alone, values.is_integer),
        ("asInteger", whole, alone, values.as_integer),
        ("asApproximateFloat", cel.Type.DOUBLE, alone, lambda a: float(values.amount(a))),
        ("major", whole, alone, lambda a: values.precedence(a)[0]),
        ("minor", whole, alone, lambda a: values.precedence(a)[1]),
        ("patch", whole, alone, lambda a: values.precedence(a)[2]),
    ]
    declared = [
        cel.FunctionDecl(
            name, [cel.Overload(f"{name}_{len(each)}", result, each, table is methods, does) for each in overloads]
        )
        for table in (functions, methods)
        for name, result, overloads, does in table
    ]
    libraries = ext_bindings.ExtBindings(), ext_lists.ExtLists(), ext_optional.ExtOptional(), ext_strings.ExtStrings()
    return cel.NewEnv(variables={"device": anything}, extensions=[*libraries, cel.CelExtension("kubernetes", declared)])
