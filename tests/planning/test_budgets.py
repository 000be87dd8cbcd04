import json
import random
from datetime import datetime

import pytest

from trimtab.config.fields import Field
from trimtab.config.policies import read_policy
from trimtab.model.errors import InputError
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Disruption
from trimtab.model.times import format_time
from trimtab.planning.disruption.budgets import budget_status, first_unlimited


def at(text):
    return datetime.fromisoformat(text).timestamp()


MONDAY = at("2024-01-08T00:00Z")
NOON = MONDAY + 12 * 3600


def policy(*budgets):
    return read_policy(Field({"budgets": list(budgets)}, "test"))


def status(*budgets, now=NOON, reason=Reason.UNDERUTILIZED, total=50, disrupting=0, started=()):
    return budget_status(policy(*budgets), reason, total=total, disrupting=disrupting, started=started, now=now)


def window(schedule, duration="1h", nodes=1, **fields):
    return {"nodes": nodes, "schedule": schedule, "duration": duration, **fields}


def changes(budget, start, count):
    """The next times at which a lone budget opens or closes."""
    times = [at(start)]
    for _ in range(count):
        times.append(status(budget, now=times[-1]).next_change)
    return [format_time(time)[5:16] for time in times[1:]]


def test_the_reference_cases(shared):
    cases = json.loads((shared / "cases" / "budgets.json").read_text())

    def outcome(case):
        facts = {"total": case["nodeCount"], "disrupting": case["disrupting"], "reason": Reason(case["reason"])}
        try:
            return status(*case["budgets"], now=at(case["now"]), **facts).allowed
        except InputError:
            return "refused"

    assert cases
    assert {c["id"]: outcome(c) for c in cases} == {c["id"]: c["allowed"] if c["valid"] else "refused" for c in cases}


ARITHMETIC = {
    "percentages round up": ([{"nodes": "5%"}], {"total": 10}, 1),
    "nodes that are going count": ([{"nodes": 5}], {"disrupting": 2}, 3),
    "never below zero": ([{"nodes": 1}], {"disrupting": 4}, 0),
    "a reason's own budget cannot loosen": ([{"nodes": 2}, {"nodes": 9, "reasons": ["Underutilized"]}], {}, 2),
    "a reason that is never named keeps the default": ([{"nodes": 0, "reasons": ["Drifted"]}], {}, 5),
    "no reasons match none": ([{"nodes": 0, "reasons": []}], {}, 5),
    "an empty list lifts nothing": ([], {}, 5),
    "a reason that is named may go past the default": ([{"nodes": 9, "reasons": ["Underutilized"]}], {}, 9),
    "unready nodes are not budgeted": ([{"nodes": 0}], {"reason": Reason.UNREADY}, None),
    "nodes default to 10%": ([{}], {}, 5),
    "outside the only window": ([window("0 2 * * *", "4h", "20%")], {}, None),
    "otherwise closes it": ([window("0 2 * * *", "4h", "20%", otherwise="0")], {}, 0),
    "a window opens on the second": ([window("0 12 * * *")], {}, 1),
    "and closes on it": ([window("0 11 * * *")], {}, None),
}


@pytest.mark.parametrize(("budgets", "facts", "allowed"), ARITHMETIC.values(), ids=ARITHMETIC)
def test_what_is_allowed(budgets, facts, allowed):
    assert status(*budgets, **facts).allowed == allowed


def test_a_rate_counts_recent_starts_of_the_reasons_that_it_covers():
    ago = {601: Reason.EMPTY, 600: Reason.EMPTY, 500: Reason.EMPTY, 400: Reason.UNREADY, 9: Reason.DRIFTED}
    started = [Disruption(NOON - seconds, "workers", reason) for seconds, reason in ago.items()]
    rate = status({"nodes": 3, "per": "10m"}, started=started, disrupting=20)
    assert (rate.allowed, rate.limit, rate.source, rate.next_change) == (1, 3, "budget 1: 3 per 10m", NOON + 100)
    assert status({"nodes": 3, "per": "10m", "reasons": ["Underutilized"]}, started=started).allowed == 3


def test_it_names_the_budget_in_force_and_the_next_change():
    budgets = {"nodes": "20%"}, window("0 9 * * mon-fri", "8h", 0, timeZone="Europe/Berlin")
    frozen = status(*budgets)
    assert frozen.source == 'budget 2: 0 at once, for 8h from "0 9 * * mon-fri" (Europe/Berlin)'
    assert frozen.next_change == at("2024-01-08T16:00Z")
    friday_night = status(*budgets, now=at("2024-01-12T20:00Z"))
    assert (friday_night.limit, friday_night.source) == (10, "budget 1: 20% at once")
    assert friday_night.next_change == at("2024-01-15T08:00Z")


NEXT_CHANGES = {
    "a looser window changes nothing": ([{"nodes": 1}, window("*/5 * * * *", "1m", 9)], None),
    "overlapping windows are one": ([window("0 10-14 * * *", "2h")], "2024-01-08T16:00Z"),
    "a window that never closes": ([window("* * * * *")], None),
    "windows that take turns for ever": ([window("0 0 * * *", "12h"), window("0 12 * * *", "12h")], None),
    "a freeze hides a busy schedule": ([window("@weekly", "72h", 0), window("*/2 * * * *", "1m")], "2024-01-10T00:00Z"),
    "far ahead": ([window("0 0 29 2 *")], "2024-02-29T00:00Z"),
    "a long window": ([window("@yearly", "720h")], "2024-01-31T00:00Z"),
}


@pytest.mark.parametrize(("budgets", "expected"), NEXT_CHANGES.values(), ids=NEXT_CHANGES)
def test_next_change(budgets, expected):
    assert status(*budgets).next_change == (expected and at(expected))


# Berlin goes from 02:00 to 03:00 on 31 March 2024 (01:00 UTC), and from 03:00 to 02:00 on 27 October (01:00 UTC).
CLOCK_CHANGES = {
    "spring": ("0 9 * * *", "8h", "03-30T00", ["03-30T08:00", "03-30T16:00", "03-31T07:00", "03-31T15:00"]),
    "autumn": ("0 9 * * *", "8h", "10-26T00", ["10-26T07:00", "10-26T15:00", "10-27T08:00", "10-27T16:00"]),
    "a duration is elapsed time": ("0 0 * * *", "6h", "03-30T12", ["03-30T23:00", "03-31T05:00", "03-31T22:00"]),
    "a skipped time opens at the jump": ("30 2 * * *", "1h", "03-30T12", ["03-31T01:00", "03-31T02:00", "04-01T00:30"]),
    "a repeated time opens once": ("30 2 * * *", "20m", "10-26T12", ["10-27T00:30", "10-27T00:50", "10-28T01:30"]),
    "hourly keeps its beat": ("30 * * * *", "5m", "10-27T00", ["10-27T00:30", "10-27T00:35", "10-27T01:30"]),
}


@pytest.mark.parametrize(("schedule", "duration", "start", "expected"), CLOCK_CHANGES.values(), ids=CLOCK_CHANGES)
def test_windows_across_daylight_saving(schedule, duration, start, expected):
    assert changes(window(schedule, duration, timeZone="Europe/Berlin"), f"2024-{start}:00Z", len(expected)) == expected


DIALECT = {
    "a step from a number runs to the end": ("0 0 * * 1/2", ["01-10", "01-12", "01-15"]),
    "a stepped day is a restriction, so either matches": ("0 0 */10 * sat", ["01-11", "01-13", "01-20"]),
    "a question mark is a star": ("0 0 ? * SUN", ["01-14", "01-21", "01-28"]),
    "names in lists and ranges": ("0 0 9 Jan-feb,DEC *", ["01-09", "02-09", "12-09"]),
    "a weekday rescues an impossible date": ("0 0 30 2 thu", ["02-01", "02-08", "02-15"]),
}


@pytest.mark.parametrize(("schedule", "days"), DIALECT.values(), ids=DIALECT)
def test_the_cron_dialect(schedule, days):
    assert changes(window(schedule), "2024-01-08T12:00Z", 6)[::2] == [f"{day}T00:00" for day in days]


@pytest.mark.parametrize("seed", range(40))
def test_next_change_agrees_with_watching_the_clock(seed):
    dice = random.Random(seed)

    def some_budget():
        schedule = f"{dice.choice(['0', '30', '*/30'])} {dice.choice(['*', '2', '1-4', '*/5'])} * * *"
        extras = dice.choice([{}, {"otherwise": dice.randrange(4)}]) | dice.choice([{}, {"per": "3h"}])
        zone = dice.choice(["UTC", "Europe/Berlin", "Asia/Kolkata"])
        return window(schedule, dice.choice(["30m", "2h", "23h"]), dice.randrange(4), timeZone=zone, **extras)

    rules = policy(*(some_budget() for _ in range(dice.randint(1, 3))))
    start = at(dice.choice(["2024-03-30T12:00Z", "2024-10-26T12:00Z"]))
    started = [Disruption(start - 1800 * dice.randrange(6), "workers", Reason.EMPTY)]
    seen = [
        budget_status(rules, Reason.EMPTY, total=9, disrupting=0, started=started, now=start + 1800 * step)
        for step in range(96)
    ]
    for step, now in enumerate(seen[:48]):
        later = (start + 1800 * n for n in range(step, 96) if seen[n].allowed != now.allowed)
        if change := next(later, None):
            assert now.next_change == change if now.allowed else now.next_change <= change
        elif now.allowed != 0:
            assert now.next_change is None or now.next_change > start + 1800 * 95


GAPS = {
    "a lone window": ([window("0 10 * * *", "4h")], "2024-01-08T14:00Z"),
    "with otherwise": ([window("0 2 * * *", otherwise=0)], None),
    "with a standing budget": ([window("0 2 * * *"), {"nodes": "50%"}], None),
    "day and night": ([window("0 6 * * *", "12h"), window("0 18 * * *", "12h")], None),
    "weekdays only": ([window("0 0 * * mon-fri", "24h")], "2024-01-13T00:00Z"),
    "the end of the month": ([window("0 0 1-28 * *", "24h")], "2024-01-29T00:00Z"),
    "no budgets leave the default": ([], None),
}


@pytest.mark.parametrize(("budgets", "expected"), GAPS.values(), ids=GAPS)
def test_first_unlimited(budgets, expected):
    assert first_unlimited(policy(*budgets), Reason.EMPTY, NOON) == (expected and at(expected))
