"""What the plugins supply, by name. Call order never picks a cloud: hooks about a group go to its provider's plugin."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import structlog

from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.errors import InputError, PluginError, TrimtabError
from trimtab.model.expanders import Expander
from trimtab.model.groups import GroupOptions, Instance, InstanceState, NodeGroup
from trimtab.model.notices import NodeSignal
from trimtab.plugin import expanders as built_in_expanders
from trimtab.plugin.guards import GuardedExpander
from trimtab.plugin.loading import HOOKS, Plugin, installed, manager_for, suggest
from trimtab.plugin.provider import Json, ProviderFactory

log = structlog.get_logger()


class Plugins:
    def __init__(self, plugins: Iterable[object] = ()) -> None:
        """Takes modules or objects that hold hooks."""
        self.installed = tuple(map(_as_plugin, plugins))
        self._hooks = {plugin: manager_for(plugin).hook for plugin in self.installed}
        self._providers = self._named("trimtab_providers", ProviderFactory, "provider")
        self._types: dict[str, Mapping[str, InstanceType] | PluginError] = {}

    @classmethod
    def load(cls) -> "Plugins":
        """Those installed under the entry-point group `trimtab`."""
        return cls(installed())

    def hooks_of(self, plugin: Plugin) -> tuple[str, ...]:
        return tuple(hook for hook in HOOKS if getattr(self._hooks[plugin], hook).get_hookimpls())

    def supplied_by(self, plugin: Plugin) -> dict[str, list[str]]:
        """The names of its providers, catalogs and expanders."""
        tables = {"providers": self._providers, "catalogs": self._catalogs, "expanders": self._expanders}
        return {what: [name for name, (by, _) in table.items() if by is plugin] for what, table in tables.items()}

    def providers(self) -> tuple[ProviderFactory, ...]:
        return tuple(factory for _, factory in self._providers.values())

    def spot_labels(self) -> frozenset[tuple[str, str]]:
        return frozenset(label for factory in self.providers() for label in factory.spot_labels)

    def find_provider(self, name: str) -> ProviderFactory | None:
        return self._providers[name][1] if name in self._providers else None

    def provider(self, name: str) -> ProviderFactory:
        if factory := self.find_provider(name):
            return factory
        raise InputError(f"--cloud-provider: no installed plugin supplies {name!r}. {suggest(name, self._providers)}")

    def expanders(self, names: Sequence[str]) -> tuple[Expander, ...]:
        for position, name in enumerate(names):
            if name not in self._expanders:
                raise InputError(f"--expander: no installed plugin supplies {name!r}. {suggest(name, self._expanders)}")
            if name in names[:position]:
                raise InputError(f"--expander: {name!r} is listed twice. Remove one.")
            if "random" in names[:position]:
                raise InputError(f"--expander: 'random' leaves no tie for {name!r} to break. Put 'random' last.")
        return tuple(self._expanders[name][1] for name in names)

    def catalogs(self) -> tuple[Catalog, ...]:
        return tuple(catalog for _, catalog in self._catalogs.values())

    def types_in(self, catalog: Catalog) -> Mapping[str, InstanceType]:
        """Loads a catalog the first time that it is asked for. Raises PluginError."""
        if catalog.name not in self._types:
            try:
                self._types[catalog.name] = dict(catalog.load())
            except Exception as error:
                self._types[catalog.name] = _failure(f"loading the catalog {catalog.name!r}", error)
        types = self._types[catalog.name]
        if isinstance(types, PluginError):
            raise PluginError(*types.args)
        return types

    def instance_type(self, name: str) -> tuple[InstanceType, Catalog] | None:
        """Raises PluginError only if the type may be in a catalog that is broken."""
        failure = None
        for catalog in self.catalogs():
            try:
                if found := self.types_in(catalog).get(name) or (catalog.derive and catalog.derive(name)):
                    return found, catalog
            except Exception as error:
                failure = _failure(f"the catalog {catalog.name!r}", error)
        if failure:
            raise failure
        return None

    def ignored_labels(self, provider: str) -> frozenset[str]:
        labels = self._ask_owner(provider, "trimtab_balancing_ignored_labels", Iterable, provider=provider)
        return frozenset([labels] if isinstance(labels, str) else labels or ())

    def group_options(self, group: NodeGroup) -> GroupOptions:
        return self._ask_owner(group.provider, "trimtab_group_options", GroupOptions, group=group) or GroupOptions()

    def annotation_keys(self, provider: str) -> Mapping[str, str]:
        return self._ask_owner(provider, "trimtab_annotation_keys", Mapping, provider=provider) or {}

    def groups_from_objects(self, objects: Mapping[str, Sequence[Json]]) -> list[NodeGroup]:
        """Each node ends up in at most one group. A plugin that fails loses only its own groups."""
        groups: list[NodeGroup] = []
        for plugin in self.installed:
            try:
                groups += self._ask_for_several(plugin, "trimtab_groups_from_objects", NodeGroup, objects=objects)
            except PluginError as error:
                log.warning("A plugin could not look for node groups, so its nodes stay unmanaged", error=str(error))
        return _without_second_claims(groups)

    @cached_property
    def node_signals(self) -> tuple[NodeSignal, ...]:
        """A plugin that fails loses only its own."""
        signals: list[NodeSignal] = []
        for plugin in self.installed:
            try:
                signals += self._ask_for_several(plugin, "trimtab_node_signals", NodeSignal)
            except PluginError as error:
                log.warning("A plugin could not name its node signals, so they go unheeded", error=str(error))
        return tuple(dict.fromkeys(signals))

    @cached_property
    def _expanders(self) -> dict[str, tuple[Plugin, Expander]]:
        table = self._named("trimtab_expanders", Expander, "expander")
        for name, (plugin, expander) in table.items():
            # The built-in ones cannot hang, and planning knows `cheapest` by its function.
            if plugin.holder is not built_in_expanders:
                table[name] = plugin, replace(expander, choose=GuardedExpander(expander).choose)
        return table

    @cached_property
    def _catalogs(self) -> dict[str, tuple[Plugin, Catalog]]:
        return self._named("trimtab_instance_catalog", Catalog, "catalog")

    def _named(self, hook: str, kind: type, noun: str) -> dict[str, tuple[Plugin, Any]]:
        table: dict[str, tuple[Plugin, Any]] = {}
        for plugin in self.installed:
            for item in self._ask_for_several(plugin, hook, kind):
                if item.name in table:
                    raise PluginError(
                        f"{table[item.name][0]} and {plugin} both supply the {noun} {item.name!r}. "
                        f"Uninstall one, or rename its {noun}."
                    )
                table[item.name] = plugin, item
        return dict(sorted(table.items()))

    def _ask_owner(self, provider_name: str, hook: str, kind: type, /, **arguments: object) -> Any:
        if provider_name not in self._providers:
            return None
        plugin = self._providers[provider_name][0]
        return _checked(self._ask(plugin, hook, **arguments), kind, plugin, hook)

    def _ask_for_several(self, plugin: Plugin, hook: str, kind: type, /, **arguments: object) -> list[Any]:
        answer = self._ask(plugin, hook, **arguments)
        items = answer if isinstance(answer, Sequence) else [answer]
        return [_checked(item, kind, plugin, hook) for item in items if item is not None]

    def _ask(self, plugin: Plugin, hook: str, /, **arguments: object) -> object:
        try:
            answer = next(iter(getattr(self._hooks[plugin], hook)(**arguments)), None)
            # A generator's body runs only now, and so may raise only now.
            return list(answer) if isinstance(answer, Iterator) else answer
        except Exception as error:
            raise _failure(f"{hook} of {plugin}", error) from error


def _as_plugin(holder: object) -> Plugin:
    if isinstance(holder, Plugin):
        return holder
    return Plugin(name=getattr(holder, "__name__", type(holder).__name__), holder=holder)


def _checked(answer: object, kind: type, plugin: Plugin, hook: str) -> object:
    if answer is not None and not isinstance(answer, kind):
        raise PluginError(f"{hook} of {plugin} returned {type(answer).__name__} in place of {kind.__name__}")
    return answer


def _failure(what: str, error: Exception) -> PluginError:
    if isinstance(error, PluginError):
        return error
    cause = str(error) if isinstance(error, TrimtabError) else f"{type(error).__name__}: {error}"
    return PluginError(f"{what} failed: {cause}")


def _without_second_claims(groups: Sequence[NodeGroup]) -> list[NodeGroup]:
    def claims(instance: Instance) -> set[str]:
        return {instance.provider_id, instance.node_name} - {""}

    claimed: set[str] = set()
    kept = []
    for group in sorted(groups, key=lambda group: (not group.metadata, group.name)):
        own = tuple(instance for instance in group.instances if claimed.isdisjoint(claims(instance)))
        if own or not group.instances:
            lost = _in_target(group.instances) - _in_target(own)
            kept.append(replace(group, instances=own, target=max(group.target - lost, 0)))
            claimed.update(*map(claims, own))
    return sorted(kept, key=lambda group: group.name)


def _in_target(instances: Iterable[Instance]) -> int:
    return sum(instance.state is not InstanceState.DELETING for instance in instances)
