"""Proven bounds on the cost of a packing problem, with its limits and conflicts left out."""

import contextlib

import highspy
import numpy as np

from trimtab.planning.packing.columns import Master
from trimtab.planning.packing.effort import Effort, OutOfTimeError
from trimtab.planning.packing.greedy import best_value_first
from trimtab.planning.packing.linear import fair_values, resource_prices
from trimtab.planning.packing.problem import Counts, Floats, Problem, stack

# Beyond these sizes the exact knapsacks take too long, and with so many shapes pouring is nearly as tight.
_MOST_CLASSES = 45
_MOST_OFFERS = 30
_ROUNDS = 4
_MOST_BRANCHES = 500


def lower_bound(problem: Problem, free_room: Floats) -> float:
    """`free_room` is how much of each resource is to be had for nothing."""
    needed = np.maximum(problem.demand @ problem.sizes - free_room, 0)
    admits = problem.admits()
    all_fit = admits.any(axis=0).all()
    # Tiny types can be the cheapest by the CPU, but nothing is poured into a bin that can hold no item.
    useful = admits.any(axis=1) | (not all_fit)
    bound = float(resource_prices(problem.room[useful], problem.price[useful], needed) @ needed)
    is_small = len(problem.demand) <= _MOST_CLASSES and len(problem.price) <= _MOST_OFFERS
    if is_small and not free_room.any() and problem.price.all() and all_fit:
        with contextlib.suppress(OutOfTimeError):
            return max(bound, _by_columns(problem))
    return bound


def _by_columns(problem: Problem) -> float:
    """Farley's bound: the linear program's item values, scaled down until no bin can be worth more than its price."""
    rng, values = np.random.default_rng(0), fair_values(problem)
    master = Master(problem, values, rng, Effort(np.inf, seconds=30))
    master.add(*stack(best_value_first(problem, values, rng)))
    bound, offers = 0.0, np.arange(len(problem.price))
    for _ in range(_ROUNDS):
        duals = master.optimise(rounds=40).duals
        worth, counts = zip(*(_best_bin(problem, int(offer), duals) for offer in offers), strict=True)
        overshoot = max(float((np.array(worth) / problem.price).max()), 1)
        bound = max(bound, float(duals @ problem.demand) / overshoot)
        if overshoot < 1.002 or not master.add(offers, np.array(counts)):
            break
    return bound


def _best_bin(problem: Problem, offer: int, values: Floats) -> tuple[float, Counts]:
    """A proven ceiling on what one bin's items can be worth, and the best filling found."""
    highs, classes = highspy.Highs(), np.arange(len(values))
    for option, value in (
        ("output_flag", False),
        ("threads", 1),
        ("mip_max_nodes", _MOST_BRANCHES),
        ("mip_rel_gap", 1e-3),
    ):
        highs.setOptionValue(option, value)
    highs.addCols(len(values), -values, np.zeros(len(values)), problem.demand * problem.admits()[offer], 0, [], [], [])
    highs.changeColsIntegrality(len(values), classes, np.ones(len(values), np.uint8))
    for needs, room in zip(problem.sizes.T, problem.room[offer], strict=True):
        highs.addRow(-np.inf, 1, len(values), classes, needs / max(room, 1))
    highs.run()
    return -highs.getInfo().mip_dual_bound, np.rint(highs.getSolution().col_value).astype(np.int64)
