"""Places pods one at a time, asking the scheduler's model about each. Slower than packing, but it knows every rule.

`place_one` is the one greedy step: its callers differ in which rows they allow, and how they rank them. `into_slots`
chooses nothing, and only follows a packing or an earlier plan.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Owner, Pod, PodShape
from trimtab.model.quantity import CPU, GIB, MEMORY, PODS, Resources, total
from trimtab.planning.packing.problem import Floats
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.census import selects
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.table import Integers, Mask

# Pod key to row.
Placed = dict[str, int]

_CHEAPER_OFFERINGS_TRIED = 4


def in_order(pods: Iterable[Pod]) -> list[Pod]:
    """Highest priority first, as the scheduler takes them; then largest first, which packs best."""

    def size(requests: Resources) -> float:
        return requests.get(CPU, 0) / 1000 + requests.get(MEMORY, 0) / (4 * GIB)

    return sorted(pods, key=lambda pod: (-pod.shape.priority, -size(pod.shape.requests), pod.key))


def place_one(
    cluster: PlannedCluster, pod: Pod, among: Mask, rank: Integers | Floats, first: Mask | None = None
) -> int | None:
    """Of the rows that would take the pod, it gets those that it minds least, and of these the lowest in rank.

    No row outside `first` is taken for a mere preference's sake.
    """
    fits = cluster.layout.would_fit(pod) & among
    for allowed in (fits,) if first is None else (fits & first, fits):
        if allowed.any() and len(rows := cluster.preferences.best(pod, np.flatnonzero(allowed))):
            return _on_lowest(cluster.layout, pod, rows, rank)
    return None


def _on_lowest(layout: Layout, pod: Pod, rows: Integers, rank: Integers | Floats) -> int | None:
    if not len(rows):
        return None
    row = int(rows[rank[rows].argmin()])
    layout.place(pod, row)
    return row


def into_free_room(cluster: PlannedCluster, pods: Iterable[Pod], avoid: Iterable[int] = ()) -> Placed:
    """Preferences aside, each pod goes to the node that it leaves with the least CPU to spare."""
    layout, placed = cluster.layout, Placed()
    allowed = layout.present & ~cluster.rows_where(avoid)
    hopeless: set[tuple[Hashable, Owner | None]] = set()
    for pod in pods:
        if (alike := (layout.likeness(pod), pod.rules.owner)) not in hopeless:
            if (row := place_one(cluster, pod, allowed, layout.free(CPU))) is not None:
                placed[pod.key] = row
            elif not pod.claims:
                hopeless.add(alike)
    return placed


def fit_if_spread(cluster: PlannedCluster, placed: Placed) -> bool:
    """Whether these pods would still all fit if the smallest came first, and each took the roomiest node."""
    layout = cluster.layout
    rows = sorted(row for row in set(placed.values()) if not layout.closed[row])
    pods = in_order(pod for row in rows for pod in layout.pods_on(row) if pod.key in placed)
    with cluster.trial():
        for pod in pods:
            layout.lift(pod, placed[pod.key])
        return all(
            _on_lowest(layout, pod, np.flatnonzero(layout.would_fit(pod) & layout.present), -layout.free(CPU))
            is not None
            for pod in reversed(pods)
        )


class Slots(NamedTuple):
    """Interchangeable pods, and how many of them each row is meant to take."""

    pods: list[Pod]
    rows: Counter[int]
    # They are known to fit, so the model need not be asked.
    certain: bool = False


def into_slots(cluster: PlannedCluster, slots: Iterable[Slots]) -> Placed:
    """A pod with spread or affinity may fit only once others are in place, so this goes round until nothing does."""
    placed = Placed()
    # Pods with rules of their own go before those that merely count toward others'.
    waiting = sorted(
        (s for s in slots if s.pods), key=lambda s: not (s.pods[0].shape.spread or s.pods[0].shape.anti_affinity)
    )
    while True:
        count = len(placed)
        for each in waiting:
            _fill(cluster, each, placed)
        if len(placed) == count:
            return placed


def _fill(cluster: PlannedCluster, slots: Slots, placed: Placed) -> None:
    pods, left, certain = slots
    rows = np.fromiter(+left, np.int64)
    for pod in (pod for pod in pods if len(rows) and pod.key not in placed):
        first = 0
        if not certain:
            fits = cluster.layout.would_fit(pod)[rows]
            if not fits[first := int(fits.argmax())]:
                if pod.claims:
                    continue
                return
        placed[pod.key] = row = int(rows[first])
        cluster.layout.place(pod, row)
        left[row] -= 1
        if not left[row]:
            rows = np.delete(rows, first)


def as_planned(cluster: PlannedCluster, planned: Iterable[tuple[Pod, int]]) -> Placed:
    """Put pods where an earlier plan meant them, as far as they still fit. Replicas may trade places."""
    slots: dict[Hashable, Slots] = defaultdict(lambda: Slots([], Counter()))
    for pod, row in planned:
        alike = slots[cluster.layout.likeness(pod)]
        alike.pods.append(pod)
        alike.rows[row] += 1
    return into_slots(cluster, slots.values())


def buying_as_needed(cluster: PlannedCluster, pods: Sequence[Pod], offerings: Sequence[Offering]) -> Placed:
    """Shapes take turns, so that a pod with affinity finds room beside the pod that it follows."""
    by_shape: dict[PodShape, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_shape[pod.shape].append(pod)
    turns = zip_longest(*sorted(by_shape.values(), key=lambda alike: bool(alike[0].shape.affinity)))
    waiting = sorted((pod for turn in turns for pod in turn if pod), key=lambda pod: -pod.shape.priority)
    placed = Placed()
    # A pod that fails may succeed once others are placed.
    while progress := _one_pass(cluster, waiting, offerings):
        placed |= progress
        waiting = [pod for pod in waiting if pod.key not in placed]
    return placed


def shrink(cluster: PlannedCluster, rows: Iterable[int], pods: Sequence[Pod], placed: Placed) -> None:
    """Give up bought nodes that got no pod, and trade the others for the cheapest that their pods fit."""
    guests: dict[int, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.key in placed:
            guests[placed[pod.key]].append(pod)
    purchases = cluster.purchases()
    for row in rows:
        if not guests[row]:
            cluster.layout.set_present(row, False)
            continue
        for offering in _cheaper(cluster, purchases[row], guests[row]):
            if (new := _trade(cluster, row, offering, guests[row])) is not None:
                placed |= dict.fromkeys((pod.key for pod in guests[row]), new)
                break


def _one_pass(cluster: PlannedCluster, pods: Sequence[Pod], offerings: Sequence[Offering]) -> Placed:
    layout, placed = cluster.layout, Placed()
    wanted = dict(total(pod.shape.requests for pod in pods))
    shapes = Counter(pod.shape for pod in pods)
    failed: set[Hashable] = set()
    for pod in pods:
        if layout.likeness(pod) in failed:
            continue
        row = place_one(cluster, pod, layout.present, layout.free(CPU))
        if row is None:
            row = on_new_node(cluster, pod, offerings, wanted, shapes)
        if row is None:
            failed.add(layout.likeness(pod))
            continue
        placed[pod.key] = row
        for name, amount in pod.shape.requests.items():
            wanted[name] -= amount
    return placed


def on_new_node(
    cluster: PlannedCluster, pod: Pod, offerings: Sequence[Offering], wanted: Resources, shapes: Counter[PodShape]
) -> int | None:
    fits = cluster.layout.would_fit(pod)
    suitable = [offering for offering in offerings if fits[offering.row]]
    if suitable and (offering := _best_buy(cluster, pod, suitable, wanted, _with_followers(cluster, pod, shapes))):
        with cluster.trial() as trial:
            row = cluster.buy(offering)
            # The new node is a topology domain too, which can change the answer.
            if place_one(cluster, pod, cluster.rows_where([row]), cluster.layout.free(CPU)) is not None:
                trial.commit()
                return row
    return None


def _with_followers(cluster: PlannedCluster, pod: Pod, shapes: Counter[PodShape]) -> Resources:
    """Its own requests, and those of its share of the pods that must be on the same node as one like it."""
    leader, shared = pod.shape, _named_claims(pod.shape)
    together = [leader.requests, *(other.shape.requests for other in cluster.layout.sharing.partners(pod))]
    for shape, count in shapes.items():
        if any(term.topology_key == HOSTNAME and selects(term, leader, cluster.observed) for term in shape.affinity):
            together += [shape.requests] * (count - 1 if shape == leader else math.ceil(count / shapes[leader]))
        elif shared and not shared.isdisjoint(_named_claims(shape)):
            together += [shape.requests] * (count - (shape == leader))
    return total(together)


def _named_claims(shape: PodShape) -> set[tuple[str, str]]:
    return {(shape.namespace, each.claim) for each in shape.device_claims if each.claim}


def _best_buy(
    cluster: PlannedCluster, pod: Pod, offerings: list[Offering], wanted: Resources, together: Resources
) -> Offering | None:
    """The lowest price for the share of the remaining pods that a node could take, or one that the pod prefers."""

    def share(offering: Offering, needs: Resources) -> float:
        shares = (cluster.layout.free(name)[offering.row] / amount for name, amount in needs.items() if amount)
        return float(min(max(min(shares, default=1), 1e-6), 1))

    def rank(offering: Offering) -> tuple[int, bool, float, bool, float]:
        tier = cluster.tiers[offering.group.name]
        value = cluster.spot.weighed_price(offering) / share(offering, wanted)
        # One pod at a time cannot show that a group is worth making, only that none other will do.
        is_new = not ceilings.exists(offering.group.group)
        return tier, not offering.zone_is_certain, -share(offering, together), is_new, value

    obstacles, preferences, ceilings = cluster.obstacles(), cluster.preferences, cluster.ceilings()
    ranks = {offering: rank(offering) for offering in offerings if not obstacles[offering]}
    ranks = {each: value for each, value in ranks.items() if len(preferences.best(pod, np.array([each.row])))}
    ranks = {each: ranks[each] for each in cluster.spot.under_their_shares(ranks, cluster.tiers)}
    if not ranks:
        return None
    best = min(ranks.values())
    near = [each for each in ranks if ranks[each] <= (*best[:-1], best[-1] * (1 + preferences.allowance))]
    liked = preferences.best(pod, np.array([each.row for each in near]))
    sizes = cluster.group_sizes() if cluster.settings.protect_workloads else Counter[str]()
    return min((each for each in near if each.row in liked), key=lambda each: (ranks[each], sizes[each.group.name]))


def _cheaper(cluster: PlannedCluster, current: Offering, pods: list[Pod]) -> list[Offering]:
    needs = {**total(pod.shape.requests for pod in pods), PODS: len(pods)}
    roomy = np.all([cluster.layout.free(name) >= amount for name, amount in needs.items()], axis=0)
    dislike = sum((each for each in map(cluster.preferences.dislike, pods) if each is not None), np.zeros(len(roomy)))
    price = cluster.spot.weighed_price
    worth_a_preference = price(current) / (1 + cluster.preferences.allowance)
    ceilings = cluster.ceilings()
    found = [
        offering
        for offering in cluster.offerings
        if roomy[offering.row]
        and price(offering) < price(current)
        and (dislike[offering.row] <= dislike[current.row] or price(offering) < worth_a_preference)
        and (offering.zone, offering.zone_is_certain) == (current.zone, current.zone_is_certain)
        and cluster.tiers[offering.group.name] <= cluster.tiers[current.group.name]
        and not offering.group.barred
        and ceilings.exists(offering.group.group)
        and cluster.spot.may_trade(current, offering, pods)
    ]
    return sorted(found, key=price)[:_CHEAPER_OFFERINGS_TRIED]


def _trade(cluster: PlannedCluster, row: int, offering: Offering, pods: list[Pod]) -> int | None:
    layout = cluster.layout
    with cluster.trial() as trial:
        for pod in pods:
            layout.lift(pod, row)
        layout.set_present(row, False)
        if cluster.obstacles()[offering]:
            return None
        new = cluster.buy(offering)
        for pod in sorted(pods, key=lambda pod: bool(pod.shape.affinity)):
            if not layout.would_fit(pod)[new]:
                return None
            layout.place(pod, new)
        trial.commit()
        return new
