"""Tells ProvisioningRequests and CapacityBuffers, through their statuses, what the plan has found."""

import asyncio
from collections.abc import Iterable

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Trouble
from trimtab.model.batches import StatusUpdate
from trimtab.model.errors import KubeError

_CONCURRENT_WRITES = 8
_RETRY_SECONDS = 5
_FORBIDDEN_SECONDS = 300


class Answerer:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self._turns = asyncio.Semaphore(_CONCURRENT_WRITES)
        # By kind and key, the latest update of each object that has a write under way.
        self._latest: dict[tuple[type, str], StatusUpdate | None] = {}
        self._resting_until: dict[type, float] = {}

    def answer(self, updates: Iterable[StatusUpdate]) -> None:
        """These replace all that are not yet sent. One that fails is in the next plan again."""
        self._latest = dict.fromkeys(self._latest)
        for update in updates:
            if (key := (type(update.subject), update.subject.key)) not in self._latest:
                self._context.spawn(self._write(key))
            self._latest[key] = update

    async def _write(self, key: tuple[type, str]) -> None:
        context, (kind, name) = self._context, key
        try:
            async with self._turns:
                if (update := self._latest[key]) and context.now() >= self._resting_until.get(kind, 0):
                    await context.write(context.cluster.set_status, update)
        except KubeError as error:
            if error.status == 403:
                self._resting_until[kind] = context.now() + _FORBIDDEN_SECONDS
            message = f"could not write the status of {kind.__name__} {name}: {error}"
            context.report(Trouble(source="apiCallError", message=message))
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            del self._latest[key]
