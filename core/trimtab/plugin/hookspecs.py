"""The hooks. Implementations name only the arguments that they need. None may use the network."""

from collections.abc import Iterable, Mapping, Sequence

import pluggy

from trimtab.model.catalog import Catalog
from trimtab.model.expanders import Expander
from trimtab.model.groups import GroupOptions, NodeGroup
from trimtab.model.notices import NodeSignal
from trimtab.plugin.provider import Json, ProviderFactory

hookspec = pluggy.HookspecMarker("trimtab")
hookimpl = pluggy.HookimplMarker("trimtab")


@hookspec
def trimtab_providers() -> Sequence[ProviderFactory] | None:
    """Return the providers that `--cloud-provider` may name. Two of one name stop start-up."""


@hookspec
def trimtab_instance_catalog() -> Catalog | None:
    """Return a catalog of instance types, for any provider's groups to use."""


@hookspec
def trimtab_balancing_ignored_labels(provider: str) -> Iterable[str] | None:
    """Return the labels that do not make this provider's groups dissimilar. Asked only of its own plugin."""


@hookspec
def trimtab_group_options(group: NodeGroup) -> GroupOptions | None:
    """Return one group's own options, from its `metadata`. Asked only of the plugin that supplies its provider."""


@hookspec
def trimtab_annotation_keys(provider: str) -> Mapping[str, str] | None:
    """Return the keys that this provider reads and writes, by purpose. Asked only of its own plugin."""


@hookspec
def trimtab_groups_from_objects(objects: Mapping[str, Sequence[Json]]) -> Sequence[NodeGroup] | None:
    """Return the groups recognised in a dump, whose objects are given by kind, pods excepted.

    Where two groups claim a node, one that has `metadata` of its own beats one that was inferred from node labels.
    """


@hookspec
def trimtab_expanders() -> Sequence[Expander] | None:
    """Return strategies that `--expander` may name. Two of one name stop start-up."""


@hookspec
def trimtab_node_signals() -> Sequence[NodeSignal] | None:
    """Return the taints, labels and conditions that stand for notices. They apply to any provider's nodes."""
