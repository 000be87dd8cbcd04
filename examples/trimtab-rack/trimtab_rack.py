"""A provider for a rack of servers, which are switched on and off through a folder.

`<rack>/<model>/<server>` is a file that says `on` or `off`. The rack's power controller obeys it, and a server that
boots joins the cluster under its own name. Each model is one node group.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trimtab.plugin import (
    Catalog,
    Flag,
    GroupOptions,
    InputError,
    Instance,
    InstanceType,
    Made,
    NoCapacityError,
    NodeGroup,
    NodeTemplate,
    ProviderConfig,
    ProviderError,
    ProviderFactory,
    RefusedError,
    hookimpl,
    parse_resources,
)


class Rack:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def groups(self) -> Sequence[NodeGroup]:
        return [self._group(model.name) for model in sorted(self._folder.iterdir()) if model.is_dir()]

    def grow(self, group: NodeGroup, by: int) -> None:
        power = self._power(group.name)
        off = [server for server, on in power.items() if not on]
        # Counted from the target that trimtab saw, so that a repeated call switches nothing more on.
        missing = max(group.target + by - sum(power.values()), 0)
        if missing > len(off):
            raise NoCapacityError(f"only {len(off)} servers of the model {group.name} are free")
        for server in off[:missing]:
            self._switch(group.name, server, "on")

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        if instance_id in self._power(group.name):
            self._switch(group.name, instance_id, "off")

    def give_up(self, group: NodeGroup, count: int) -> None:
        """A server is on as soon as it is asked for, so no place is ever unfilled."""

    def _group(self, model: str) -> NodeGroup:
        try:
            power, unknown = self._power(model), None
        except ProviderError as error:
            # Leaving the group out would say that its nodes are no longer ours.
            power, unknown = {}, str(error)
        return NodeGroup(
            name=model,
            provider="rack",
            min_size=0,
            max_size=len(power),
            target=sum(power.values()),
            instances=tuple(Instance(id=server, node_name=server) for server, on in power.items() if on),
            template=NodeTemplate(instance_type=model),
            unknown=unknown,
        )

    def _power(self, model: str) -> dict[str, bool]:
        try:
            return {file.name: file.read_text().strip() == "on" for file in sorted((self._folder / model).iterdir())}
        except OSError as error:
            raise ProviderError(f"cannot read the rack: {error}") from error

    def _switch(self, model: str, server: str, state: str) -> None:
        try:
            (self._folder / model / server).write_text(state)
        except OSError as error:
            raise ProviderError(f"cannot switch {server} {state}: {error}") from error


class SpareRack(Rack):
    """A model for which `<rack>/<model>.spare` exists is no group until trimtab writes a source's name in that file."""

    def groups(self) -> Sequence[NodeGroup]:
        spare = self._spare()
        own = [group for group in super().groups() if group.name not in spare]
        return own + [self._made(model, source) for model, source in spare.items() if source]

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> Sequence[NodeGroup]:
        spare = self._spare()
        return [self._made(kind.name, source.name) for kind in types if spare.get(kind.name) in ("", source.name)]

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        if self._spare().get(group.name) not in ("", source.name):
            raise RefusedError(f"the servers of the model {group.name} are not spare")
        (self._folder / f"{group.name}.spare").write_text(source.name)

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        """Every server boots the same image from the network, so none can lag."""

    def delete(self, group: NodeGroup) -> None:
        if group.name not in self._spare() or any(self._power(group.name).values()):
            raise ProviderError(f"{group.name} is not an empty group of spare servers")
        (self._folder / f"{group.name}.spare").write_text("")

    def tidy(self) -> None:
        """One write makes a group, so nothing is ever half made."""

    def _spare(self) -> dict[str, str]:
        return {file.stem: file.read_text().strip() for file in sorted(self._folder.glob("*.spare"))}

    def _made(self, model: str, source: str) -> NodeGroup:
        return replace(self._group(model), made=Made(source=source, instance_type=model))


def _folder(config: ProviderConfig) -> Path:
    folder = Path(str(config.flags["rack-folder"]))
    if not folder.is_dir():
        raise InputError(f"--rack-folder: {folder} is not a folder. Give the one that holds the rack's models.")
    return folder


@hookimpl
def trimtab_providers() -> Sequence[ProviderFactory]:
    return [
        ProviderFactory(
            name="rack",
            flags=(Flag(name="rack-folder", help="Where the power switches are.", default="/var/lib/rack"),),
            connect=lambda context: SpareRack(_folder(context.config)),
        )
    ]


@hookimpl
def trimtab_instance_catalog() -> Catalog:
    models = [
        InstanceType(name="rack-1u", resources=parse_resources({"cpu": 8, "memory": "32Gi"}), hourly_price=0.05),
        InstanceType(name="rack-2u", resources=parse_resources({"cpu": 32, "memory": "128Gi"}), hourly_price=0.15),
    ]
    return Catalog(name="rack", source="made up; prices stand for power", load=lambda: {m.name: m for m in models})


@hookimpl
def trimtab_group_options(group: NodeGroup) -> GroupOptions:
    # Real servers are slow to boot, so an idle one is worth keeping for a while.
    return GroupOptions(unneeded_time=3600)
