"""The managed groups as last read. Reading goes on in the background, each location and each group on its own."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import structlog

from trimtab.plugin import DeniedError, GoneError, InstanceState, NodeGroup, Notice, ProviderError
from trimtab_gce.api.making import MakingApi
from trimtab_gce.api.refs import Location, Mig, region_of
from trimtab_gce.api.resources import ManagedInstance, Manager
from trimtab_gce.config import GceConfig, MigBounds
from trimtab_gce.groups import members, upgrades
from trimtab_gce.groups.background import BackgroundReads
from trimtab_gce.groups.made import MadeMigs
from trimtab_gce.groups.notices import MigNotices, with_notices
from trimtab_gce.keys import PROVIDER
from trimtab_gce.templates.cache import TemplateCache

log = structlog.get_logger()

# How often the VMs of a group in which nothing seems to happen are listed anyway.
_RELIST_INTERVAL = 60
# Once something has been read, how long the very first listing waits for the next answer.
_FIRST_PATIENCE = 2.0
_READS_PER_LOCATION = 8
_FINDING_ZONES = "zones"


class _Basis(NamedTuple):
    manager: Manager
    namesakes: tuple[Manager, ...]


@dataclass
class _CachedMig:
    group: NodeGroup
    # What `group` was worked out from. None has it read again.
    basis: _Basis | None = None
    # When the reading that it rests on began, or the write that it shows ended.
    as_of: float = -math.inf

    def outdated(self, basis: _Basis, now: float) -> bool:
        at_rest = basis.manager.status.is_stable and all(i.state is InstanceState.RUNNING for i in self.group.instances)
        return not at_rest or basis != self.basis or now - self.as_of > _RELIST_INTERVAL


class MigCache:
    def __init__(
        self, config: GceConfig, api_for: Callable[[Location], MakingApi], changed: Callable[[], None]
    ) -> None:
        self._config = config
        self._api_for = api_for
        self._changed = changed
        self._templates = TemplateCache(api_for)
        self._reads = BackgroundReads()
        self._lock = threading.RLock()
        self._entries = {mig: _unread(mig, bounds) for mig, bounds in config.named.items()}
        self._searched = {Location(config.project, config.zone)} if config.prefixes else set()
        self._zones_wanted = bool(config.prefixes) and config.regional
        self._region = Location(config.project, region_of(config.zone), regional=True)
        # Where discovery has had no answer yet. The region stands for its other zones until they are known.
        self._undiscovered = self._searched | ({self._region} if self._zones_wanted else set())
        self._last_started: dict[object, float] = {}
        self._slots: dict[Location, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(_READS_PER_LOCATION))
        self._problems: dict[object, str] = {}
        self._notices: dict[Mig, MigNotices] = {}
        self._first_listing = True
        self.made = MadeMigs(config)
        self._unsearched_projects = dict(self.made.projects)
        # Each call has a deadline, but a queue of them, or an answer that trickles in, has none.
        self._overdue_after = 3 * config.timeout
        # Until when each VM, by its id, may yet turn out to be going.
        self._doubts: dict[Mig, dict[str, float]] = {}

    def groups(self) -> list[NodeGroup]:
        """Answers from memory, and starts the readings that are due. Only the first call waits for any."""
        self._start_readings()
        if self._first_listing:
            while self._reads.wait_for_progress(self._patience()):
                pass
            self._first_listing = False
        with self._lock:
            known = [group for mig in sorted(self._entries) if (group := self._shown(mig))]
            return known + [_stand_in(place, self._problems.get(place)) for place in sorted(self._undiscovered)]

    def record(self, mig: Mig, **changes: object) -> None:
        """Show a write's effect at once. Readings that began before now may not show it, and will be dropped."""
        self._update(mig, time.monotonic(), None, **changes)

    def show(self, mig: Mig, manager: Manager | None) -> None:
        """List a made group as it was just written, or no longer."""
        with self._lock:
            self.made.wrote(mig, manager)
            if not manager:
                self._entries.pop(mig, None)
                self._notices.pop(mig, None)
                return
            self._entries.setdefault(mig, _unread(mig, MigBounds(0, 0)))
            slots = self._slots[mig.location]
        self._read_group(mig, _Basis(manager, ()), time.monotonic(), slots)

    def doubt(self, mig: Mig, instance_id: str) -> None:
        """For a deletion of unknown outcome. Listing its VM as staying would hand its node back to the scheduler."""
        now = time.monotonic()
        with self._lock:
            earlier = {vm: until for vm, until in self._doubts.get(mig, {}).items() if now < until}
            self._doubts[mig] = earlier | {instance_id: now + self._overdue_after}

    def _patience(self) -> float:
        with self._lock:
            answered = any(not entry.group.unknown for entry in self._entries.values())
        return _FIRST_PATIENCE if answered else self._config.timeout

    def _shown(self, mig: Mig) -> NodeGroup | None:
        group, origin = self._unless_in_doubt(mig, self._entries[mig].group), self.made.origin(mig)
        if origin and Mig.parse(origin.source) not in self._entries:
            if not self.made.had(origin):
                return None
            # Or its source would be taken for deleted, and its nodes drained.
            if self._undiscovered and self.made.would_find_source(origin):
                group = replace(group, unknown="Compute Engine has yet to say whether its source exists")
        return self.made.applied(mig, group)

    def _unless_in_doubt(self, mig: Mig, group: NodeGroup) -> NodeGroup:
        if group.unknown:
            return group
        if max(self._reads.running_for(mig), self._reads.running_for(mig.location)) > self._overdue_after:
            return replace(group, unknown=f"Compute Engine is slow to answer in {mig.location.name}")
        for vm, until in self._doubts.get(mig, {}).items():
            staying = (instance.id for instance in group.instances if instance.state is not InstanceState.DELETING)
            if time.monotonic() < until and vm in staying:
                return replace(group, unknown=f"Compute Engine does not yet show whether it is deleting {vm}")
        return group

    def _start_readings(self) -> None:
        with self._lock:
            if self._zones_wanted:
                self._start_if_due(_FINDING_ZONES, self._find_zones)
            for project, place in self._unsearched_projects.items():
                self._start_if_due(("made groups", project), partial(self._find_made_groups, place))
            for location in self._searched | self.made.zones | {mig.location for mig in self._config.named}:
                self._start_if_due(location, partial(self._read_location, location))

    def _start_if_due(self, key: object, job: Callable[[], None]) -> None:
        now = time.monotonic()
        if now - self._last_started.get(key, -math.inf) >= self._config.refresh_interval:
            self._last_started[key] = now
            self._reads.start(key, job)

    def _find_zones(self) -> None:
        region = self._region
        try:
            zones = self._api_for(region).zones()
        except ProviderError as error:
            self._report(region, str(error))
            return
        with self._lock:
            self._zones_wanted = False
            for location in {region, *(Location(region.project, zone) for zone in zones)} - self._searched:
                self._searched.add(location)
                self._undiscovered.add(location)
                self._start_if_due(location, partial(self._read_location, location))

    def _find_made_groups(self, place: Location) -> None:
        try:
            descriptions = self._api_for(place).every_manager()
        except (DeniedError, GoneError):
            # Those in the zones that are read anyway are still found.
            descriptions = {}
        except ProviderError as error:
            self._report(place.project, str(error))
            return
        self._report(place.project, None)
        with self._lock:
            self._unsearched_projects.pop(place.project, None)
            self.made.searched(descriptions)
            for zone in self.made.zones:
                self._start_if_due(zone, partial(self._read_location, zone))

    def _read_location(self, location: Location) -> None:
        began = time.monotonic()
        try:
            managers = {Mig(location, manager.name): manager for manager in self._api_for(location).managers()}
        except Exception as error:  # Whatever went wrong, the old reading must not pass for a current one.
            self._report(location, str(error))
            for mig in self._migs_in(location):
                self._update(mig, began, None, unknown=str(error))
            return
        self._report(location, None)
        with self._lock:
            managers = self.made.listed(location, managers, began)
            for mig in self._migs_in(location) - managers.keys():
                self._lose(mig, began)
            for mig in managers:
                if origin := self.made.origin(mig):
                    if self.made.may_answer_for(origin):
                        self._entries.setdefault(mig, _unread(mig, MigBounds(0, 0)))
                elif location in self._searched and (bounds := self._config.discovered_bounds(mig.name)):
                    self._entries.setdefault(mig, _unread(mig, bounds))
            for mig in self._migs_in(location) & managers.keys():
                basis = _Basis(managers[mig], upgrades.namesakes(managers[mig], managers.values()))
                if self._entries[mig].outdated(basis, began):
                    self._reads.start(mig, partial(self._read_group, mig, basis, began, self._slots[location]))
            if location in self._searched & self._undiscovered:
                self._undiscovered.remove(location)
                self._changed()

    def _read_group(self, mig: Mig, basis: _Basis, began: float, slots: threading.Semaphore) -> None:
        try:
            with slots:
                listing = self._api_for(mig.location).instances(mig.name)
                fields = self._next_node(mig, basis.manager) | self._membership(mig, basis, listing)
        except Exception as error:  # As for a location.
            self._report(mig.url, str(error))
            self._update(mig, began, None, unknown=str(error))
        else:
            self._report(mig.url, None)
            self._update(mig, began, basis, unknown=None, **fields)

    def _membership(self, mig: Mig, basis: _Basis, listing: list[ManagedInstance]) -> dict[str, object]:
        manager, read = basis.manager, partial(self._templates.template, mig.location)
        instances = members.instances_of(manager, listing)
        twins = upgrades.twins(manager, basis.namesakes, read)
        blue_green = f"GKE is upgrading its pool blue-green, with the group {twins[0].name}" if twins else None
        # Pods must not wait for days, so the old group grows unless the new one can in its place.
        superseded = any(
            twin.creation_timestamp > manager.creation_timestamp and Mig(mig.location, twin.name) in self._entries
            for twin in twins
        )
        contested, maybe_contested = members.rival_autoscaler(mig, manager, self._api_for(mig.location).autoscaler)
        rollout = members.rollout(manager, instances) or blue_green or upgrades.surge(manager, listing, read)
        return {
            "target": manager.size,
            "instances": with_notices(instances, self._notices_of(mig, manager, listing, rollout)),
            "failure": members.unplaced_failure(listing),
            "rollout": rollout,
            "repaired_by": upgrades.repaired_by(manager, read),
            "cannot_grow": blue_green if superseded else contested,
            "cannot_shrink": members.redistribution(mig, manager) or contested or maybe_contested,
        }

    def _notices_of(
        self, mig: Mig, manager: Manager, listing: list[ManagedInstance], rollout: str | None
    ) -> dict[str, Notice]:
        if not self._config.handle_interruptions:
            return {}
        notices = self._notices.setdefault(mig, MigNotices(self._api_for(mig.location)))
        if self._templates.of(mig.location, manager).node.spot:
            # An update recreates VMs too, and looks the same.
            return notices.preemptions(manager, () if rollout else listing)
        scheduling = self._templates.template(mig.location, manager.templates[0]).properties.scheduling
        return notices.maintenance(listing) if scheduling.on_host_maintenance == "TERMINATE" else {}

    def _next_node(self, mig: Mig, manager: Manager) -> dict[str, object]:
        # A bad template makes the group unknown: it also holds the scale-down options, so neither direction is safe.
        template = self._templates.of(mig.location, manager)
        assumptions = template.assumptions
        if len(manager.templates) > 1:
            assumptions += ("its next VM comes from the main instance template, not from the canary",)
        assumptions = tuple(f"group {mig.url}: {assumption}" for assumption in assumptions)
        return {
            "template": template.node,
            "metadata": template.metadata,
            "cluster": template.cluster,
            "assumptions": assumptions,
        }

    def _lose(self, mig: Mig, began: float) -> None:
        if mig in self._config.named:
            problem = f"{mig.location} has no managed instance group {mig.name}; correct or remove its --nodes flag"
            self._report(mig.url, problem)
            self._update(mig, began, None, unknown=problem)
        else:
            del self._entries[mig]
            self._notices.pop(mig, None)
            self._changed()

    def _migs_in(self, location: Location) -> set[Mig]:
        with self._lock:
            return {mig for mig in self._entries if mig.location == location}

    def _update(self, mig: Mig, as_of: float, basis: _Basis | None, **changes: Any) -> None:
        with self._lock:
            old = self._entries.get(mig)
            if old is None or as_of < old.as_of:
                return
            new = self._entries[mig] = _CachedMig(replace(old.group, **changes), basis, as_of)
        if new.group != old.group:
            self._changed()

    def _report(self, subject: object, problem: str | None) -> None:
        """Log a problem when it starts and when it ends, not at every reading."""
        previous = self._problems.pop(subject, None)
        if problem:
            self._problems[subject] = problem
            if problem != previous:
                log.warning("Cannot read from Compute Engine", subject=str(subject), reason=problem)
        elif previous:
            log.info("Reading from Compute Engine again", subject=str(subject))


def _stand_in(location: Location, problem: str | None) -> NodeGroup:
    """For the groups that discovery may yet find there. To list nothing would say that there are none."""
    group = _unread(Mig(location, "*"), MigBounds(0, 0)).group
    why = problem or group.unknown
    return replace(group, unknown=why, assumptions=(f"groups in {location} may be missing: {why}",))


def _unread(mig: Mig, bounds: MigBounds) -> _CachedMig:
    return _CachedMig(
        NodeGroup(
            name=mig.url,
            provider=PROVIDER,
            min_size=bounds.min_size,
            max_size=bounds.max_size,
            target=0,
            unknown=f"Compute Engine has not answered yet in {mig.location.name}",
        )
    )
