"""Runs the chain of expanders over a packing problem."""

import zlib
from collections.abc import Sequence

import numpy as np

from trimtab.model.expanders import Expander, ExpansionContext, ExpansionOption
from trimtab.model.quantity import total
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.packing.greedy import first_fit_decreasing
from trimtab.planning.packing.problem import Bin, Problem
from trimtab.planning.packing.solve import pack
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster

Estimates = dict[str, tuple[ExpansionOption, list[Bin]]]


def choose(cluster: PlannedCluster, model: PackingModel, expanders: Sequence[Expander], problem: Problem) -> list[Bin]:
    """One group wins each round and takes all that it can; `cheapest` packs all those still in the running at once."""
    bins: list[Bin] = []
    for index, each in enumerate(model.options):
        if each.offering is None:
            bins += first_fit_decreasing(problem.after(bins), index)
    context = ExpansionContext(
        priorities=cluster.priorities, seed=zlib.crc32(problem.demand.tobytes() + problem.sizes.tobytes())
    )
    while estimates := _estimates(cluster, model, problem.after(bins)):
        options: Sequence[ExpansionOption] = [option for option, _ in estimates.values()]
        for expander in expanders[: expanders.index(CHEAPEST)] if CHEAPEST in expanders else expanders:
            options = _narrowed(cluster, expander, options, context)
        jointly = []
        if CHEAPEST in expanders:
            running = {option.group for option in options}
            chosen = [bool(each.offering and each.offering.group.name in running) for each in model.options]
            jointly = pack(problem.after(bins).only(np.array(chosen)))
        bins += jointly or estimates[options[0].group][1]
    return bins


def _narrowed(
    cluster: PlannedCluster, expander: Expander, options: Sequence[ExpansionOption], context: ExpansionContext
) -> list[ExpansionOption]:
    try:
        chosen = [option for option in expander.choose(options, context) if option in options]
    except Exception as error:  # A plugin's fault must not leave pods waiting: the options pass through unfiltered.
        cluster.assumptions.append(f"the expander {expander.name} failed, and was passed over: {error!r:.300}")
        chosen = []
    return chosen or list(options)


def _estimates(cluster: PlannedCluster, model: PackingModel, problem: Problem) -> Estimates:
    estimates: Estimates = {}
    alike: dict[tuple[bytes, bytes, int], list[Bin]] = {}
    for index in map(int, np.flatnonzero((problem.admits() & (problem.demand > 0)).any(axis=1))):
        offering = model.options[index].offering
        if offering is None:
            continue
        key = problem.room[index].tobytes(), problem.most[index].tobytes(), problem.supply(index)
        if key not in alike:
            alike[key] = first_fit_decreasing(problem, index)
        bins = [Bin(index, counts) for _, counts in alike[key]]
        placed, node = np.sum([counts for _, counts in bins], axis=0), cluster.layout.nodes[offering.row]
        option = ExpansionOption(
            group=offering.group.name,
            source=made.source if (made := offering.group.group.listed.made) else "",
            nodes=len(bins),
            pods=int(placed.sum()),
            hourly_cost=len(bins) * offering.group.price,
            capacity={name: len(bins) * amount for name, amount in (node.capacity or node.allocatable).items()},
            requested=total(
                {name: amount * int(placed[k]) for name, amount in model.equivalents[k].shape.requests.items()}
                for k in np.flatnonzero(placed)
            ),
        )
        if option.group not in estimates or option.pods > estimates[option.group][0].pods:
            estimates[option.group] = option, bins
    return estimates
