"""What must outlast the process, kept in annotations of the Lease."""

import asyncio
from collections.abc import Mapping

import msgspec
import structlog

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Trouble
from trimtab.control.state.stored_nodes import NODES, essentials, packed, read_nodes
from trimtab.model.batches import Attempt
from trimtab.model.errors import KubeError
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Backoff, Disruption, LearnedSize, Outlay, Reclaim, Request
from trimtab.model.stored import salvage

log = structlog.get_logger()

STATE = "trimtab.dev/state"

# An object's annotations may take 256 KiB in all. Learned sizes give way first, the stalest of them.
_MOST_BYTES = 200_000
# What was learned of nodes is stored no more often than this, while only its details change.
_DETAILS_SECONDS = 600
_RECLAIM_SECONDS = 24 * 3600


class Miss(msgspec.Struct, frozen=True, kw_only=True):
    """Instances that outlived their removal. Their group only grows while one runs, or at most `until` then."""

    instances: tuple[str, ...]
    until: float | None = None


class StoredState(msgspec.Struct, kw_only=True):
    """Stored as JSON, so renaming a field here or in the values below breaks what users have stored."""

    version: int = 1
    backoffs: dict[str, Backoff] = {}
    # By group: launches in a row whose instances never joined.
    strikes: dict[str, int] = {}
    launching_since: dict[str, float] = {}
    last_scale_up: dict[str, float] = {}
    learned_sizes: dict[str, LearnedSize] = {}
    disruptions: list[Disruption] = []
    reclaims: list[Reclaim] = []
    # The taints and labels that stand for an interruption, are watched for, and are left over on no node.
    clean_signals: list[str] = []
    # For every group, as 0.1.0 stored it, and by group.
    consolidation_backoff: Backoff | None = None
    consolidation_backoffs: dict[str, Backoff] = {}
    outlay: Outlay | None = None
    joined_groups: dict[str, str] = {}
    requests: dict[str, Request] = {}
    attempts: dict[str, Attempt] = {}
    missed_removals: dict[str, Miss] = {}
    surge_denied: str | None = None
    # Parts of them may be left, even once none is listed.
    has_made_groups: bool = False


def read_state(annotations: Mapping[str, str]) -> StoredState:
    state, lossy = salvage(annotations.get(STATE, "{}"), StoredState)
    if lossy:
        log.warning("Some of the stored state cannot be read, and starts afresh", key=STATE, fields=lossy)
    return state


def next_backoff(last: Backoff | None, now: float, settings: Settings, message: str, code: str = "") -> Backoff:
    """Twice as long as the last, unless that was long ago."""
    seconds = settings.initial_node_group_backoff_duration
    if last and now < last.failed_at + settings.node_group_backoff_reset_timeout:
        seconds = min(max(2 * (last.until - last.failed_at), seconds), settings.max_node_group_backoff_duration)
    return Backoff(until=now + seconds, failed_at=now, message=message[:300], code=code[:60])


class StateStore:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self.state = read_state(context.lease.annotations())
        self._saved = msgspec.json.encode(self.state)
        # Replaced whole, never changed in place.
        self.nodes = self._saved_nodes = read_nodes(context.lease.annotations())
        self._nodes_saved_at = context.now()
        self._saving = asyncio.Lock()

    def save_soon(self) -> None:
        if self._saving.locked():
            return
        if self._nodes_are_due() or msgspec.json.encode(self.state) != self._saved:
            self._context.spawn(self.try_save())

    async def try_save(self) -> None:
        try:
            await self.save()
        except KubeError as error:
            self._context.report(Trouble(source="apiCallError", message=f"could not store state on the Lease: {error}"))

    async def save(self) -> None:
        """Raises KubeError."""
        async with self._saving:
            encoded = self._pruned()
            if encoded != self._saved:
                await self._context.write(self._context.lease.annotate, STATE, encoded.decode())
                self._saved = encoded
            if self._nodes_are_due():
                nodes = self.nodes
                await self._context.write(self._context.lease.annotate, NODES, packed(nodes))
                self._saved_nodes, self._nodes_saved_at = nodes, self._context.now()

    def _nodes_are_due(self) -> bool:
        if self.nodes == self._saved_nodes:
            return False
        is_old = self._context.now() >= self._nodes_saved_at + _DETAILS_SECONDS
        return is_old or essentials(self.nodes) != essentials(self._saved_nodes)

    def _pruned(self) -> bytes:
        state, settings, now = self.state, self._context.settings, self._context.now()
        rates = (budget.per or 0 for policy in settings.policies for budget in policy.budgets)
        # An hour at least, so that a rate which is added to the config counts what has just happened.
        remembered = max([3600, *rates])
        state.disruptions = [each for each in state.disruptions if now < each.at + remembered]
        state.reclaims = [each for each in state.reclaims if now < each.at + _RECLAIM_SECONDS]
        reset = settings.node_group_backoff_reset_timeout
        state.backoffs, state.consolidation_backoffs = (
            {k: b for k, b in backoffs.items() if now < max(b.until, b.failed_at + reset)}
            for backoffs in (state.backoffs, state.consolidation_backoffs)
        )
        while len(encoded := msgspec.json.encode(state)) > _MOST_BYTES:
            newest_first = sorted(state.learned_sizes.items(), key=lambda item: -item[1].seen)
            state.learned_sizes = dict(newest_first[: len(newest_first) * 3 // 4])
            if not newest_first and not _halve(state.disruptions):
                break
        return encoded


def _halve(disruptions: list[Disruption]) -> bool:
    had_any = bool(disruptions)
    del disruptions[: (len(disruptions) + 1) // 2]
    return had_any
