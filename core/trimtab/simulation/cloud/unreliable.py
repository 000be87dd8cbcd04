"""A provider that takes its time, runs out of machines and loses them, as real ones do."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from trimtab.model.errors import NoCapacityError, ProviderError
from trimtab.model.groups import InstanceState, LaunchFailure, NodeGroup
from trimtab.model.notices import Notice, NoticeKind
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cloud.provider import MemoryProvider, unfilled
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.link import Link

_RETRY_SECONDS = 60
_SOLD_OUT = LaunchFailure(message="no machines of this type are left", code="Stockout", no_capacity=True)


class Cloud(MemoryProvider):
    def __init__(
        self, clock: VirtualClock, traits: Mapping[str, Traits], on_change: Callable[[NodeGroup], None]
    ) -> None:
        self._clock = clock
        self._traits = traits
        self._on_change = on_change
        # One for listing, and one for each group.
        self.link = Link(clock, ProviderError)
        self.links: Mapping[str, Link] = defaultdict(lambda: Link(clock, ProviderError))
        super().__init__()

    def __getitem__(self, name: str) -> NodeGroup:
        """The truth, whatever the links are doing."""
        return self._groups[name]

    def drift(self, name: str, reason: str) -> None:
        """Change what the group launches, so that all its present instances are out of date."""
        group = self[name]
        self._put(replace(group, instances=tuple(replace(instance, drift=reason) for instance in group.instances)))

    def reclaim(self, name: str, instance_id: str) -> None:
        """Take an instance away with no warning. The target stays, so the group launches another."""
        super()._terminate(name, instance_id)
        self._fill(name)

    def give_notice(self, name: str, instance_id: str, notice: Notice) -> None:
        group = self[name]
        instances = (replace(i, notices=(*i.notices, notice)) if i.id == instance_id else i for i in group.instances)
        self._put(replace(group, instances=tuple(instances)))

    def interrupt(self, name: str, instance_id: str, warning: float) -> None:
        """Reclaim an instance after a notice."""
        now, detail = self._clock.now(), "the cloud is reclaiming it"
        notice = Notice(kind=NoticeKind.INTERRUPTION, detail=detail, at=now, deadline=now + warning, reclaim=True)
        self.give_notice(name, instance_id, notice)
        self._clock.after(warning, self.reclaim, name, instance_id)

    def running(self, name: str) -> list[str]:
        """The ids of the instances that are neither going nor under a notice."""
        return [i.id for i in self[name].instances if i.state is InstanceState.RUNNING and not i.notices]

    def groups(self) -> Sequence[NodeGroup]:
        with self.link.request():
            return [
                group if self.links[group.name].up else replace(group, unknown="its zone does not answer")
                for group in super().groups()
            ]

    def grow(self, group: NodeGroup, by: int) -> None:
        with self.links[group.name].request():
            if self._traits[group.name].stockout is Stockout.REFUSED:
                raise NoCapacityError(_SOLD_OUT.message, code=_SOLD_OUT.code)
            super().grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        with self.links[group.name].request():
            super().remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        with self.links[group.name].request():
            super().give_up(group, count)

    def _put(self, group: NodeGroup) -> None:
        super()._put(group)
        self._on_change(self[group.name])

    def _fill(self, name: str) -> None:
        self._clock.after(self._traits[name].launch_seconds, self._try_launch, name)

    def _try_launch(self, name: str) -> None:
        group, traits = self._groups.get(name), self._traits[name]
        if group is None or unfilled(group) <= 0:
            return
        if traits.stockout is None:
            self._launch(name, traits.zones or group.template.zones)
            return
        if traits.stockout is not Stockout.SILENT:
            self._put(replace(group, failure=_SOLD_OUT))
        self._clock.after(_RETRY_SECONDS, self._try_launch, name)

    def _terminate(self, name: str, instance_id: str) -> None:
        self._clock.after(self._traits[name].termination_seconds, super()._terminate, name, instance_id)
