"""Sends events: slowly, with no repeats, and those about pods last, so that they never compete with scaling."""

import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from trimtab.control.outputs.writer import Writer
from trimtab.model.errors import KubeError
from trimtab.model.times import format_time
from trimtab.plugin.provider import Json, KubeClient

_GAP = 0.2
_REPEAT_AFTER = 300
# An event that has waited this long would mislead more than it tells.
_STALE_AFTER = 600
_MOST_QUEUED = 1000
# More than can be sent before a repeat is due.
_MOST_REMEMBERED = 2000
_LONGEST_MESSAGE = 1024
_FLUSH_SECONDS = 1


class Subject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""
    uid: str = ""


class Event(NamedTuple):
    subject: Subject
    reason: str
    message: str
    warning: bool = False


@dataclass(frozen=True, slots=True)
class _Sent:
    name: str
    count: int
    at: float


class EventSink:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        # Batches with the time at which they happened, most urgent queue first. A full queue drops its oldest.
        self._queues: tuple[deque[tuple[float, Iterator[Event]]], ...] = tuple(
            deque(maxlen=most) for most in (_MOST_QUEUED, _MOST_QUEUED, 1)
        )
        self._sent: OrderedDict[Event, _Sent] = OrderedDict()
        self._writer = Writer("events", "create and patch on events", self._step)

    def send(self, *events: Event) -> None:
        self._enqueue(0, events)

    def send_later(self, events: Iterable[Event]) -> None:
        """A generator runs on the sink's thread, as its turn comes."""
        self._enqueue(1, events)

    def send_when_idle(self, events: Iterable[Event]) -> None:
        """For standing conditions. Dropped while the last such batch is unfinished, so that its end is reached."""
        if not self._queues[2]:
            self._enqueue(2, events)

    def close(self, *, flush: bool) -> None:
        self._writer.stop(self._flush if flush else None, timeout=_FLUSH_SECONDS)

    def _enqueue(self, rank: int, events: Iterable[Event]) -> None:
        self._queues[rank].append((time.time(), iter(events)))
        self._writer.wake()

    def _step(self) -> float | None:
        return _GAP if any(map(self._send_one, self._queues)) else None

    def _flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while time.monotonic() < deadline and self._send_one(self._queues[0]):
            pass

    def _send_one(self, queue: deque[tuple[float, Iterator[Event]]]) -> bool:
        while queue:
            at, events = batch = queue[0]
            if time.time() - at < _STALE_AFTER and (event := next(filter(self._is_news, events), None)):
                self._write(event, at)
                return True
            if queue[0] is batch:
                queue.popleft()
        return False

    def _is_news(self, event: Event) -> bool:
        return event not in self._sent or time.time() - self._sent[event].at >= _REPEAT_AFTER

    def _write(self, event: Event, at: float) -> None:
        collection = f"/api/v1/namespaces/{event.subject.namespace or 'default'}/events"
        earlier = self._sent.pop(event, None)
        if earlier and self._delivered(
            "PATCH", f"{collection}/{earlier.name}", {"count": earlier.count + 1, "lastTimestamp": format_time(at)}
        ):
            self._sent[event] = _Sent(earlier.name, earlier.count + 1, time.time())
            return
        name = f"{event.subject.name[:200].rstrip('.-')}.{time.time_ns():x}"
        self._delivered("POST", collection, _body(event, name, at))
        self._sent[event] = _Sent(name, 1, time.time())
        if len(self._sent) > _MOST_REMEMBERED:
            self._sent.popitem(last=False)

    def _delivered(self, method: Literal["POST", "PATCH"], path: str, body: Json) -> bool:
        """False if the event has expired, or its namespace is gone or going."""
        try:
            self._client.write(method, path, body)
        except KubeError as error:
            if error.status != 404 and "being terminated" not in str(error):
                raise
            return False
        return True


def _body(event: Event, name: str, at: float) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": "v1", **event.subject._asdict()},
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "type": "Warning" if event.warning else "Normal",
        # Exporters and alerts select on this name.
        "source": {"component": "cluster-autoscaler"},
        "count": 1,
        "firstTimestamp": format_time(at),
        "lastTimestamp": format_time(at),
    }
