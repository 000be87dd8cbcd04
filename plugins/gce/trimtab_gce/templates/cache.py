"""Fetches what a MIG's next node is made from, and remembers it."""

import time
from collections.abc import Callable
from functools import lru_cache

import structlog

from trimtab.plugin import DeniedError, GoneError
from trimtab_gce.api.client import ComputeApi
from trimtab_gce.api.refs import Location, last_part
from trimtab_gce.api.resources import InstanceTemplate, Manager
from trimtab_gce.catalog import machines
from trimtab_gce.catalog.facts import MachineFacts
from trimtab_gce.templates.node import MigTemplate, mig_template

log = structlog.get_logger()

# A template cannot be edited, but it can be deleted and made again under its old name.
_TEMPLATE_LIFETIME = 600
_MACHINE_TYPE_LIFETIME = 3600


class TemplateCache:
    def __init__(self, api_for: Callable[[Location], ComputeApi]) -> None:
        self._api_for = api_for
        # The last argument of each numbers a period of time, so that entries expire.
        self._template = lru_cache(maxsize=1024)(self._fetch_template)
        self._machine = lru_cache(maxsize=1024)(self._fetch_machine)

    def of(self, location: Location, manager: Manager) -> MigTemplate:
        """Raises ProviderError if something cannot be read, and ValueError if it cannot be understood."""
        zones: tuple[str, ...] = (location.name,)
        if location.regional:
            zones = tuple(sorted(last_part(entry.zone) for entry in manager.distribution_policy.zones))
        if not zones:
            raise ValueError("the regional group's distribution policy names no zone")
        now = time.monotonic()
        template = self.template(location, manager.templates[0])
        selections = manager.instance_flexibility_policy.instance_selections.values()
        first = min((selection.rank for selection in selections), default=0)
        preferred = {last_part(name) for each in selections if each.rank == first for name in each.machine_types}
        fallbacks = sorted({last_part(name) for each in selections for name in each.machine_types} - preferred)
        names = sorted(preferred or [last_part(template.properties.machine_type)])
        try:
            types = {name: self._machine(location, zones[0], name, now // _MACHINE_TYPE_LIFETIME) for name in names}
            return mig_template(template, manager.all_instances_config.properties.metadata, types, zones, fallbacks)
        except ValueError as error:
            raise ValueError(f"instance template {template.name}: {error}") from error

    def template(self, location: Location, url: str) -> InstanceTemplate:
        return self._template(location, url, time.monotonic() // _TEMPLATE_LIFETIME)

    def _fetch_template(self, location: Location, url: str, _period: float) -> InstanceTemplate:
        return self._api_for(location).template(url)

    def _fetch_machine(self, location: Location, zone: str, name: str, _period: float) -> MachineFacts:
        if not name:
            raise ValueError("it has no machineType")
        if machine := machines.custom(name):
            return machine
        listed = machines.known(name)
        try:
            return machines.updated(listed, self._api_for(location).machine_type(zone, name))
        except (DeniedError, GoneError) as error:
            if not listed:
                raise ValueError(f"the catalog lacks the machine type {name}, and trimtab {error}") from error
            log.warning("Using the catalog's figures for a machine type", machine_type=name, reason=str(error))
            return listed
