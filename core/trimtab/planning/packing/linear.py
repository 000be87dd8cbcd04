"""The linear programs, on HiGHS."""

from typing import NamedTuple

import highspy
import numpy as np

from trimtab.planning.packing.problem import Floats, Problem


class SolverError(Exception):
    """HiGHS found no optimum."""


class Optimum(NamedTuple):
    cost: float
    amounts: Floats
    duals: Floats


class Cover:
    """Minimise the cost of amounts of columns, such that each row adds up to at least its need."""

    def __init__(self, needs: Floats) -> None:
        self._highs = highspy.Highs()
        for option, value in (("output_flag", False), ("threads", 1), ("presolve", "off"), ("simplex_strategy", 4)):
            self._highs.setOptionValue(option, value)
        self._highs.addRows(len(needs), needs, np.full(len(needs), np.inf), 0, [], [], [])

    def add(self, costs: Floats, columns: Floats) -> None:
        owners, rows = np.nonzero(columns)
        starts = np.searchsorted(owners, np.arange(len(costs)))
        bounds = np.zeros(len(costs)), np.full(len(costs), np.inf)
        self._highs.addCols(len(costs), costs, *bounds, len(rows), starts, rows, columns[owners, rows])

    def solve(self) -> Optimum:
        self._highs.run()
        status = self._highs.getModelStatus()
        if status != highspy.HighsModelStatus.kOptimal:
            raise SolverError(self._highs.modelStatusToString(status))
        solution = self._highs.getSolution()
        duals = np.maximum(solution.row_dual, 0)
        return Optimum(self._highs.getObjectiveValue(), np.array(solution.col_value), duals)


def resource_prices(room: Floats, price: Floats, needed: Floats) -> Floats:
    """What a unit of each resource costs, if items could be poured: the duals of buying enough of every resource."""
    unit = np.maximum(room.max(axis=0, initial=0), 1)
    cover = Cover(np.where(room.any(axis=0), needed / unit, 0))
    cover.add(price, room / unit)
    return np.asarray(cover.solve().duals / unit)


def fair_values(problem: Problem) -> Floats:
    """A first guess at what an item of each class costs to place: its share of the offer that suits it best."""
    # Bins that are free, or paid for, say nothing about what room is worth.
    bought = (problem.price > 0) & problem.most.any(axis=1)
    if problem.residents is not None:
        bought &= ~problem.residents.any(axis=1)
    unit = np.maximum(problem.room.max(axis=0), 1)
    if not bought.any():
        return problem.shares()
    room, price = np.maximum(problem.room[bought], 0), problem.price[bought]
    prices = resource_prices(room, price, problem.demand @ problem.sizes)
    # A resource in surplus is not quite free, or items that use nothing else would be worth nothing.
    prices += 0.02 * price.min() / unit
    poured = problem.sizes @ prices
    markup = np.where(problem.admits()[bought], (price / np.maximum(room @ prices, 1e-12))[:, None], np.inf).min(axis=0)
    return np.asarray(poured * np.where(np.isfinite(markup), markup, 1))
