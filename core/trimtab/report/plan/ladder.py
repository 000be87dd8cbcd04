"""The cost at rest and the opportunities, in the words that text and HTML share, and as JSON."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.model.plan import Plan
from trimtab.model.wording import counted, hourly, monthly, sentence, some_of
from trimtab.planning.forecast.ladder import Figure, Forecast, Opportunity
from trimtab.planning.forecast.opportunities import Kind
from trimtab.report.page import Cell, Page

_TITLES = {
    Kind.CONSOLIDATION: "With consolidation",
    Kind.INSTANCE_TYPES: "With other types",
    Kind.ARCHITECTURE: "With Arm",
    Kind.SPOT: "With spot",
}
_MOST_TYPES = 4


@dataclass(frozen=True, kw_only=True)
class Rung:
    title: str
    nodes: int
    hourly_cost: float
    # Against the cost now.
    change: str = ""
    is_saving: bool = False
    # Sentences.
    how: str = ""
    details: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ladder:
    plan: Plan
    forecast: Forecast

    @property
    def headline(self) -> str:
        rest, rungs = self.forecast.at_rest, self.forecast.opportunities
        words = f"{monthly(self.plan.cost_before)} a month now, {self._amount(rest)} at rest"
        if not rungs:
            return words
        best = min(rungs, key=lambda each: each.figure.hourly_cost)
        return f"{words}, and down to {self._amount(best.figure)} with changes"

    @property
    def rungs(self) -> list[Rung]:
        plan, rest = self.plan, self.forecast.at_rest
        now = Rung(title="Now", nodes=len(plan.node_prices), hourly_cost=plan.cost_before)
        return [now, self._rung("At rest", rest), *map(self._opportunity, self.forecast.opportunities)]

    @property
    def notes(self) -> Iterator[str]:
        forecast, kinds = self.forecast, {each.kind for each in self.forecast.opportunities}
        yield "At rest is where `trimtab run` would end up with these flags, if the pods stayed as they are."
        if kinds >= {Kind.ARCHITECTURE, Kind.SPOT}:
            yield "Each change includes those above it, but spot does not include Arm."
        elif len(kinds) > 1:
            yield "Each change includes those above it."
        if forecast.untried:
            yield sentence(forecast.untried)
        elif not kinds:
            yield "No saving was found in consolidation, other instance types, Arm or spot."
        if forecast.unblocked:
            yield (
                f"Obstacles keep {counted(forecast.blocked, 'node')}, as a plan with --consolidate shows. With none, "
                f"consolidation would reach {self._amount(forecast.unblocked)} a month."
            )
        if forecast.sampled_nodes:
            yield f"These figures are estimates, scaled up from a sample of {counted(forecast.sampled_nodes, 'node')}."

    def _amount(self, figure: Figure) -> str:
        about = "about " if self.forecast.sampled_nodes else ""
        return f"{about}{monthly(figure.hourly_cost)}{' or less' if figure.cut_short else ''}"

    def _rung(self, title: str, figure: Figure, how: str = "", details: tuple[str, ...] = ()) -> Rung:
        before, cost = self.plan.cost_before, figure.hourly_cost
        share = f" ({cost / before - 1:+.0%})" if before else ""
        change = f"{monthly(cost - before, signed=True)} a month{share}" if round(cost - before, 6) else "no change"
        return Rung(
            title=title,
            nodes=figure.nodes,
            hourly_cost=cost,
            change=change + ("; cut short, so it may fall further" if figure.cut_short else ""),
            is_saving=cost < before - 1e-6,
            how=how,
            details=details,
        )

    def _opportunity(self, each: Opportunity) -> Rung:
        figure, details = each.figure, []
        if each.picks:
            details.append(f"It would pick {_in_words(each.picks)}.")
        elif figure.types:
            details.append(f"It would run {_in_words(figure.types)}.")
        details.append(f"It assumes that {each.assumes}.")
        if placed := self.forecast.at_rest.unschedulable - figure.unschedulable:
            details.append(f"It also pays for {counted(placed, 'pod')} with no place today.")
        return self._rung(_TITLES[each.kind], figure, sentence(each.how), tuple(details))


def _in_words(types: Mapping[str, int]) -> str:
    counts = [f"{count:,} {name}" for name, count in types.items()]
    if len(counts) > _MOST_TYPES + 1:
        counts[_MOST_TYPES:] = [
            f"{sum(list(types.values())[_MOST_TYPES:]):,} of {len(counts) - _MOST_TYPES} other types"
        ]
    return some_of(counts, len(counts))


def ladder_text(ladder: Ladder, page: Page) -> None:
    page.heading(f"Cost: {ladder.headline}.")
    page.blank()
    rungs = ladder.rungs
    header: list[Cell] = [(title, "dim") for title in ("", "nodes", "an hour", "a month", "")]
    page.table([header, *map(_row, rungs)], right=(1, 2, 3))
    page.blank()
    for note in ladder.notes:
        page.line((note, "dim"))
    for rung in (rung for rung in rungs if rung.how):
        page.heading(f"{rung.title}: {monthly(rung.hourly_cost)} a month")
        page.line((rung.how, "cyan"))
        for detail in rung.details:
            page.line(detail)


def _row(rung: Rung) -> list[Cell]:
    cost, tone = rung.hourly_cost, "bold green" if rung.is_saving else ""
    return [rung.title, f"{rung.nodes:,}", hourly(cost), (monthly(cost), "bold"), (rung.change, tone)]


def ladder_json(forecast: Forecast) -> dict[str, Any]:
    def figure(each: Figure) -> dict[str, Any]:
        return {
            "hourlyCost": round(each.hourly_cost, 9) + 0.0,
            "nodes": each.nodes,
            "instanceTypes": each.types,
            "sampledNodes": forecast.sampled_nodes,
            "cutShort": each.cut_short,
        }

    return {
        "atRest": figure(forecast.at_rest),
        "withoutObstacles": forecast.unblocked and figure(forecast.unblocked),
        "opportunities": [
            {
                "kind": str(each.kind),
                **figure(each.figure),
                "picks": each.picks,
                "how": each.how,
                "assumes": each.assumes,
            }
            for each in sorted(forecast.opportunities, key=lambda each: each.figure.hourly_cost)
        ],
    }
