"""Runs a provider under the real control loop, against a simulated cluster."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Settings
from trimtab.plugin import expanders as built_in_expanders
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.plugin.provider import Provider
from trimtab.simulation.cluster.workloads import SimulatedWorkload
from trimtab.simulation.process import Process
from trimtab.simulation.world import World


@dataclass(frozen=True, kw_only=True)
class Simulated:
    """How things stood at the end."""

    # By group, for groups that have any.
    nodes: Mapping[str, int]
    pending_pods: int
    hourly_cost: float


def simulate(
    provider: Provider,
    workloads: Iterable[SimulatedWorkload],
    *,
    plugins: Iterable[object] = (),
    expanders: Sequence[str] = ("cheapest",),
    minutes: float = 30,
    provision: bool = False,
) -> Simulated:
    """Each instance that the provider lists as running becomes a node like its group's template, about a minute later.

    `plugins` are modules or objects with hooks. Settings are the defaults, so idle nodes go after ten minutes.
    `provision` is `--provision`.
    """
    loaded = Plugins([built_in_expanders, *plugins])
    settings = Settings(expander=tuple(expanders), provisioning=(Provisioning(),) if provision else ())
    with World(describe=lambda group: describe(group, loaded, settings), plugins=loaded) as world:
        world.use_provider(provider)
        for workload in workloads:
            world.workloads.add(workload)
        Process(world, settings, loaded.expanders(expanders))
        world.run(minutes * 60)
        return Simulated(
            nodes=dict(Counter(machine.group for machine in world.machines)),
            pending_pods=len(world.store.view().unbound),
            hourly_cost=sum(machine.hourly_price for machine in world.machines),
        )
