"""A provider for a rack of servers, which are switched on and off through a folder.

`<rack>/<model>/<server>` is a file that says `on` or `off`. The rack's power controller obeys it, and a server that
boots joins the cluster under its own name. Each model is one node group.
"""

from collections.abc import Sequence
from pathlib import Path

from trimtab.plugin import (
    Catalog,
    Flag,
    GroupOptions,
    InputError,
    Instance,
    InstanceType,
    NoCapacityError,
    NodeGroup,
    NodeTemplate,
    ProviderConfig,
    ProviderError,
    ProviderFactory,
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
            connect=lambda context: Rack(_folder(context.config)),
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
