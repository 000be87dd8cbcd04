"""Usage history as the status of a VerticalPodAutoscalerCheckpoint, which VPA's own recommender can read."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.usage.histogram import Floats, Histograms
from trimtab.rightsizing.usage.history import UsageHistory

VERSION = "v3"
# Holds what VPA's format has no field for.
ANNOTATION = "trimtab.dev/history"
_EXTRAS_VERSION = 1
_HEAVIEST_BUCKET = 10_000
_KEPT_FACTS = (
    *("week", "peak", "earlier_peak", "cpu_peak", "earlier_cpu_peak", "peaks_since"),
    *("kills_counted_until", "killed_under", "too_little", "too_little_at"),
)

_Amount = Annotated[float, Meta(ge=0, le=1e38)]


class SavedHistogram(Struct, rename="camel"):
    reference_timestamp: datetime | None = None
    total_weight: _Amount = 0
    bucket_weights: dict[int, Annotated[int, Meta(ge=0, le=2**32)]] = {}

    @classmethod
    def of(cls, weights: Floats, reference: float) -> "SavedHistogram":
        scaled = np.floor(weights * (_HEAVIEST_BUCKET / (weights.max() or 1)) + 0.5).astype(int)
        buckets = {index: weight for index, weight in enumerate(scaled.tolist()) if weight}
        return cls(_moment(reference), float(weights.sum()), buckets)

    def weights(self, count: int) -> Floats:
        weights = np.zeros(count)
        for index, weight in self.bucket_weights.items():
            if not 0 <= index < count:
                raise ValueError(f"it has a bucket {index}, but buckets run from 0 to {count - 1}")
            weights[index] = weight
        return weights * (self.total_weight / (float(weights.sum()) or 1))


class _CheckpointStatus(Struct, rename="camel", kw_only=True):
    version: str = ""
    last_update_time: datetime | None = None
    first_sample_start: datetime | None = None
    last_sample_start: datetime | None = None
    total_samples_count: Annotated[int, Meta(ge=0, le=2**53)] = 0
    cpu_histogram: SavedHistogram = msgspec.field(default_factory=SavedHistogram)
    memory_histogram: SavedHistogram = msgspec.field(default_factory=SavedHistogram)


class _Extras(Struct, rename="camel", kw_only=True):
    version: int
    # VPA leaves annotations as they are when it writes. This shows whether they still go with the status.
    last_update_time: datetime | None
    recent_cpu: SavedHistogram
    open_memory_peaks: SavedHistogram
    facts: dict[str, Annotated[float, Meta(ge=0, le=1e18)]]


@dataclass(frozen=True)
class Checkpoint:
    status: dict[str, Any]
    annotation: str = ""


def save(history: UsageHistory, row: int, now: float) -> Checkpoint:
    def saved(histograms: Histograms) -> SavedHistogram:
        return SavedHistogram.of(histograms.weights([row])[0], histograms.references[row])

    facts = history.facts.records[row]
    status = _CheckpointStatus(
        version=VERSION,
        last_update_time=_moment(now),
        first_sample_start=_moment(facts["first"]),
        last_sample_start=_moment(facts["last"]),
        total_samples_count=int(facts["samples"]),
        cpu_histogram=saved(history.cpu),
        memory_histogram=saved(history.memory),
    )
    extras = _Extras(
        version=_EXTRAS_VERSION,
        last_update_time=status.last_update_time,
        recent_cpu=saved(history.recent_cpu),
        open_memory_peaks=SavedHistogram.of(history.open_peaks(np.array([row]))[0], history.memory.references[row]),
        facts={name: float(facts[name]) for name in _KEPT_FACTS},
    )
    return Checkpoint(msgspec.to_builtins(status, str_keys=True), msgspec.json.encode(extras).decode())


def restore(history: UsageHistory, workload: Ref, container: str, checkpoint: Checkpoint) -> None:
    """Load it, unless the container has history. Raises ValueError either way, and then nothing has changed."""
    if (version := checkpoint.status.get("version")) != VERSION:
        raise ValueError(f"its version is {version!r}, and only {VERSION} can be read")
    status = msgspec.convert(checkpoint.status, _CheckpointStatus, str_keys=True)
    extras = _extras(checkpoint.annotation, status)
    parts = [(history.cpu, status.cpu_histogram), (history.memory, status.memory_histogram)]
    if extras:
        parts += [(history.recent_cpu, extras.recent_cpu), (history.memory, extras.open_memory_peaks)]
    loaded = [(into, saved.weights(into.buckets.count), _seconds(saved.reference_timestamp)) for into, saved in parts]
    if container in history.rows(workload):
        return

    row = history.row(workload, container)
    for histograms, weights, reference in loaded:
        histograms.merge(row, weights, reference)
    facts = history.facts.records[row]
    facts["first"], facts["last"] = _seconds(status.first_sample_start), _seconds(status.last_sample_start)
    facts["samples"] = status.total_samples_count
    if extras:
        for name in _KEPT_FACTS:
            facts[name] = extras.facts.get(name, 0)
        if "peaks_since" not in extras.facts:
            history.infer_cpu_peak(row)
    else:
        history.infer_extras(row)


def _extras(annotation: str, status: _CheckpointStatus) -> _Extras | None:
    """They only refine the status, so any that are missing, outdated or of another version are done without."""
    try:
        extras = msgspec.json.decode(annotation, type=_Extras)
    except msgspec.DecodeError:
        return None
    return extras if (extras.version, extras.last_update_time) == (_EXTRAS_VERSION, status.last_update_time) else None


def _moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if seconds else None


def _seconds(moment: datetime | None) -> float:
    return max(moment.timestamp(), 0) if moment else 0
