"""Makes a timeline's changes happen in a world."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from trimtab.model.errors import InputError
from trimtab.plugin.loading import suggest
from trimtab.simulation.cloud.traits import Stockout
from trimtab.simulation.cluster.workloads import SimulatedWorkload
from trimtab.simulation.timeline import Loss, Scaling, SellOut, Timeline
from trimtab.simulation.world import World

# A ramp moves as often as a HorizontalPodAutoscaler tends to.
_RAMP_STEP_SECONDS = 300


class Playback:
    """Raises InputError at once if a change names something that the world does not have."""

    def __init__(self, world: World, timeline: Timeline) -> None:
        self._world = world
        # A later change to a workload takes over from a ramp that is still going.
        self._in_charge: dict[str, Scaling] = {}
        self._sell_outs: Counter[str] = Counter()
        self._random = world.random("losses")
        workloads = _by_name(world.workloads)
        groups = [group.name for group in world.cloud.groups()]
        # Timers that fall due together fire in no promised order, but changes apply in the order written.
        due: dict[float, list[tuple[Scaling, SimulatedWorkload]]] = {}
        for change in timeline.changes:
            if isinstance(change, SellOut):
                for group in _matching(change.groups, groups, change.place, "group"):
                    world.clock.after(change.at, self._sell_out, group, 1)
                    world.clock.after(change.at + change.seconds, self._sell_out, group, -1)
            elif isinstance(change, Loss):
                world.clock.after(
                    change.at, self._lose, change, _matching(change.groups, groups, change.place, "group")
                )
            else:
                names = _matching(change.workloads, workloads, change.place, "workload")
                due.setdefault(change.at, []).extend((change, workloads[name]) for name in names)
        for at, scalings in due.items():
            world.clock.after(at, self._begin, scalings)

    def _sell_out(self, group: str, change: int) -> None:
        self._sell_outs[group] += change
        self._world.traits[group].stockout = Stockout.REPORTED if self._sell_outs[group] > 0 else None

    def _lose(self, loss: Loss, groups: list[str]) -> None:
        world = self._world
        running = {instance for group in groups for instance in world.cloud.running(group)}
        machines = [m for m in world.machines if m.instance in running and (n := world.store.node(m.node)) and n.ready]
        count = min(loss.nodes.of(len(machines)), len(machines))
        for machine in self._random.sample(machines, count):
            if loss.warning is None:
                world.kubelets.kill(machine.node)
            else:
                world.cloud.interrupt(machine.group, machine.instance, loss.warning)

    def _begin(self, scalings: list[tuple[Scaling, SimulatedWorkload]]) -> None:
        for change, workload in scalings:
            self._in_charge[workload.key] = change
            self._step(change, workload, self._world.workloads.replicas(workload), 0)

    def _step(self, change: Scaling, workload: SimulatedWorkload, first: int, step: int) -> None:
        if self._in_charge[workload.key] is not change:
            return
        last = round(workload.replicas * change.factor) if change.replicas is None else change.replicas
        steps = math.ceil(change.over / _RAMP_STEP_SECONDS)
        self._world.workloads.scale(workload, round(first + (last - first) * step / steps) if steps else last)
        if step < steps:
            self._world.clock.after(change.over / steps, self._step, change, workload, first, step + 1)


def _by_name(workloads: Iterable[SimulatedWorkload]) -> dict[str, SimulatedWorkload]:
    """A Deployment's name stands for its largest ReplicaSet."""
    named = {}
    for workload in sorted(workloads, key=lambda workload: workload.replicas):
        revision = workload.shape.labels.get("pod-template-hash")
        name = workload.name.removesuffix(f"-{revision}") if revision else workload.name
        named[f"{workload.shape.namespace}/{name}"] = workload
    return named


def _matching(globs: Iterable[str], names: Collection[str], place: str, noun: str) -> list[str]:
    matched: set[str] = set()
    for glob in globs:
        found = {name for name in names if fnmatchcase(name, glob)}
        if not found:
            raise InputError(f"{place}: the snapshot has no {noun} that matches {glob!r}. {suggest(glob, names)}")
        matched |= found
    return sorted(matched)
