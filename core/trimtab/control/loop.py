"""Observe, decide, act."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from itertools import chain

from trimtab.control.context import LeaseLostError, LoopContext
from trimtab.control.disruption.evacuating import Evacuator
from trimtab.control.disruption.janitor import Janitor
from trimtab.control.disruption.removing import Remover
from trimtab.control.disruption.replacing import Replacer
from trimtab.control.disruption.resizing import Resizer
from trimtab.control.disruption.searching import Searcher
from trimtab.control.pacing import Pacer
from trimtab.control.ports import ClusterPort, LeasePort, Observer, Runtime, SizingPort
from trimtab.control.provisioning.answering import Answerer
from trimtab.control.provisioning.arrivals import Arrivals
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.provisioning.making import Maker
from trimtab.control.provisioning.steering import Steering
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.inbox import Inbox
from trimtab.control.state.learning import learn_nodes
from trimtab.control.state.misses import Misses
from trimtab.control.state.notices import NoticeTracker
from trimtab.control.state.offering import FindOffers, Offers
from trimtab.control.state.store import StateStore
from trimtab.control.state.timers import TimerTracker
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import KubeError
from trimtab.model.expanders import Expander
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import History, Snapshot
from trimtab.planning.decide import decide, decide_growth
from trimtab.plugin.offers import asking
from trimtab.plugin.provider import NoticeQueue, Provider

# Changes are taken in together, at most this often.
_TICK_SECONDS = 0.02
_SHUTDOWN_SECONDS = 10


class Autoscaler:
    """Start it once the caches have synced and the lease is held. With `dry_run` it decides, and does nothing."""

    def __init__(
        self,
        *,
        cluster: ClusterPort,
        provider: Provider,
        describe: Callable[[NodeGroup], Group],
        find_offers: FindOffers,
        lease: LeasePort,
        runtime: Runtime,
        settings: Callable[[], Settings],
        expanders: Sequence[Expander],
        observers: Sequence[Observer],
        sizing: SizingPort | None = None,
        queue: NoticeQueue | None = None,
        dry_run: bool = False,
    ) -> None:
        self._expanders = expanders
        self._dry_run = dry_run
        self._context = context = LoopContext(cluster, lease, runtime, settings, observers, sizing)
        self._pacer = Pacer(context)

        # What it knows.
        self._store = store = StateStore(context)
        self._group_cache = group_cache = GroupCache(context, provider, describe, Misses(context, store))
        self._timers = timers = TimerTracker(context, store)
        self._notices = notices = NoticeTracker(context, group_cache, store)
        # Reading a queue hides its messages from the process that acts.
        self._inbox = Inbox(context, queue, group_cache, notices) if queue and not dry_run else None

        # What adds nodes.
        self._offers = Offers(context, group_cache, asking(provider), find_offers)
        self._maker = Maker(context, group_cache, store, self._offers, provider)
        self._launcher = Launcher(context, group_cache, store, self._maker)
        self._arrivals = Arrivals(context, group_cache, self._launcher)
        self._steering = Steering(context, self._arrivals)
        self._answerer = Answerer(context)

        # What removes them.
        replacer = Replacer(context, group_cache, timers, self._launcher, self._arrivals)
        self._remover = Remover(context, group_cache, store, timers, replacer, self._snapshot, notices.interrupted)
        self._evacuator = Evacuator(self._remover, notices)
        self._janitor = Janitor(context, group_cache, self._steering, self._remover)
        self._searcher = Searcher(self._remover, expanders)
        self._resizer = Resizer(context, self._remover.evictor)

        self._loop: asyncio.AbstractEventLoop | None = None
        self._change_noted = self._stopping = False

    async def run(self) -> None:
        context, self._loop = self._context, asyncio.get_running_loop()
        context.cluster.subscribe(self._cluster_changed)
        context.spawn(self._group_cache.keep_listing())
        if not self._dry_run:
            context.spawn(self._remover.surges.keep_checking_rights())
        if self._inbox:
            context.spawn(self._inbox.keep_reading())
        try:
            while not self._stopping:
                if not (self._dry_run or context.lease.held()):
                    raise LeaseLostError
                await context.change(min(self._tick(), context.now() + context.settings.scan_interval))
                await asyncio.sleep(0)
        finally:
            self._loop = None
            context.cancel_work()
        if not self._dry_run:
            await self._shut_down()

    def stop(self) -> None:
        """Have `run` undo the work in progress and return."""
        self._stopping = True
        self._context.wake()

    def provider_changed(self) -> None:
        """May be called from any thread."""
        if loop := self._loop:
            loop.call_soon_threadsafe(self._group_cache.want_listing)
            if self._inbox:
                loop.call_soon_threadsafe(self._inbox.want_reading)

    def _tick(self) -> float:
        """The quick work that follows any change. Returns when to look again, should nothing change."""
        view, wake_at = self._context.cluster.view(), math.inf
        self._timers.watch(view)
        self._pacer.watch(view)
        if not self._group_cache.has_listed:
            return wake_at
        self._notices.watch()
        if not self._dry_run:
            self._arrivals.follow(view)
            wake_at = self._steering.step(view)
            self._janitor.sweep(view)
        if self._pacer.deciding:
            return wake_at
        due = self._pacer.due(settling=self._steering.settling)
        if self._context.now() < due:
            return min(wake_at, due, self._searcher.step())
        hurried = self._context.emergency and not self._dry_run
        self._pacer.begin()
        self._context.spawn(self._decide(hurried=hurried))
        return wake_at

    async def _decide(self, *, hurried: bool) -> None:
        try:
            await self._offers.refresh()
            began = self._context.now()
            snapshot = self._snapshot()
            if hurried:
                settings, self._context.urgent = self._context.settings, True
                plan = await self._context.runtime.call(decide_growth, snapshot, settings, began, self._expanders)
                self._grow(snapshot, plan)
                return
            plan = await self._plan(snapshot, began)
            self._tell_observers(snapshot, plan, began)
            self._timers.note_plan(plan)
            self._store.nodes = learn_nodes(self._store.nodes, snapshot, plan)
            if not self._dry_run:
                self._act(snapshot, plan)
        except Exception:
            # Or the same fault would repeat at full speed.
            await asyncio.sleep(self._context.settings.scan_interval)
            raise
        finally:
            self._pacer.end()

    def _grow(self, snapshot: Snapshot, plan: Plan) -> None:
        pods = _pods_bought_for(snapshot, plan)
        self._arrivals.adopt(snapshot, plan, chain(*pods.values()))
        self._store.state.attempts = dict(plan.attempts)
        self._launcher.launch(plan.launches, pods)
        self._answerer.answer(plan.statuses)
        self._timers.note_purchase_for(chain(*pods.values()))
        self._evacuator.follow(plan)

    def _act(self, snapshot: Snapshot, plan: Plan) -> None:
        if self._remover.overtook(snapshot):
            self._context.urgent = True
            return
        self._grow(snapshot, plan)
        for cleanup in plan.cleanups:
            self._launcher.clean_up(cleanup)
        # A search that is running finds these steps too.
        if plan.steps and not self._searcher.running:
            self._remover.start(plan.steps)
        self._searcher.note_plan(plan)
        self._resizer.note_plan(plan)
        self._janitor.sync_soft_taints(plan)
        self._maker.keep_house(snapshot, plan)
        self._store.save_soon()

    def _snapshot(self) -> Snapshot:
        view, groups, state = self._context.cluster.view(), self._group_cache.groups(), self._store.state
        self._timers.watch(view)
        self._timers.match(groups, view.nodes)
        self._notices.watch()
        history = History(
            timers=self._timers.timers(self._notices.seen),
            notices=self._notices.queued,
            reclaims=tuple(state.reclaims),
            backoffs=dict(state.backoffs),
            learned_sizes=dict(state.learned_sizes),
            learned_nodes=self._store.nodes,
            disruptions=tuple(state.disruptions),
            joined_groups=dict(state.joined_groups),
            requests=dict(state.requests),
            attempts=dict(state.attempts),
            reservations=self._arrivals.reservations(),
            departing=dict(self._remover.departing),
            abandoned_pods=self._arrivals.abandoned(view),
            removals_stopped=self._context.removals_stopped(),
            surge_denied=state.surge_denied,
            listing_problem=self._group_cache.problem,
            steering=self._steering.is_on,
            sizes=self._context.sizing.sizes(),
            consolidation_stopped=self._timers.consolidation_stopped(),
        )
        offers, assumptions = self._offers.groups, self._offers.assumptions
        return Snapshot(cluster=view, groups=groups, offers=offers, history=history, assumptions=assumptions)

    async def _plan(self, snapshot: Snapshot, now: float) -> Plan:
        settings = self._context.settings
        plan = self._pacer.stands(snapshot, settings, now)
        if plan is None:
            # A dry run has no scale-up to keep quick, so it shows the whole plan.
            plan = await self._context.runtime.call(
                decide, snapshot, settings, now, self._expanders, search=self._dry_run
            )
            self._pacer.decided(snapshot, settings, plan)
        return plan

    def _tell_observers(self, snapshot: Snapshot, plan: Plan, began: float) -> None:
        completed = self._searcher.completed(plan)
        for observer in self._context.observers:
            observer.decided(snapshot, completed, self._context.now() - began)

    async def _shut_down(self) -> None:
        with contextlib.suppress(TimeoutError, LeaseLostError, KubeError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await self._context.settle(_SHUTDOWN_SECONDS / 2)
                await self._janitor.lift_all()
                await self._store.save()

    def _cluster_changed(self) -> None:
        if (loop := self._loop) and not self._change_noted:
            self._change_noted = True
            loop.call_soon_threadsafe(loop.call_later, _TICK_SECONDS, self._take_in_change)

    def _take_in_change(self) -> None:
        self._change_noted = False
        self._context.wake()


def _pods_bought_for(snapshot: Snapshot, plan: Plan) -> dict[str, list[Pod]]:
    """By the planned name of each node that the plan launches."""
    reserved = (new.name for new in plan.launches if new.name in plan.reservations)
    return {name: [snapshot.cluster.unbound[key] for key in plan.reservations[name].pods] for name in reserved}
