"""Where right-sizing meets the node autoscaler's loop, which finds room for a replacement and does the evicting."""

import threading
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.control.ports import MoveEnd, SizingPort
from trimtab.model.cluster.pods import Pod
from trimtab.model.sizes import Sizes, controller_key
from trimtab.rightsizing.advice.updates import Evict, Situation, why_not_reborn
from trimtab.rightsizing.controllers.rehearsals import Rehearsals
from trimtab.rightsizing.objects import Vpa

# A request lasts for two passes, and at least for this many seconds.
_LEAST_LIFE = 30


class Request(NamedTuple):
    vpa: Vpa
    eviction: Evict
    # In which it was decided.
    situation: Situation


class Ended(NamedTuple):
    request: Request
    end: MoveEnd
    why: str


class Handover(SizingPort):
    """Thread-safe. With `expects_webhook`, dry runs that all fail are a problem to report."""

    def __init__(self, rehearsals: Rehearsals, *, expects_webhook: bool) -> None:
        self.rehearsals, self._expects_webhook = rehearsals, expects_webhook
        self._lock = threading.Lock()
        # All by pod uid.
        self._asked: dict[str, Request] = {}
        self._begun: dict[str, Request] = {}
        self._ended: dict[str, Ended] = {}

    def ask_for(self, requests: Iterable[Request]) -> None:
        """In place of those asked for before. One that has begun goes on."""
        with self._lock:
            over = {each.request.vpa.key for each in self._ended.values() if each.end is not MoveEnd.HELD}
            settled = over | {each.vpa.key for each in self._begun.values()}
            self._asked = {each.eviction.pod.uid: each for each in requests if each.vpa.key not in settled}

    def is_busy_with(self, vpa: Vpa) -> bool:
        """Whether one of its pods is on its way out, or has gone since `collect`."""
        with self._lock:
            over = (each.request for each in self._ended.values() if each.end is not MoveEnd.HELD)
            return any(each.vpa.key == vpa.key for each in (*self._begun.values(), *over))

    def collect(self) -> list[Ended]:
        with self._lock:
            ended, self._ended = self._ended, {}
        return list(ended.values())

    def sizes(self) -> Sizes:
        with self._lock:
            # While passes fail, nobody checks that the pod's siblings are still well.
            since = time.time() - max(2 * self.rehearsals.interval, _LEAST_LIFE)
            current = [each for each in self._asked.values() if each.situation.now > since]
            pods = [each.eviction.pod for each in (*current, *self._begun.values())]
        proved = self.rehearsals.proved()
        failure = self.rehearsals.lasting_failure if self._expects_webhook and not proved else None
        to_replace = {pod.key: pod.node for pod in pods if self.rehearsals.covers(pod.owner)}
        problem = failure and f"new pods are not being sized: {failure}"
        return Sizes(proved=proved, to_replace=to_replace, problem=problem)

    def confirm(self, pods: Sequence[Pod]) -> None:
        self.rehearsals.confirm(map(controller_key, pods))

    def begin(self, pod: Pod) -> str | None:
        with self._lock:
            if (request := self._asked.get(pod.uid)) is None:
                return "it is no longer due"
            self._begun[pod.uid] = request
        vpa, eviction, situation = request
        planned = self.rehearsals.proved().get(controller_key(pod), {})
        born = self.rehearsals.of(eviction.pod)
        if isinstance(born, str):
            return born
        if any(born.request(resource, born.containers) > amount for resource, amount in planned.items()):
            return "its replacement has grown since room was found for it"
        return why_not_reborn(eviction, born, vpa, situation)

    def ended(self, pod: Pod, end: MoveEnd, why: str) -> None:
        with self._lock:
            if request := self._begun.pop(pod.uid, None) or self._asked.get(pod.uid):
                self._ended[pod.uid] = Ended(request, end, why)
            if end is not MoveEnd.HELD:
                self._asked.pop(pod.uid, None)
