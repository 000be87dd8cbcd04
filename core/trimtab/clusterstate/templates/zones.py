"""The zones behind failure domains. A provider's name for a place need not be what its nodes are labelled with."""

from collections import defaultdict
from collections.abc import Mapping

from trimtab.clusterstate.membership import Member
from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.model.groups import Group
from trimtab.model.snapshot import Snapshot


class Zones:
    def __init__(self, snapshot: Snapshot, members: Mapping[str, Member]) -> None:
        nodes = snapshot.cluster.nodes
        self._real = {node.labels.get(ZONE) for node in nodes.values()}
        self._by_group: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name, member in members.items():
            if domain := domain_of(nodes[name], member):
                self._by_group[member.group.name][domain].add(nodes[name].labels[ZONE])
        for name, learned in snapshot.history.learned_nodes.items():
            for domain, zones in learned.zones.items():
                self._by_group[name].setdefault(domain, set(zones))
        self._by_domain: dict[str, set[str]] = defaultdict(set)
        for shown in self._by_group.values():
            for domain, found in shown.items():
                self._by_domain[domain] |= found

    def shown_by(self, group: Group) -> dict[str, tuple[str, ...]]:
        """What the group's own nodes have shown, for the domains that are not zones themselves."""
        shown = self._by_group[group.name]
        return {domain: tuple(sorted(zones)) for domain, zones in sorted(shown.items()) if zones != {domain}}

    def of(self, group: Group) -> dict[str, tuple[str, ...]]:
        """The zones of each of its domains: as its own nodes show, else as those of other groups do."""
        return {domain: self._behind(domain, group) for domain in group.listed.template.zones}

    def _behind(self, domain: str, group: Group) -> tuple[str, ...]:
        if domain in self._real:
            return (domain,)
        if found := self._by_group[group.name].get(domain) or self._by_domain.get(domain):
            return tuple(sorted(found))
        if not domain.isdecimal():
            return (domain,)
        # A bare number is no zone's name, but where 1 is north-1, 2 is north-2.
        numbered = ((other, zone) for other, zones in self._by_domain.items() if other.isdecimal() for zone in zones)
        stems = {zone.removesuffix(other) for other, zone in numbered if zone.endswith(other)}
        return (stems.pop() + domain,) if len(stems) == 1 else ()


def domain_of(node: Node, member: Member) -> str | None:
    """Which of its group's failure domains a node was launched in, if that can be told."""
    domains, zone = member.group.listed.template.zones, node.labels.get(ZONE)
    if not zone or member.instance.drift:
        return None
    if zone in domains:
        return zone
    if member.instance.zone:
        return member.instance.zone
    if len(domains) == 1:
        return domains[0]
    named = [domain for domain in domains if f"-{domain}-" in f"-{zone}-"]
    return named[0] if len(named) == 1 else None
