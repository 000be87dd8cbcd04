"""The joint packer: a greedy packing, then as much of it solved again by column generation as the effort allows."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trimtab.planning.packing.columns import dive
from trimtab.planning.packing.effort import Effort, OutOfTimeError
from trimtab.planning.packing.greedy import best_value_first
from trimtab.planning.packing.linear import SolverError, fair_values
from trimtab.planning.packing.polish import polish
from trimtab.planning.packing.problem import Bin, Floats, Problem, stack

_WORK = 2.4e8
_ESTIMATE_WORK = 1e7
_SECONDS = 30
# Column generation slows with the square of the classes, so it is given no more than this at a time.
_MOST_CLASSES = 150
# Retries repack a few bins and all bins in turn, until so many have failed or this share of the work is spent.
_RETRIES = 6
_RETRY_BINS = 10
_RETRY_SHARE = 0.4


def pack(problem: Problem) -> list[Bin]:
    """Bins for as much of the demand as can be placed, at the least cost found."""
    return _solved(problem, _WORK, _RETRIES)


def estimate(problem: Problem) -> list[Bin]:
    """A packing to compare others with, for a fraction of the work. Only a large problem gets a worse one."""
    return _solved(problem, _ESTIMATE_WORK, 1)


def _solved(problem: Problem, work: float, retries: int) -> list[Bin]:
    offers = np.arange(len(problem.price))
    classes = np.flatnonzero(problem.covers(offers, problem.admits().astype(np.int64)).any(axis=0))
    if not len(classes):
        return []
    return [problem.widened(each, classes) for each in _search(problem.narrowed(classes), work, retries)]


def _search(problem: Problem, work: float, retries: int) -> list[Bin]:
    rng, effort = np.random.default_rng(0), Effort(work, _SECONDS)
    try:
        values = fair_values(problem)
    except SolverError:
        values = problem.shares()
    best = _as_it_stands(problem)
    best = polish(problem, best + best_value_first(problem.after(best), values, rng))
    if problem.quick:
        return min(best, *_afresh(problem, values, rng), key=problem.rank) if problem.residents is not None else best
    most_bins, failures = len(best), 0
    # If the solver fails or overruns, the best packing so far stands.
    with contextlib.suppress(SolverError, OutOfTimeError):
        while best and failures < min(retries, len(best)):
            redone, kept = _split(problem, best, values, most_bins, rng)
            kept += dive(problem.after(kept), values, redone, rng, effort)
            found = polish(problem, kept + best_value_first(problem.after(kept), values, rng))
            failures += problem.rank(found) >= problem.rank(best)
            best = min(best, found, key=problem.rank)
            most_bins = _RETRY_BINS if most_bins > _RETRY_BINS else len(best)
            if effort.left < work * (1 - _RETRY_SHARE):
                break
    return best


def _afresh(problem: Problem, values: Floats, rng: np.random.Generator) -> Iterator[list[Bin]]:
    """With and without the occupied bins. Greed may take a few items from each, and then have to keep them all."""
    occupied = np.zeros(len(problem.price))
    occupied[[each.offer for each in _as_it_stands(problem)]] = 1
    emptied = replace(problem, usage=np.vstack([problem.usage, occupied]), limits=np.append(problem.limits, 0))
    for each in (problem, emptied):
        yield polish(problem, best_value_first(each, values, rng))


def _as_it_stands(problem: Problem) -> list[Bin]:
    occupied = () if problem.residents is None else np.flatnonzero(problem.residents.any(axis=1))
    return [Bin(int(offer), np.zeros_like(problem.demand)) for offer in occupied]


def _split(
    problem: Problem, bins: list[Bin], values: Floats, most: int, rng: np.random.Generator
) -> tuple[list[Bin], list[Bin]]:
    """Bins to solve again, wasteful ones more likely, and the rest."""
    offers, counts = stack(bins)
    covered = problem.covers(offers, counts)
    waste = problem.price[offers] - covered @ values
    waste -= waste.min()
    order = np.argsort(-(waste + 0.3 * waste.mean()) * rng.random(len(bins)) ** 2, kind="stable")
    classes_so_far = np.logical_or.accumulate(covered[order] > 0).sum(axis=1)
    cut = max(min(int((classes_so_far <= _MOST_CLASSES).sum()), most), 1)
    return [bins[i] for i in order[:cut]], [bins[i] for i in order[cut:]]
