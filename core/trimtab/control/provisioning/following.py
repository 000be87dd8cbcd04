"""Notices when the scheduler does not follow nominations, since holds and spare nodes are then only a cost."""

import asyncio
from collections.abc import Mapping, Sequence

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import SteeringStopped
from trimtab.control.provisioning.arrivals import Arrival
from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.node_filter import why_unsuited

# By chance alone, a pod lands on its own node at most half of the time. One bad release proves nothing: when a
# scheduler retries pods against nodes that are still held, it clears their nominations.
_SAMPLE_PODS = 20
_BAD_SAMPLES = 3
_BINDING_SECONDS = 30
_REST_SECONDS = 3600


class Following:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._sample: list[bool] = []
        self._bad: list[bool] = []
        self._bad_samples = 0
        self._resting_until = 0.0

    @property
    def is_trusted(self) -> bool:
        return self._context.now() >= self._resting_until

    def note_release(self, wave: Sequence[Arrival]) -> None:
        view = self._context.cluster.view()
        meant = {
            pod.key: (arrival.reservation.node or "", pod.shape)
            for arrival in wave
            for pod in arrival.pending(view)
            if pod.key in arrival.nominees
        }
        # With one node, any scheduler would put the pods there.
        if len({node for node, _ in meant.values()}) > 1:
            self._context.spawn(self._judge(meant))

    async def _judge(self, meant: Mapping[str, tuple[str, PodShape]]) -> None:
        await asyncio.sleep(_BINDING_SECONDS)
        if not self.is_trusted:
            return
        self._sample += _outcomes(meant, self._context.cluster.view())
        if len(self._sample) < _SAMPLE_PODS:
            return
        sample, self._sample = self._sample, []
        if 2 * sum(sample) > len(sample):
            self._bad, self._bad_samples = [], 0
            return
        self._bad += sample
        self._bad_samples += 1
        if self._bad_samples == _BAD_SAMPLES:
            self._resting_until = self._context.now() + _REST_SECONDS
            self._context.report(SteeringStopped(followed=sum(self._bad), of=len(self._bad), until=self._resting_until))
            self._bad, self._bad_samples = [], 0


def _outcomes(meant: Mapping[str, tuple[str, PodShape]], view: Cluster) -> list[bool]:
    """Whether each pod went to its node. Left out are those that are gone, still pending, or had reason not to."""

    def was_barred(shape: PodShape, name: str) -> bool:
        node = view.nodes.get(name)
        strangers = (pod for pod in view.load(name).pods if pod.key not in meant and not pod.rules.daemon)
        # A nomination keeps no room from a pod of higher priority.
        outranked = any(pod.shape.priority > shape.priority for pod in strangers)
        return node is None or node.cordoned or outranked or why_unsuited(shape, node) is not None

    shapes = {shape for _, shape in meant.values()}
    bound = ((pod, meant[pod.key][0]) for shape in shapes for pod in view.bound.get(shape, ()) if pod.key in meant)
    return [pod.node == name for pod, name in bound if pod.node == name or not was_barred(pod.shape, name)]
