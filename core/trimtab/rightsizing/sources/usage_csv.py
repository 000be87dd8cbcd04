"""Usage series from a CSV file, as scripts write it or spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
import structlog

from trimtab.inputs.files.sources import read_utf8, source_name
from trimtab.model.errors import InputError
from trimtab.model.quantity import CPU, MEMORY, MIB, Resources
from trimtab.model.wording import counted, some_of
from trimtab.rightsizing.usage.backtest import Trace

log = structlog.get_logger()

MAX_BYTES = 512 * MIB
MAX_SERIES = 50_000
# Exports often start with a title, or with details of the query.
_HEADER_WITHIN = 20
# Only a pause container holds less, so such figures are likely to be in another unit.
_LEAST_MEMORY = 100_000
# In KiB these are 4 and 256 GiB. A whole file under the first is refused, and one under the second is questioned.
_LEAST_PEAK, _DOUBTFUL_PEAK = 4 * MIB, 256 * MIB
# Readings in KiB are 1,024 times too small, and a container may use twice what it requests.
_MOST_OVERSIZING = 512
_SERIES, _TIME = "series", "unix_seconds"
_GAPS = ("", "nan", "n/a", "#n/a", "na", "null", "-")
_TOTALS = ("total", "totals", "grand total", "sum")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.' \xa0\u202f])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_DECIMAL = re.compile(r"\d+([.,]\d+)?([eE][+-]?\d+)?")
_SHORTENED = re.compile(r"\d([.,]\d{0,5})?E\+\d+")


@dataclass(frozen=True)
class _Column:
    name: str
    most: float
    fix: str
    # So large that a separator in it groups thousands. In a number of cores, it can only be the decimal mark.
    is_large: bool = True


_CORES = "Write it in cores, like 0.25, up to 1000."
_BYTES = "Write it in bytes, like 268435456, up to 10^14."
_REQUIRED = (
    _Column(_TIME, 1e11, "Write it in seconds since 1970, like 1767225600: not as a date, nor in milliseconds."),
    _Column("cpu_cores", 1000, _CORES, is_large=False),
    _Column("memory_bytes", 1e14, _BYTES),
)
_OPTIONAL = (
    _Column("provisioned_cpu_cores", 1000, _CORES, is_large=False),
    _Column("provisioned_memory_bytes", 1e14, _BYTES),
)
_NEEDED = (_SERIES, *(column.name for column in _REQUIRED))


@dataclass(frozen=True)
class UsageFile:
    source: str
    traces: dict[str, Trace]
    # What each series had reserved at its last sample, where the file says.
    requests: dict[str, Resources]

    def without_lapsed_history(self, window: float) -> "UsageFile":
        traces = {name: trace.since_last_gap(window) for name, trace in self.traces.items()}
        if cut := some_of([name for name, trace in traces.items() if trace is not self.traces[name]]):
            log.warning("Left out rows before a gap longer than --history-window", file=self.source, series=cut)
        return replace(self, traces=traces)


def is_in_another_unit(trace: Trace, memory_request: float) -> bool:
    """Advice from such a series would starve its container."""
    return bool(0 < trace.memory.max() < max(_LEAST_MEMORY, memory_request / _MOST_OVERSIZING))


def read_usage(path: str) -> UsageFile:
    """Raises InputError."""
    source = source_name(path)
    if (Path(path).is_file() and Path(path).stat().st_size > MAX_BYTES) or len(data := read_utf8(path)) > MAX_BYTES:
        raise InputError(f"{source}: is larger than the limit of {MAX_BYTES // MIB} MiB. Split it by series.")
    try:
        return _read(source, io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""))
    except UnicodeError:
        raise InputError(f"{source}: is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{source}: is not CSV ({error}). Look for a quote that is never closed.") from None


def _read(source: str, lines: Iterator[str]) -> UsageFile:
    header_line, delimiter, names = _header(source, lines)
    columns = [(column, names.index(column.name)) for column in (*_REQUIRED, *_OPTIONAL) if column.name in names]
    series_at, reader = names.index(_SERIES), csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    numbers: dict[str, array[float]] = {}
    gaps, name = [], ""
    for cells in reader:
        if not any(map(str.strip, cells)) or cells == ["```"]:
            continue
        line = header_line + reader.line_num
        try:
            name, row = _row(cells, len(names), series_at, columns)
        except ValueError as error:
            # Files that were joined end to end repeat their header.
            if _names(cells) == names:
                continue
            is_total = "".join(cells[series_at : series_at + 1]).strip().lower() in _TOTALS
            problem = "it is a row of totals, which is no sample. Remove it." if is_total else error
            raise InputError(f"{source}: line {line}: {problem}") from None
        if math.isnan(row[1] + row[2]):
            gaps.append(line)
            continue
        numbers.setdefault(name, array("d")).extend(row)
        if len(numbers) > MAX_SERIES:
            raise InputError(f"{source}: has more than the limit of {MAX_SERIES:,} series. Split it by series.")
    if not numbers:
        raise InputError(f"{source}: has no row with both a CPU and a memory reading. Export it again.")
    if name.lower() in _TOTALS and len(numbers.get(name, ())) == len(columns):
        raise InputError(f"{source}: ends in a {name!r} row, which is no sample. Remove it.")
    if gaps:
        left_out = f"{counted(len(gaps), 'row')} with no CPU or memory reading"
        log.warning(f"Left out {left_out}", file=source, lines=some_of([str(line) for line in gaps]))
    return _usage_file(source, numbers, [column.name for column, _ in columns])


def _header(source: str, lines: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line number, its delimiter and its names."""
    nearest: list[str] = list(_NEEDED)
    for number, line in enumerate(islice(lines, _HEADER_WITHIN), 1):
        delimiter = max(",;\t", key=line.count)
        names = _names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        if twice := [name for name in _NEEDED if names.count(name) > 1]:
            raise InputError(f"{source}: line {number}: there are two {twice[0]} columns. Remove one.")
        if not (missing := [name for name in _NEEDED if name not in names]):
            return number, delimiter, names
        nearest = min(nearest, missing, key=len)
    problem = "has no header" if len(nearest) == len(_NEEDED) else f"has no {' or '.join(nearest)} column"
    raise InputError(f"{source}: {problem}. Start it with a line that names the columns {', '.join(_NEEDED)}.")


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_()\ufeff-]+", "_", cell.lower()).strip("_") for cell in cells]


def _row(
    cells: list[str], width: int, series_at: int, columns: Sequence[tuple[_Column, int]]
) -> tuple[str, list[float]]:
    if len(cells) != width:
        if any(map(str.strip, cells[width:])) or len(cells) <= max(series_at, *(at for _, at in columns[:3])):
            count = f"{len(cells)} fields and the header has {width}"
            raise ValueError(f"it has {count}. Complete or remove it, and put quotes around values with commas.")
        cells += [""] * (width - len(cells))
    if not (name := _series_name(cells[series_at])):
        raise ValueError(f"{_SERIES} is empty. Name the container, or remove the row if it is no sample.")
    return name, [_number(cells[at], column) for column, at in columns]


@lru_cache(maxsize=MAX_SERIES)
def _series_name(cell: str) -> str:
    """Names that look the same are the same, whatever kind of space or invisible mark was pasted into them."""
    visible = "".join(character for character in cell if unicodedata.category(character) != "Cf")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def _number(text: str, column: _Column) -> float:
    """NaN for a gap."""
    if column.name == _TIME and "E" in text and _SHORTENED.fullmatch(text):
        raise ValueError(f"{_TIME} is {text}, which has lost its last digits. Format the column as whole numbers.")
    try:
        value = float(text)
    except ValueError:
        value = _as_displayed(text.strip(), column)
    if 0 <= value <= column.most or (column.name != _TIME and text.strip().lower() in _GAPS):
        return value
    raise ValueError(f"{column.name} cannot be {text[:60]!r}. {column.fix}")


def _as_displayed(text: str, column: _Column) -> float:
    if column.is_large and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped["mark"], "")
    return float(text.replace(",", ".")) if _DECIMAL.fullmatch(text) else math.nan


def _usage_file(source: str, numbers: dict[str, "array[float]"], names: list[str]) -> UsageFile:
    usage, too_small = UsageFile(source, {}, {}), []
    for series in sorted(numbers):
        table = np.frombuffer(numbers.pop(series)).reshape(-1, len(names))
        # Rows at one time are replicas', unless they agree to the byte, as where two exports overlap.
        _, distinct = np.unique(table[:, : len(_REQUIRED)], axis=0, return_index=True)
        times, cores, memory, *rest = table[distinct].T
        trace = Trace(times, np.round(cores * 1000, 6), memory)
        last = {name: float(values[-1]) for name, values in zip(names[3:], rest, strict=True)}
        reserved = {CPU: last.get(_OPTIONAL[0].name, 0) * 1000, MEMORY: last.get(_OPTIONAL[1].name, 0)}
        if is_in_another_unit(trace, reserved[MEMORY]):
            too_small.append(series)
            continue
        usage.traces[series] = trace
        if 0 < reserved[MEMORY] < _LEAST_MEMORY:
            problem = f"{_OPTIONAL[1].name} is {reserved[MEMORY]:g}"
            raise InputError(f"{source}: series {series!r}: {problem}. Is it in MiB? {_BYTES}")
        usage.requests[series] = {resource: round(amount) for resource, amount in reserved.items() if amount > 0}
    peak = max((float(trace.memory.max()) for trace in usage.traces.values()), default=0)
    if not usage.traces or 0 < peak < _LEAST_PEAK:
        raise InputError(f"{source}: memory_bytes is too small to be in bytes. Is it in KiB or MiB? {_BYTES}")
    if too_small:
        log.warning("Left out series whose memory is too small to be in bytes", series=some_of(too_small))
    if 0 < peak < _DOUBTFUL_PEAK:
        fix = "If the column is in KiB, multiply it by 1024 before you use this advice"
        log.warning(f"memory_bytes peaks at only {peak / MIB:.0f} MiB. {fix}", file=source)
    return usage
