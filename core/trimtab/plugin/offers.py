"""The groups that could be made like a source: which types are allowed, and which of those are worth weighing."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from trimtab.clusterstate.made_groups import dearness, most_nodes, size_class
from trimtab.model.catalog import InstanceType
from trimtab.model.cluster.nodes import ARCHITECTURE
from trimtab.model.errors import ProviderError, RefusedError, TrimtabError
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.provisioning import Provisioning
from trimtab.model.quantity import CPU, is_gpu
from trimtab.model.settings import Settings, matches_any
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import some_of
from trimtab.plugin.describe import describe
from trimtab.plugin.making import GroupMaker, made_like
from trimtab.plugin.manager import Plugins
from trimtab.plugin.provider import Provider

# As `GroupMaker.offers`.
Ask = Callable[[NodeGroup, Sequence[InstanceType]], Sequence[NodeGroup]]

_UNCHECKED = "groups to be made come from the catalog alone: assumed that each type boots, and is sold in each zone"
# The best value, and one to fall back on.
_KEPT_OF_A_SIZE = 2


def offers_for(
    source: Group, ask: Ask, plugins: Plugins, settings: Settings, architecture: str | None = None
) -> tuple[Group, ...]:
    """Raises RefusedError, or whatever `ask` does."""
    rule = settings.provisioning_for(source.name)
    if rule is None:
        return ()
    allowed = _allowed_types(source, rule, plugins, architecture)
    offered = ask(source.listed, list(allowed.values()))
    if not all(isinstance(each, NodeGroup) and each.made and each.made.instance_type in allowed for each in offered):
        raise ProviderError("the provider offered something other than made groups of the types that it was given")
    return tuple(
        describe(dataclasses.replace(each, max_size=most), plugins, settings)
        for each, kind in _best_of_each_size(offered, allowed, rule)
        if (most := most_nodes(source, kind.resources[CPU]))
    )


def from_catalog(source: NodeGroup, types: Sequence[InstanceType]) -> list[NodeGroup]:
    """Stands in for a provider where there is none to ask."""
    return [made_like(source, kind, zone) for kind in types for zone in source.template.zones or ("",)]


def with_offers(snapshot: Snapshot, plugins: Plugins, settings: Settings, ask: Ask = from_catalog) -> Snapshot:
    """For one decision. A source that cannot be copied becomes an assumption."""
    offers: list[Group] = []
    refused: dict[str, list[str]] = defaultdict(list)
    for source in sources_among(snapshot.groups, settings):
        try:
            offers += offers_for(source, ask, plugins, settings)
        except TrimtabError as error:
            refused[str(error)].append(source.name)
    notes = refusals_in_words(refused)
    if offers and ask is from_catalog:
        notes.append(_UNCHECKED)
    return replace(snapshot, offers=tuple(offers), assumptions=(*snapshot.assumptions, *notes))


def refusals_in_words(refused: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"no groups are made like {some_of(sources)}: {why}" for why, sources in refused.items()]


def asking(provider: Provider) -> Ask:
    def refuse(source: NodeGroup, types: Sequence[InstanceType]) -> Sequence[NodeGroup]:
        raise RefusedError(f"the provider {source.provider} cannot make groups")

    return provider.offers if isinstance(provider, GroupMaker) else refuse


def catalog_offers(
    groups: Iterable[Group],
    plugins: Plugins,
    settings: Settings,
    architecture: str | None = None,
    spot: bool | None = None,
) -> tuple[Group, ...]:
    """With another architecture or market than the sources', these only show what a change would save."""
    offers: list[Group] = []
    for source in sources_among(groups, settings):
        try:
            offers += offers_for(source, partial(_varied, spot=spot), plugins, settings, architecture)
        except TrimtabError:
            continue
    return tuple(offers)


def sources_among(groups: Iterable[Group], settings: Settings) -> list[Group]:
    return [g for g in groups if not (g.listed.made or g.listed.unknown) and settings.provisioning_for(g.name)]


def _varied(source: NodeGroup, types: Sequence[InstanceType], spot: bool | None) -> list[NodeGroup]:
    labels = {key: value for key, value in source.template.labels.items() if key != ARCHITECTURE}
    market = source.template.spot if spot is None else spot
    template = dataclasses.replace(source.template, labels=labels, spot=market)
    suffix = "" if market == source.template.spot else "-spot" if market else "-on-demand"
    offered = from_catalog(dataclasses.replace(source, template=template), types)
    return [dataclasses.replace(each, name=each.name + suffix) for each in offered]


def _allowed_types(
    source: Group, rule: Provisioning, plugins: Plugins, architecture: str | None
) -> dict[str, InstanceType]:
    """By name. One with no price could never be shown to save anything."""
    found = plugins.instance_type(source.instance_type) if source.instance_type else None
    if found is None:
        raise RefusedError(f"no catalog has its instance type ({source.instance_type or 'unknown'})")
    if source.listed.template.partly_spot:
        raise RefusedError("it mixes spot and on-demand nodes, so there is no one market to keep")
    own, catalog = found
    if _devices(own) != {name for name in source.estimate.capacity if is_gpu(name)}:
        raise RefusedError("its accelerators are not those of its instance type")
    globs = rule.instance_types or catalog.usual_types
    allowed = {
        name: kind
        for name, kind in plugins.types_in(catalog).items()
        if kind.architecture == (architecture or own.architecture)
        and (kind.gpu_name, _devices(kind)) == (own.gpu_name, _devices(own))
        and kind.hourly_price
        and matches_any(name, globs)
    }
    if not allowed:
        raise RefusedError(f"no type that matches {some_of(globs)} has its architecture and accelerators")
    return allowed


def _devices(kind: InstanceType) -> set[str]:
    return {name for name in kind.resources if is_gpu(name)}


def _best_of_each_size(
    offered: Iterable[NodeGroup], types: dict[str, InstanceType], rule: Provisioning
) -> list[tuple[NodeGroup, InstanceType]]:
    """Hundreds of types come in a few dozen sizes. A type that the user named in full is always kept."""
    named, alike = rule.instance_types or (), defaultdict(list)
    for group in offered:
        assert group.made
        kind = types[group.made.instance_type]
        alike[group.made.zone, kind.name if kind.name in named else size_class(kind.resources)].append((group, kind))

    def rank(pair: tuple[NodeGroup, InstanceType]) -> tuple[float, str]:
        group, kind = pair
        listed = (group.template.spot and kind.spot_hourly_price) or kind.hourly_price
        return dearness(group.hourly_price or listed or 0, kind.resources), kind.name

    return [pair for pairs in alike.values() for pair in sorted(pairs, key=rank)[:_KEPT_OF_A_SIZE]]
