"""Instance types, as a table and as JSON. `estimated` says that no setting gave their memory overhead."""

import json
import math
from collections.abc import Sequence

from trimtab.model.catalog import Catalog
from trimtab.model.quantity import MIB
from trimtab.plugin.catalogs import DescribedType
from trimtab.report.text_safety import printable


def catalog_json(rows: Sequence[DescribedType], *, estimated: bool) -> str:
    return json.dumps([_as_json(row, estimated) for row in rows], indent=2)


def catalog_text(catalog: Catalog, rows: Sequence[DescribedType], *, estimated: bool) -> str:
    return printable("\n".join([*_table(rows), "", *_notes(catalog, rows, estimated)]), lines=True)


def _as_json(row: DescribedType, estimated: bool) -> dict[str, object]:
    return {
        "name": row.listed.name,
        "cpuMillis": row.cpu,
        "memoryMiB": row.memory // MIB,
        "pods": row.pods,
        "gpus": row.gpus,
        "hourlyPrice": row.price,
        "memoryOverhead": row.overhead,
        "memoryOverheadSource": "estimate" if estimated else "setting",
    }


def _table(rows: Sequence[DescribedType]) -> list[str]:
    """Laid out by hand: rich takes a second or two over a whole catalog."""
    columns = {
        "TYPE": [row.listed.name for row in rows],
        "ARCH": [row.listed.architecture for row in rows],
        "CPUS": [f"{row.cpu / 1000:.2f}" for row in rows],
        "MEMORY MiB": [f"{row.memory // MIB:,}" for row in rows],
        "OVERHEAD": [f"{row.overhead:.1%}" for row in rows],
        "PODS": [str(row.pods) for row in rows],
        "$/HOUR": [_dollars(row.price) or "-" for row in rows],
        "SPOT": [_dollars(row.listed.spot_hourly_price) for row in rows],
        "GPUS": [f"{row.gpus} {row.listed.gpu_name}" if row.gpus else "" for row in rows],
    }
    padded = []
    for title, cells in columns.items():
        if any(cells):
            pad = str.ljust if title in ("TYPE", "ARCH", "GPUS") else str.rjust
            width = max(map(len, [title, *cells]))
            padded.append([pad(cell, width) for cell in (title, *cells)])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _dollars(price: float | None) -> str:
    return "" if price is None else f"{price:.4f}"


def _notes(catalog: Catalog, rows: Sequence[DescribedType], estimated: bool) -> list[str]:
    whence = "is estimated for each type" if estimated else "comes from --vm-memory-overhead"
    notes = [f"Sizes are allocatable. The memory overhead {whence}; a real node's size replaces it."]
    if any(row.price and not math.isclose(row.price, row.listed.hourly_price or 0, abs_tol=1e-8) for row in rows):
        notes.append("$/HOUR is after the config's discounts.")
    return [*notes, f"Source: {catalog.source}."]
