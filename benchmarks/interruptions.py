"""Seconds from an interruption's notice to the request for its replacement, at 1,000 full nodes and 32,000 pods.

    python -m benchmarks.interruptions

The real loop runs on real threads and the real clock, with consolidation on. The cluster and the provider are in
memory, so the time that a watch or a queue takes to deliver is left out.
"""

import asyncio
import dataclasses
import random
import statistics
import time
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from benchmarks.planner import AGENT, replicas, rules, usual_groups
from tests.support.builders import snapshot
from trimtab.control.loop import Autoscaler
from trimtab.control.runtime import ThreadRuntime
from trimtab.model.cluster.index import ClusterIndex
from trimtab.model.cluster.nodes import Taint
from trimtab.model.notices import NodeSignal, Notice, NoticeKind, NoticeMessage
from trimtab.model.policy import Consolidation, Policy
from trimtab.model.settings import Settings
from trimtab.planning.expanders import CHEAPEST
from trimtab.simulation.cloud.provider import MemoryProvider

NODES, PODS_PER_NODE, TRIALS = 1000, 32, 5
DOOMED = NodeSignal(kind=NoticeKind.INTERRUPTION, taint="example.com/doomed", seconds=120, reclaim=True)
SETTINGS = Settings(
    interruption_taint=(DOOMED,), policies=(Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED),)
)


def full_cluster():
    slots = [f"node-{i % NODES:05}" for i in range(NODES * PODS_PER_NODE)]
    apps = [(f"app-{number}", number, slots[number * 20 :][:20]) for number in range(len(slots) // 20)]
    size = {"cpu": "490m", "memory": "700Mi"}
    pods = [pod for app, number, homes in apps for pod in replicas(app, homes, **size, **rules(app, number, 6))]
    return snapshot(list(usual_groups(NODES)), AGENT, pods)


class Surroundings(MemoryProvider):
    """The cluster, the Lease and the provider, as far as a loop needs them before its first purchase."""

    def __init__(self, world):
        super().__init__(group.listed for group in world.groups)
        self.index, self.messages, self.grown_at = ClusterIndex(), SimpleQueue(), None
        for each in (*world.cluster.nodes.values(), *world.cluster.controllers.values(), *world.cluster.pods()):
            self.index.put(each)

    def view(self):
        with self._lock:
            return self.index.view()

    def subscribe(self, on_change):
        self.on_change = on_change

    def edit_node(self, name, edit):
        with self._lock:
            node = self.view().nodes[name]
            marks = edit(node.marks)
            self.index.put(replace(node, cordoned=marks.cordoned, taints=marks.taints, annotations=marks.annotations))
        self.on_change()

    def stale(self):
        return None

    surge_denied = stale

    def held(self):
        return True

    def annotations(self):
        return {}

    def annotate(self, key, value):
        pass

    def grow(self, group, by):
        self.grown_at = self.grown_at or (time.perf_counter(), time.process_time())
        super().grow(group, by)

    def receive(self):
        try:
            return [self.messages.get(timeout=20)]
        except Empty:
            return []

    def acknowledge(self, messages):
        pass


def by_taint(place, controller, names):
    for name in names:
        place.edit_node(name, lambda marks: replace(marks, taints=(Taint(DOOMED.taint),)))


def a_notice():
    return Notice(kind=NoticeKind.INTERRUPTION, detail="", at=time.time(), deadline=time.time() + 120, reclaim=True)


def by_queue(place, controller, names):
    for name in names:
        place.messages.put(NoticeMessage(id=name, notices={f"i-{name}": a_notice()}))


def by_listing(place, controller, names):
    ids = {f"i-{name}" for name in names}
    for group in place.groups():
        instances = (dataclasses.replace(i, notices=(a_notice(),)) if i.id in ids else i for i in group.instances)
        place.add(dataclasses.replace(group, instances=tuple(instances)))
    controller.provider_changed()


class FirstDecision(asyncio.Event):
    def decided(self, snapshot, plan, seconds):
        self.set()

    def on_event(self, event):
        pass


async def trial(world, tell, count, dice):
    place, first, described = Surroundings(world), FirstDecision(), {group.name: group for group in world.groups}
    controller = Autoscaler(
        cluster=place,
        provider=place,
        queue=place,
        find_offers=lambda *_: (),
        describe=lambda listed: dataclasses.replace(described[listed.name], listed=listed),
        lease=place,
        runtime=ThreadRuntime(),
        settings=lambda: SETTINGS,
        expanders=[CHEAPEST],
        observers=[first],
    )
    running = asyncio.create_task(controller.run())
    await first.wait()
    await asyncio.sleep(dice.uniform(0, 2))
    assert place.grown_at is None
    wall, cpu = time.perf_counter(), time.process_time()
    tell(place, controller, dice.sample(sorted(world.cluster.nodes), count))
    async with asyncio.timeout(60):
        while not place.grown_at:
            await asyncio.sleep(0.05)
    running.cancel()
    return place.grown_at[0] - wall, place.grown_at[1] - cpu


def main():
    world, dice = full_cluster(), random.Random(1)
    print("| Notice by | Nodes | Median seconds | Longest | Median CPU seconds |\n|---|---|---|---|---|")
    for tell, count in ((by_taint, 1), (by_queue, 1), (by_listing, 1), (by_taint, 50)):
        wall, cpu = zip(*(asyncio.run(trial(world, tell, count, dice)) for _ in range(TRIALS)), strict=True)
        figures = f"{statistics.median(wall):.2f} | {max(wall):.2f} | {statistics.median(cpu):.2f}"
        print(f"| {tell.__name__.removeprefix('by_')} | {count} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
