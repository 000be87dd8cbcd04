"""The spot pools of a plan, in words and for scripts."""

from typing import Any

from trimtab.model.plan import PoolStatus
from trimtab.model.wording import counted
from trimtab.report.page import Page
from trimtab.report.plan.findings import Findings

_MOST_AVOIDED = 5


def spot_text(findings: Findings, page: Page) -> None:
    pools, cap = findings.plan.spot_pools, findings.settings.max_spot_pool_share
    used, avoided = [pool for pool in pools if pool.share], [pool for pool in pools if pool.avoided]
    if not (used or avoided):
        return
    page.heading(f"Spot: {len(used):,} of {counted(len(pools), 'pool')} in use")
    if largest := max(used, key=lambda pool: pool.share, default=None):
        limit = f"; beyond {cap:.0%}, a pool grows only if no other will do" if cap < 1 else ""
        page.line(f"The largest, {largest.name}, has {largest.share:.0%} of the spot CPUs{limit}.", hang=2)
    for pool in avoided[:_MOST_AVOIDED]:
        page.line(f"{pool.name} {pool.avoided}.", hang=2)
    page.left_out(len(avoided) - _MOST_AVOIDED, "avoided pools")


def pool_in_words(pool: PoolStatus) -> str:
    words = [f"{pool.name}, with {pool.share:.0%} of the spot CPUs after the plan"]
    if pool.interruption_rate:
        words.append(f"its price counts {pool.interruption_rate:.1%} higher, for how often it is reclaimed")
    return "; ".join([*words, f"it {pool.avoided}"] if pool.avoided else words)


def pool_json(pool: PoolStatus) -> dict[str, Any]:
    return {
        "name": pool.name,
        "groups": pool.groups,
        "share": round(pool.share, 6),
        "interruptionRate": pool.interruption_rate,
        "avoided": pool.avoided,
    }
