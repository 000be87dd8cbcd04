"""The result of `trimtab recommend`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.rightsizing.recommend.review import Review
from trimtab.rightsizing.recommend.savings import Savings


@dataclass(frozen=True)
class AdviceFindings:
    reviews: Sequence[Review]
    # None without node groups to plan for.
    savings: Savings | None = None
    patches: Sequence[dict[str, Any]] = ()
    assumptions: Sequence[str] = ()
