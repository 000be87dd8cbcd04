"""What making groups may not exceed: each source's maximum size, and the number of groups."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.model.groups import Group
from trimtab.model.provisioning import Provisioning
from trimtab.model.quantity import CPU

# In millionths of a dollar an hour, since the packer's amounts are whole.
_MONEY = "money"


def taken_by(group: Group, price: float) -> Counter[str]:
    """What one node takes of its source's maximum. CPUs are as advertised, so that a full source is exactly full."""
    return Counter({CPU: group.estimate.capacity.get(CPU, 0), _MONEY: round(price * 1e6)})


class Ceilings:
    """A source and its made groups together get no more CPUs, and cost no more, than the source at its maximum."""

    def __init__(self, cluster_state: ClusterState, bought: Mapping[GroupState, int]) -> None:
        self._settings, self._groups = cluster_state.settings, cluster_state.groups
        made = [state for state in {*self._groups.values(), *bought} if state.group.listed.made]
        self._made = {state.name for state in made}
        self._counts = Counter(self._settings.provisioning_for(state.group.listed.ruled_by) for state in made)
        # By source.
        self.left: dict[str, Counter[str]] = {}
        sources = {state.group.listed.ruled_by for state in made}
        if cluster_state.snapshot.offers:
            sources.update(name for name in self._groups.keys() - self._made if self._settings.provisioning_for(name))
        for name in sorted(sources & self._groups.keys()):
            self.left[name] = Counter()
            source = self._groups[name]
            self._add(source, source.group.listed.max_size - source.group.listed.target - bought.get(source, 0))
        for state in made:
            if state.group.listed.ruled_by in self.left:
                self._add(state, -state.group.listed.target - bought.get(state, 0))

    def exists(self, group: Group) -> bool:
        """Or will, for a node that this plan has bought."""
        return group.listed.made is None or group.name in self._made

    def rule_of(self, group: Group) -> Provisioning | None:
        return self._settings.provisioning_for(group.listed.ruled_by)

    def groups_left(self, rule: Provisioning | None) -> int:
        return rule.max_groups - self._counts[rule] if rule else 0

    def obstacle(self, group: Group, price: float) -> str | None:
        """Completes "the group ..."."""
        source = group.listed.ruled_by
        if source in self.left and any(n > self.left[source][what] for what, n in taken_by(group, price).items()):
            most = self._groups[source].group.listed.max_size
            return f"would take {source} and the groups made like it past the CPUs or the price of its {most} nodes"
        if not self.exists(group) and self.groups_left(self.rule_of(group)) < 1:
            return "cannot be made, since maxGroups has been reached"
        return None

    def shared_by(self, groups: Sequence[GroupState | None]) -> Iterator[tuple[int, list[int]]]:
        """For each ceiling, what is left of it, and what a node of each of these groups would take."""
        taken = [taken_by(each.group, each.price) if each and self.left else Counter[str]() for each in groups]
        for source, left in self.left.items():
            own = [bool(each and each.group.listed.ruled_by == source) for each in groups]
            for what in left if any(own) else ():
                yield max(left[what], 0), [amounts[what] * is_own for amounts, is_own in zip(taken, own, strict=True)]

    def _add(self, state: GroupState, nodes: int) -> None:
        for what, amount in taken_by(state.group, state.price).items():
            self.left[state.group.listed.ruled_by][what] += nodes * amount
