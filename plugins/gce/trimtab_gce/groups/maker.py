"""Makes zonal MIGs like a user's own, each with an instance template of one other machine type."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache

from trimtab.plugin import (
    GoneError,
    InstanceType,
    NodeGroup,
    ProviderError,
    RefusedError,
    ThrottledError,
    made_like,
    made_name,
)
from trimtab_gce.api.making import MakingApi
from trimtab_gce.api.origin import Origin, origin_of
from trimtab_gce.api.refs import Location, Mig, last_part
from trimtab_gce.api.resources import MachineType, Manager
from trimtab_gce.catalog import machines
from trimtab_gce.catalog.facts import MachineFacts
from trimtab_gce.config import GceConfig
from trimtab_gce.groups.cache import MigCache
from trimtab_gce.templates.blueprint import Blueprint, Json, revision_of

_LIFETIME_SECONDS = 3600


class MigMaker:
    def __init__(self, config: GceConfig, api_for: Callable[[Location], MakingApi], cache: MigCache) -> None:
        self._config = config
        self._api_for = api_for
        self._cache = cache
        # The last argument numbers a period of time, so that entries expire.
        self._sold = lru_cache(maxsize=64)(self._fetch_sold)

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> list[NodeGroup]:
        blueprint, offers = self._blueprint(source), []
        for zone in source.template.zones:
            for each in types:
                if machine := self._booting(blueprint, source, each.name, zone):
                    origin = self._origin(blueprint, source, each.name, zone, source.max_size)
                    like, node = made_like(source, each, zone), blueprint.next_node(origin, machine).node
                    offers.append(replace(like, name=origin.mig.url, cluster=origin.cluster, template=node))
        return offers

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        mig = Mig.parse(group.name)
        api = self._api_for(mig.location)
        if not self._find(mig):
            with _unless("ALREADY_EXISTS"):
                settings = self._settings(group, source)
                api.insert_manager(settings | {"name": mig.name, "baseInstanceName": mig.name, "targetSize": 0})
        manager = api.manager(mig.name)
        if not origin_of(manager.name, manager.description):
            raise RefusedError(f"the group {mig.name} exists, and trimtab did not make it")
        self._cache.show(mig, manager)

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        mig = Mig.parse(group.name)
        api = self._api_for(mig.location)
        manager = api.manager(mig.name)
        _require_mark(manager)
        # The fingerprint makes the write conditional on that read.
        api.patch_manager(mig.name, self._settings(group, source) | {"fingerprint": manager.fingerprint})
        self._cache.show(mig, api.manager(mig.name))

    def delete(self, group: NodeGroup) -> None:
        mig = Mig.parse(group.name)
        api = self._api_for(mig.location)
        api.finish_last_write(mig.name)
        if manager := self._find(mig):
            _require_mark(manager)
            # Compute Engine would delete the VMs too.
            if manager.size or manager.target_stopped_size or api.instances(mig.name):
                raise ProviderError(f"{mig.name} is not empty")
            with suppress(GoneError):
                api.delete_manager(mig.name)
        self._cache.show(mig, None)
        templates = api.templates_named(f"{mig.name}-")
        _delete_templates(api, (t.name for t in templates if origin_of(t.name, t.description, template=True)))

    def tidy(self) -> None:
        listed = {group.name for group in self._cache.groups()}
        for place in self._cache.made.projects.values():
            owned = defaultdict(set)
            for template in self._api_for(place).templates_named():
                origin = origin_of(template.name, template.description, template=True)
                if origin and self._cache.made.had(origin):
                    owned[origin.mig].add(template.name)
            for mig, names in owned.items():
                if len(names) > 1 or mig.url not in listed:
                    _delete_templates(self._api_for(mig.location), names - self._templates_in_use(mig))

    def _settings(self, group: NodeGroup, source: NodeGroup) -> Json:
        """Of the MIG, once the template that they name has been made."""
        blueprint, made = self._blueprint(source), group.made
        if not made:
            raise ProviderError(f"{group.name} is not a made group")
        origin = self._origin(blueprint, source, made.instance_type, made.zone, group.max_size)
        if origin.mig.url != group.name or made.zone not in source.template.zones:
            raise RefusedError(f"{last_part(source.name)} has changed its cluster or its zones")
        if not (machine := self._booting(blueprint, source, made.instance_type, made.zone)):
            raise RefusedError(f"{made.instance_type} is not sold in {made.zone}, or cannot boot its source's template")
        api, template = self._api_for(origin.mig.location), blueprint.template(origin, machine)
        url = api.template_url(template["name"])
        with _unless("ALREADY_EXISTS"):
            api.insert_template(template)
        if not origin_of(template["name"], api.template(url).description, template=True):
            raise RefusedError(f"the instance template {template['name']} exists, and trimtab did not make it")
        return blueprint.settings(origin, url)

    def _blueprint(self, source: NodeGroup) -> Blueprint:
        """Raises RefusedError if the source cannot be copied."""
        if source.unknown:
            raise ProviderError(f"{source.name} cannot be read: {source.unknown}")
        if source.made:
            raise RefusedError("trimtab made it")
        if not (source.cluster or self._config.cluster_name):
            raise RefusedError("its template does not say which cluster it is of; set --cluster-name")
        mig = Mig.parse(source.name)
        api, manager = self._api_for(mig.location), self._cache.made.manager(mig)
        if not manager or last_part(manager.templates[0]) != source.template.revision:
            raise ThrottledError(f"{mig.name} has changed since it was listed")
        properties = api.whole_template(manager.templates[0])["properties"]
        own = last_part(properties["machineType"])
        blueprint = Blueprint(
            manager=manager,
            properties=properties,
            machine=machines.known(own) or machines.updated(None, api.machine_type(source.template.zones[0], own)),
            labels=dict(source.template.labels),
        )
        blueprint.refuse_if_unsafe()
        return blueprint

    def _origin(self, blueprint: Blueprint, source: NodeGroup, instance_type: str, zone: str, most: int) -> Origin:
        cluster = source.cluster or self._config.cluster_name
        return Origin(
            name=made_name(replace(source, cluster=cluster), instance_type, zone),
            source=source.name,
            cluster=cluster,
            instance_type=instance_type,
            zone=zone,
            installation=self._config.installation,
            revision=revision_of(blueprint.manager),
            max_size=most,
        )

    def _booting(self, blueprint: Blueprint, source: NodeGroup, name: str, zone: str) -> MachineFacts | None:
        place = Location(Mig.parse(source.name).location.project, zone)
        sold = self._sold(place, time.monotonic() // _LIFETIME_SECONDS).get(name)
        return machines.updated(machines.known(name), sold) if sold and blueprint.can_boot(sold) else None

    def _fetch_sold(self, zone: Location, _period: float) -> dict[str, MachineType]:
        return {each.name: each for each in self._api_for(zone).machine_types()}

    def _find(self, mig: Mig) -> Manager | None:
        try:
            return self._api_for(mig.location).manager(mig.name)
        except GoneError:
            return None

    def _templates_in_use(self, mig: Mig) -> set[str]:
        if not (manager := self._find(mig)):
            return set()
        older = (each.version.instance_template for each in self._api_for(mig.location).instances(mig.name))
        return {last_part(url) for url in (*manager.templates, *older)}


def _require_mark(manager: Manager) -> None:
    if not origin_of(manager.name, manager.description):
        raise ProviderError(f"{manager.name} lacks trimtab's mark, so it is left as it is")


def _delete_templates(api: MakingApi, names: Iterable[str]) -> None:
    for name in sorted(names):
        # A user may have built a group on it.
        with suppress(GoneError), _unless("IN_USE"):
            api.delete_template(name)


@contextmanager
def _unless(code: str) -> Iterator[None]:
    try:
        yield
    except ProviderError as error:
        if code not in error.code:
            raise
