"""A cloud in which groups can be made. As in real ones, each needs a template, which a call of its own creates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from trimtab.model.catalog import InstanceType
from trimtab.model.errors import ProviderError, RefusedError
from trimtab.model.groups import NodeGroup, NodeTemplate
from trimtab.plugin.making import made_like
from trimtab.plugin.offers import from_catalog
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.cloud.unreliable import Cloud


class MakingCloud(Cloud):
    """`on_launch_like` is told of a made group, and its source, before the group launches anything new."""

    def __init__(
        self,
        clock: VirtualClock,
        traits: Mapping[str, Traits],
        on_change: Callable[[NodeGroup], None],
        on_launch_like: Callable[[NodeGroup, NodeGroup], None],
    ) -> None:
        self._on_launch_like = on_launch_like
        # By made group: what its source launched when the template was written.
        self.templates: dict[str, NodeTemplate] = {}
        super().__init__(clock, traits, on_change)

    def upgrade(self, name: str, image: str) -> None:
        self._put(replace(self[name], template=replace(self[name].template, image=image)))
        self.drift(name, "its group has a new image")

    def groups(self) -> Sequence[NodeGroup]:
        return [self._with_lag(group) for group in super().groups()]

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> Sequence[NodeGroup]:
        with self.link.request():
            return from_catalog(source, types)

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        if group.name in self._groups:
            if not self[group.name].made:
                raise RefusedError(f"the name {group.name} is taken")
            return
        with self.link.request():
            self.templates[group.name] = source.template
        with self.links[source.name].request():
            self._launch_like(group, source)

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        with self.links[group.name].request():
            current = self._current(group)
            is_new = self.templates.get(group.name, source.template) != source.template
            self._launch_like(replace(current, max_size=group.max_size), source)
            if is_new:
                self.drift(group.name, "its source has changed")

    def delete(self, group: NodeGroup) -> None:
        with self.links[group.name].request():
            if (current := self._groups.get(group.name)) and (not current.made or current.target or current.instances):
                raise ProviderError(f"{group.name} is not an empty made group")
            self._groups.pop(group.name, None)
        with self.link.request():
            self.templates.pop(group.name, None)

    def tidy(self) -> None:
        with self.link.request():
            self.templates = {name: template for name, template in self.templates.items() if name in self._groups}

    def _launch_like(self, group: NodeGroup, source: NodeGroup) -> None:
        assert group.made
        kind = InstanceType(name=group.made.instance_type, resources={})
        group = replace(group, template=made_like(source, kind, group.made.zone).template)
        self.templates[group.name] = source.template
        self._on_launch_like(group, source)
        self._put(group)

    def _with_lag(self, group: NodeGroup) -> NodeGroup:
        source = self._groups.get(group.made.source) if group.made else None
        if group.made and source and self.templates.setdefault(group.name, source.template) != source.template:
            return replace(group, made=replace(group.made, behind="its source has changed"))
        return group
