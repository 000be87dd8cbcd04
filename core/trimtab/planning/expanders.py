"""The built-in strategies for choosing among groups."""

import random
import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from trimtab.model.expanders import Expander, ExpansionContext, ExpansionOption
from trimtab.model.quantity import CPU, MEMORY

Options = Sequence[ExpansionOption]

PRIORITY_CONFIG_MAP = "cluster-autoscaler-priority-expander"


def _lowest(score: Callable[[ExpansionOption], float]) -> Callable[[Options, ExpansionContext], Options]:
    def choose(options: Options, _context: ExpansionContext) -> Options:
        best = min(map(score, options), default=0)
        return [option for option in options if score(option) <= best + 1e-9]

    return choose


def _waste(option: ExpansionOption) -> float:
    return sum(1 - option.requested.get(r, 0) / max(option.capacity.get(r, 0), 1) for r in (CPU, MEMORY))


def _by_priority(options: Options, context: ExpansionContext) -> Options:
    return _lowest(lambda option: tier_of(option.source or option.group, context.priorities))(options, context)


def tier_of(group: str, priorities: str | None) -> int:
    """How many priorities rank above the group's. With priorities that do not parse, all groups rank alike."""
    if not priorities:
        return 0
    try:
        tiers = parse_priorities(priorities)
    except ValueError:
        return 0
    return next((i for i, tier in enumerate(tiers) if any(pattern.search(group) for pattern in tier)), len(tiers))


@lru_cache(maxsize=4)
def parse_priorities(text: str) -> list[list[re.Pattern[str]]]:
    """The patterns of each priority, highest first. Raises ValueError."""
    import yaml  # Loading plugins imports this module, and most commands never get here.

    try:
        table = {int(priority): patterns for priority, patterns in yaml.load(text, yaml.BaseLoader).items()}
        if not all(isinstance(patterns, list) for patterns in table.values()):
            raise ValueError("each priority needs a list")
        # Cluster Autoscaler drops priorities below -1.
        return [[re.compile(p) for p in table[priority]] for priority in sorted(table, reverse=True) if priority >= -1]
    except (yaml.YAMLError, re.error, AttributeError, TypeError, RecursionError) as error:
        raise ValueError("it must map integers to lists of regular expressions") from error


# Planning does not call this one's `choose`: it hands all the groups still in the running to the joint packer.
CHEAPEST = Expander(name="cheapest", choose=_lowest(lambda option: option.hourly_cost / option.pods))
LEAST_WASTE = Expander(name="least-waste", choose=_lowest(_waste))

BUILT_IN = (
    CHEAPEST,
    LEAST_WASTE,
    Expander(name="most-pods", choose=_lowest(lambda option: -option.pods)),
    Expander(name="least-nodes", choose=_lowest(lambda option: option.nodes)),
    Expander(name="priority", choose=_by_priority),
    Expander(name="random", choose=lambda options, context: [random.Random(context.seed).choice(options)]),
)
