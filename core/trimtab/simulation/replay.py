"""A snapshot and a timeline, through the real loop."""

from collections.abc import Sequence

from trimtab.model.expanders import Expander
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.plugin.manager import Plugins
from trimtab.simulation.playback import Playback
from trimtab.simulation.populate import world_like
from trimtab.simulation.process import Process
from trimtab.simulation.tally import Outcome, Tally
from trimtab.simulation.timeline import Timeline

SAMPLES = 288


def replay(
    snapshot: Snapshot,
    timeline: Timeline,
    settings: Settings,
    expanders: Sequence[Expander],
    *,
    start: float,
    seed: int = 0,
    plugins: Plugins | None = None,
) -> Outcome:
    startup = timeline.node_startup
    with world_like(
        snapshot, seed=seed, start=start, node_startup=startup, plugins=plugins, settings=settings
    ) as world:
        Playback(world, timeline)
        tally = Tally(world)
        Process(world, settings, expanders, [tally])
        tally.sample()
        for _ in range(SAMPLES):
            world.run(timeline.duration / SAMPLES)
            tally.sample()
        return tally.outcome()
