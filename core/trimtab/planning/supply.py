"""What can be bought. To add a kind of supply, write a function like `existing_groups` and list it here."""

from collections.abc import Iterable
from dataclasses import dataclass

from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.planning.made_groups.shortlist import groups_to_make


@dataclass(frozen=True, eq=False)
class Offering:
    """One kind of node that can be bought. Its row is absent, and is there to try pods against."""

    group: GroupState
    row: int
    zone: str
    # False where the cloud, not trimtab, picks the zone.
    zone_is_certain: bool


def existing_groups(cluster_state: ClusterState) -> Iterable[GroupState]:
    return cluster_state.groups.values()


# Each yields groups, which need not exist yet. One that has a template is an `Offering` in each of its zones.
SUPPLY = (existing_groups, groups_to_make)
