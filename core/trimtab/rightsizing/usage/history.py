"""What each container of each workload has used. Replicas share one row, which outlives them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import CPU, MEMORY, MIB
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.usage.histogram import CPU_BUCKETS, DAY, HOUR, MEMORY_BUCKETS, Floats, Histograms, Integers
from trimtab.rightsizing.usage.table import Table

DEFAULT_WINDOW = 8 * DAY
_WEEK = 7 * DAY
# Peaks are kept for this period and the one before, so that a monthly job is not taken to need what it uses between
# runs. One that runs on a month's first Monday can be five weeks from the last.
_WEEKS_IN_PERIOD = 5
PEAKS_KEPT_FOR = _WEEKS_IN_PERIOD * _WEEK
# A CPU limit that misses a rare peak slows it down, while a memory limit kills it.
PEAKS_SEEN_AFTER = {CPU: _WEEK, MEMORY: 31 * DAY}
_PEAK_FIELDS = {CPU: ("cpu_peak", "earlier_cpu_peak"), MEMORY: ("peak", "earlier_peak")}
_CPU_SAMPLE_WEIGHT = 0.1
# Bounds the temporary arrays.
_SAMPLES_AT_ONCE = 4096
# A kill at a limit this far above all that was asked for or seen was more likely the node's doing than the limit's.
_PLAUSIBLE_LIMIT = 4


class UsageSample(Struct, frozen=True, gc=False):
    workload: Ref
    container: str
    pod_uid: str
    time: float
    cpu: float
    memory: float


class Kill(NamedTuple):
    """An OOM kill, or an eviction for memory. For an eviction, `request` is what it was using."""

    workload: Ref
    container: str
    pod_uid: str
    time: float
    request: int
    limit: int = 0


class Peak(NamedTuple):
    """The most that any replica has lately used, or been killed at."""

    amount: float = 0
    # Whether it has been watched for long enough to have seen the rare peaks.
    complete: bool = False
    # Whether a replica has lately run out of it.
    ran_out: bool = False


NO_PEAK = Peak()
# By container and resource.
Peaks: TypeAlias = Mapping[tuple[str, str], Peak]


class Series(NamedTuple):
    """One resource of one container of one pod, in order of time."""

    times: Floats
    values: Floats


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What a strategy is given, with a row for each container. `memory` is a histogram of daily peaks."""

    cpu: Floats
    recent_cpu: Floats
    memory: Floats
    # Roughly, days of history.
    confidence: Floats
    # The most memory that has lately proved too little, or 0.
    too_little_memory: Floats


def bumped(memory: float) -> float:
    """What a container is taken to need, once this much has not been enough."""
    return max(memory + 100 * MIB, int(memory * 1.2))


def confidence(span: Floats, samples: Floats, interval: float = DAY) -> Floats:
    return np.minimum(span / interval, samples / (interval / 60))


class UsageHistory:
    def __init__(self, window: float = DEFAULT_WINDOW) -> None:
        self.window = window
        self.cpu = Histograms(CPU_BUCKETS, DAY)
        self.recent_cpu = Histograms(CPU_BUCKETS, 6 * HOUR)
        self.memory = Histograms(MEMORY_BUCKETS, DAY)
        self.facts = Table(
            first=np.float64,
            last=np.float64,
            samples=np.int64,
            # The most memory and CPU that any replica used in the period that holds the calendar week `week`, and
            # before that period. Every sample since `peaks_since` has counted towards them.
            week=np.int64,
            peak=np.float64,
            earlier_peak=np.float64,
            cpu_peak=np.float64,
            earlier_cpu_peak=np.float64,
            peaks_since=np.float64,
            kills_counted_until=np.float64,
            # Its limit when it was last killed, or 0 if that is not known.
            killed_under=np.float64,
            # The memory that is taken to be too little for it, and when it was last killed or seen to use that much.
            too_little=np.float64,
            too_little_at=np.float64,
        )
        self._rows: dict[Ref, dict[str, int]] = {}
        # Each running container's 24-hour window. Its peak enters the histogram only as it closes: subtracting an
        # outdone peak, as VPA does, would leave rounding errors behind. A free place has no `end`.
        self._windows = Table(row=np.int64, end=np.float64, peak=np.float64, bump=np.float64, last=np.float64)
        self._window_places: dict[tuple[str, int], int] = {}
        # The open windows' rows in order, and their places. None once a window has opened or closed.
        self._windows_by_row: tuple[Integers, Integers] | None = None

    def workloads(self) -> list[Ref]:
        return list(self._rows)

    def rows(self, workload: Ref) -> Mapping[str, int]:
        """By container name."""
        return self._rows.get(workload, EMPTY)

    def row(self, workload: Ref, container: str) -> int:
        """Makes an empty one if need be."""
        rows = self._rows.setdefault(workload, {})
        if container not in rows:
            rows[container] = self.facts.take()
            if rows[container] >= len(self.cpu.references):
                for histograms in (self.cpu, self.recent_cpu, self.memory):
                    histograms.grow(len(self.facts.records))
        return rows[container]

    def record(self, samples: Sequence[UsageSample]) -> None:
        """Take at most one sample for each running container. One that is no newer than the last is dropped."""
        for start in range(0, len(samples), _SAMPLES_AT_ONCE):
            self._record(samples[start : start + _SAMPLES_AT_ONCE])

    def _record(self, samples: Sequence[UsageSample]) -> None:
        places = np.array([self._window(s.pod_uid, self.row(s.workload, s.container)) for s in samples], np.int64)
        numbers = np.fromiter(((s.time, s.cpu, s.memory) for s in samples), np.dtype((np.float64, 3)))
        windows = self._windows.records
        newer = numbers[:, 0] > windows["last"][places]
        places, (times, cpu, memory) = places[newer], numbers[newer].T
        self._move_windows(places, times)
        windows["last"][places] = times
        windows["peak"][places] = np.maximum(windows["peak"][places], memory)
        self._add_cpu(windows["row"][places], times, cpu)
        self._note_memory(windows["row"][places], times, memory)
        self._watched(windows["row"][places], times)

    def replay_cpu(self, row: int, series: Series, minutes: int = 1) -> None:
        """Each value counts as that many minutes' samples, so that live ones do not soon outweigh a coarser past."""
        times, values = series
        self._add_cpu(np.full(len(times), row), times, values, minutes)

    def replay_memory(self, row: int, series: Series) -> None:
        times, values = series
        if not len(times):
            return
        days, starts = np.unique((times - times[0]) // DAY, return_index=True)
        self.memory.add(np.full(len(days), row), np.maximum.reduceat(values, starts), times[0] + (days + 1) * DAY)
        self.replay_peaks(row, MEMORY, series)

    def replay_peaks(self, row: int, resource: str, series: Series) -> None:
        """For a past that is too old to weigh on requests, but not on limits."""
        rows = np.full(len(series.times), row)
        if resource == CPU:
            self._note_peaks(CPU, rows, *series)
        else:
            self._note_memory(rows, *series)
            self._watched(rows, series.times)

    def record_kills(self, kills: Sequence[Kill], now: float) -> None:
        """A pod's status shows its last kill for as long as the pod lives, so the same ones may be given again."""
        recent = [(kill, self.row(kill.workload, kill.container)) for kill in kills if self._counts(kill, now)]
        facts = self.facts.records
        for kill, row in [(kill, row) for kill, row in recent if kill.time > facts["kills_counted_until"][row]]:
            place = self._window(kill.pod_uid, row)
            self._move_windows(np.array([place]), np.array([kill.time]))
            window, fact = self._windows.records[place], facts[row]
            # With no sample to say otherwise, it was the limit that it ran into.
            known = max(kill.request, window["peak"], 0 if fact["samples"] else kill.limit)
            window["bump"] = max(window["bump"], bumped(known))
            standing = fact["too_little"] if kill.time - fact["too_little_at"] < self.window else 0
            reached = min(kill.limit, _PLAUSIBLE_LIMIT * known) if known else kill.limit
            fact["too_little"] = max(standing, known, reached)
            fact["too_little_at"] = max(fact["too_little_at"], kill.time)
            if kill.time >= fact["kills_counted_until"]:
                fact["kills_counted_until"], fact["killed_under"] = kill.time, kill.limit
        # Samples miss the moment of a kill. Those counted before are included, as VPA's checkpoints hold no peak.
        self._note_memory(
            np.array([row for _, row in recent], np.int64),
            np.array([kill.time for kill, _ in recent], np.float64),
            np.array([kill.limit or kill.request for kill, _ in recent], np.float64),
        )

    def infer_extras(self, row: int) -> None:
        """Fill in a row that holds only what VPA keeps, so that the next few samples do not speak for a whole day."""
        facts = self.facts.records[row]
        cpu = self.cpu.weights([row])[0] * np.exp2(
            min(self.cpu.references[row] - facts["last"], DAY) / self.cpu.half_life
        )
        self.recent_cpu.merge(row, cpu * self.recent_cpu.half_life / self.cpu.half_life, facts["last"])
        facts["week"], facts["kills_counted_until"] = facts["last"] // _WEEK, facts["last"]
        facts["peak"] = MEMORY_BUCKETS.percentiles(self.memory.weights([row]), 1)[0][0]
        self.infer_cpu_peak(row)

    def infer_cpu_peak(self, row: int) -> None:
        """A short peak fades from a histogram within days, so the watch for peaks starts anew."""
        facts = self.facts.records[row]
        facts["cpu_peak"] = CPU_BUCKETS.percentiles(self.cpu.weights([row]), 1)[0][0]
        facts["peaks_since"] = facts["last"]

    def keep_pods(self, uids: Collection[str]) -> None:
        """Close the windows of all other pods."""
        self._close_windows([key for key in self._window_places if key[0] not in uids])

    def forget(self, containers: Sequence[tuple[Ref, str]]) -> None:
        rows = {self._rows[workload].pop(container) for workload, container in containers}
        self._close_windows([key for key in self._window_places if key[1] in rows])
        for row in rows:
            self.facts.release(row)
            for histograms in (self.cpu, self.recent_cpu, self.memory):
                histograms.clear(row)
        self._rows = {workload: left for workload, left in self._rows.items() if left}

    def first_sample(self, workload: Ref) -> float | None:
        firsts = (float(self.facts.records["first"][row]) for row in self.rows(workload).values())
        return min(filter(None, firsts), default=None)

    def peaks(self, workload: Ref) -> Peaks:
        found = {}
        for name, row in self.rows(workload).items():
            # As Python's numbers, which are many times quicker than numpy's when read one at a time.
            facts = dict(zip(self.facts.fields, self.facts.records.item(row), strict=True))
            watched = facts["last"] - facts["peaks_since"] if facts["peaks_since"] else 0
            killed = facts["too_little"] > 0 and facts["last"] - facts["too_little_at"] < self.window
            for resource, (latest, earlier) in _PEAK_FIELDS.items():
                amount, complete = max(facts[latest], facts[earlier]), watched >= PEAKS_SEEN_AFTER[resource]
                found[name, resource] = Peak(amount, complete, killed and resource == MEMORY)
        return found

    def usage(self, rows: Integers, now: float) -> Usage:
        facts = self.facts.records[rows]
        return Usage(
            cpu=self.cpu.weights(rows),
            recent_cpu=self.recent_cpu.weights(rows),
            memory=self.memory.weights(rows) + self.open_peaks(rows),
            confidence=confidence(facts["last"] - facts["first"], facts["samples"]),
            too_little_memory=facts["too_little"] * (now - facts["too_little_at"] < self.window),
        )

    def open_peaks(self, rows: Integers) -> Floats:
        """What the windows that are still open would add to these rows of `memory`."""
        if self._windows_by_row is None:
            places = np.flatnonzero(self._windows.records["end"])
            places = places[self._windows.records["row"][places].argsort()]
            self._windows_by_row = self._windows.records["row"][places], places
        sorted_rows, places = self._windows_by_row
        starts, ends = np.searchsorted(sorted_rows, rows), np.searchsorted(sorted_rows, rows, "right")
        positions = np.arange(len(rows)).repeat(ends - starts)
        # Each row's run of places, one run after another.
        windows = self._windows.records[
            places[np.arange(len(positions)) + (ends - (ends - starts).cumsum())[positions]]
        ]
        buckets = MEMORY_BUCKETS.index(np.maximum(windows["peak"], windows["bump"]))
        weights = np.zeros((len(rows), MEMORY_BUCKETS.count))
        np.add.at(weights, (positions, buckets), self.memory.weight_at(windows["row"], windows["end"]))
        return weights

    def _add_cpu(self, rows: Integers, times: Floats, cpu: Floats, count: int = 1) -> None:
        self.cpu.add(rows, cpu, times, count * _CPU_SAMPLE_WEIGHT)
        self.recent_cpu.add(rows, cpu, times, count * _CPU_SAMPLE_WEIGHT)
        facts = self.facts.records
        facts["first"][rows[facts["samples"][rows] == 0]] = np.inf
        np.minimum.at(facts["first"], rows, times)
        np.maximum.at(facts["last"], rows, times)
        np.add.at(facts["samples"], rows, count)
        self._note_peaks(CPU, rows, times, cpu)

    def _counts(self, kill: Kill, now: float) -> bool:
        """Samples soon say more than an old kill does, but a job that dies as it starts never has any."""
        row = self.rows(kill.workload).get(kill.container)
        sampled = row is not None and self.facts.records["samples"][row] > 0
        return now - kill.time < (DAY if sampled else self.window)

    def _watched(self, rows: Integers, times: Floats) -> None:
        since = self.facts.records["peaks_since"]
        since[rows[since[rows] == 0]] = np.inf
        np.minimum.at(since, rows, times)

    def _note_peaks(self, resource: str, rows: Integers, times: Floats, amounts: Floats) -> None:
        facts, weeks = self.facts.records, (times // _WEEK).astype(np.int64)
        periods = weeks // _WEEKS_IN_PERIOD
        turning = np.unique(rows[periods > facts["week"][rows] // _WEEKS_IN_PERIOD])
        for latest, earlier in _PEAK_FIELDS.values():
            facts[earlier][turning] = facts[latest][turning]
            facts[latest][turning] = 0
        np.maximum.at(facts["week"], rows, weeks)
        current = periods == facts["week"][rows] // _WEEKS_IN_PERIOD
        for field, chosen in zip(_PEAK_FIELDS[resource], (current, ~current), strict=True):
            np.maximum.at(facts[field], rows[chosen], amounts[chosen])

    def _note_memory(self, rows: Integers, times: Floats, memory: Floats) -> None:
        self._note_peaks(MEMORY, rows, times, memory)
        facts = self.facts.records
        # A few hungry replicas among many would otherwise be starved again each time that their kills were forgotten.
        standing = times - facts["too_little_at"][rows] < self.window
        hungry = standing & (facts["too_little"][rows] > 0) & (memory >= facts["too_little"][rows])
        np.maximum.at(facts["too_little_at"], rows[hungry], times[hungry])

    def _window(self, pod_uid: str, row: int) -> int:
        place = self._window_places.get((pod_uid, row))
        if place is None:
            place = self._window_places[pod_uid, row] = self._windows.take()
            self._windows.records["row"][place] = row
        return place

    def _move_windows(self, places: Integers, times: Floats) -> None:
        """Close the windows that end before these times, and open those that hold them."""
        windows = self._windows.records
        over = times >= windows["end"][places]
        places, times = places[over], times[over]
        self._count_peaks(places)
        ends = np.where(windows["end"][places] > 0, windows["end"][places], times)
        windows["end"][places] = ends + ((times - ends) // DAY + 1) * DAY
        windows["peak"][places] = windows["bump"][places] = 0
        self.memory.make_room(windows["row"][places], windows["end"][places])

    def _close_windows(self, keys: Sequence[tuple[str, int]]) -> None:
        places = [self._window_places.pop(key) for key in keys]
        self._count_peaks(np.array(places, np.int64))
        for place in places:
            self._windows.release(place)

    def _count_peaks(self, places: Integers) -> None:
        if len(places):
            self._windows_by_row = None
        windows = self._windows.records[places]
        windows = windows[windows["end"] > 0]
        self.memory.add(windows["row"], np.maximum(windows["peak"], windows["bump"]), windows["end"])
