"""Which MIGs are this installation's made groups, and whether they are behind their sources."""

import time
from collections.abc import Mapping
from dataclasses import replace

from trimtab.plugin import Made, NodeGroup
from trimtab_gce.api.origin import Origin, origin_of
from trimtab_gce.api.refs import Location, Mig, region_of
from trimtab_gce.api.resources import Manager
from trimtab_gce.config import GceConfig
from trimtab_gce.templates.blueprint import revision_of


class MadeMigs:
    """They show in the listings that are made anyway. The caller's lock guards it."""

    def __init__(self, config: GceConfig) -> None:
        self._config = config
        home = {Location(config.project, config.zone)} if config.prefixes else set()
        # A location in each project that may hold some.
        self.projects = {place.project: place for place in home | {mig.location for mig in config.named}}
        # Zones that hold some, and that the flags may not lead to.
        self.zones: set[Location] = set()
        self._managers: dict[Location, dict[Mig, Manager]] = {}
        # The last write to each, and when it had ended. None is a deletion.
        self._written: dict[Mig, tuple[Manager | None, float]] = {}

    def searched(self, descriptions: Mapping[Mig, str]) -> None:
        """Take note of a whole project's MIGs."""
        for mig, description in descriptions.items():
            if (origin := origin_of(mig.name, description)) and self.may_answer_for(origin):
                self.zones.add(mig.location)

    def listed(self, location: Location, managers: Mapping[Mig, Manager], began: float) -> dict[Mig, Manager]:
        """A listing, with the writes that ended after it began."""
        later = {
            mig: manager for mig, (manager, at) in self._written.items() if mig.location == location and at > began
        }
        self._written = {mig: each for mig, each in self._written.items() if mig.location != location or mig in later}
        self._managers[location] = {mig: manager for mig, manager in {**managers, **later}.items() if manager}
        return self._managers[location]

    def wrote(self, mig: Mig, manager: Manager | None) -> None:
        self._written[mig] = manager, time.monotonic()
        self.zones.add(mig.location)
        if manager:
            self._managers.setdefault(mig.location, {})[mig] = manager

    def origin(self, mig: Mig) -> Origin | None:
        manager = self.manager(mig)
        return origin_of(manager.name, manager.description) if manager else None

    def manager(self, mig: Mig) -> Manager | None:
        return self._managers.get(mig.location, {}).get(mig)

    def had(self, origin: Origin) -> bool:
        """Whether this installation was the last to manage it."""
        return bool(origin.installation) and origin.installation == self._config.installation

    def may_answer_for(self, origin: Origin) -> bool:
        """Before the user's groups have been read."""
        return self.had(origin) or self.would_find_source(origin)

    def applied(self, mig: Mig, group: NodeGroup) -> NodeGroup:
        if not (origin := self.origin(mig)):
            return group
        source = self.manager(Mig.parse(origin.source))
        is_ours = self._config.installation in ("", origin.installation)
        behind = (
            f"{source.name} has changed" if source and (revision_of(source) != origin.revision or not is_ours) else None
        )
        made = Made(source=origin.source, instance_type=origin.instance_type, zone=origin.zone, behind=behind)
        return replace(group, min_size=0, max_size=origin.max_size, cluster=origin.cluster, made=made)

    def would_find_source(self, origin: Origin) -> bool:
        """If that still exists."""
        config, source = self._config, Mig.parse(origin.source)
        place = source.location
        in_region = config.regional and region_of(config.zone) == (
            place.name if place.regional else region_of(place.name)
        )
        searched = place.project == config.project and (place.name == config.zone or in_region)
        return source in config.named or (searched and config.discovered_bounds(source.name) is not None)
