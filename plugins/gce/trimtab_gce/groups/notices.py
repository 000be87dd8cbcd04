"""Preemption, which shows in a group's listing, and maintenance, which shows only on the VMs themselves."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import structlog

from trimtab.plugin import DeniedError, Instance, InstanceState, Notice, NoticeKind, ProviderError
from trimtab_gce.api.client import ComputeApi
from trimtab_gce.api.refs import Vm
from trimtab_gce.api.resources import ManagedInstance, Manager

log = structlog.get_logger()

# Maintenance is announced an hour ahead at least. A right that is withheld is asked for less often still.
_MAINTENANCE_SECONDS, _DENIED_SECONDS = 300, 3600
_DOWN = ("STOPPING", "STOPPED", "TERMINATED")
_MAINTENANCE = "Compute Engine will stop it for maintenance"

# A VM's provider id, and the number that tells it from earlier VMs of that name.
_Life = tuple[str, str]


class MigNotices:
    """Those of one group, whose readings never overlap."""

    def __init__(self, api: ComputeApi) -> None:
        self._api = api
        self._down_since: dict[str, float] = {}
        self._maintenance: dict[_Life, Notice] = {}
        self._ask_at = -math.inf
        self._problem = ""

    def preemptions(self, manager: Manager, listing: Iterable[ManagedInstance]) -> dict[str, Notice]:
        """For a spot group. Compute Engine gives no warning, and the VM has 30 s at most once it is stopping."""
        now = time.time()
        down = (vm.provider_id for vm, managed in _named(listing) if _is_preempted(manager, managed))
        self._down_since = {each: self._down_since.get(each, now) for each in down}
        detail = "Compute Engine has preempted it"
        return {
            each: Notice(kind=NoticeKind.INTERRUPTION, detail=detail, at=at, deadline=at, reclaim=True)
            for each, at in self._down_since.items()
        }

    def maintenance(self, listing: Iterable[ManagedInstance]) -> dict[str, Notice]:
        """For a group whose VMs cannot migrate live. It is never a reason for the group to be unknown."""
        running = {vm: managed.id for vm, managed in _named(listing) if managed.instance_status == "RUNNING"}
        if running and time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _MAINTENANCE_SECONDS
            try:
                self._maintenance, self._problem = dict(self._read_maintenance(running)), ""
            except ProviderError as error:
                if isinstance(error, DeniedError):
                    self._ask_at = time.monotonic() + _DENIED_SECONDS
                if self._problem != str(error):
                    self._problem = str(error)
                    log.warning("Maintenance cannot be read, so it is known only from nodes", error=self._problem)
        lives = {(vm.provider_id, number) for vm, number in running.items()}
        return {life[0]: notice for life, notice in self._maintenance.items() if life in lives}

    def _read_maintenance(self, vms: Iterable[Vm]) -> Iterator[tuple[_Life, Notice]]:
        by_zone: dict[str, dict[str, Vm]] = defaultdict(dict)
        for vm in vms:
            by_zone[vm.zone][vm.name] = vm
        for zone, by_name in by_zone.items():
            first, last = min(by_name), max(by_name)
            prefix = next(first[:end] for end in range(len(first), -1, -1) if last.startswith(first[:end]))
            for details in self._api.vms(zone, prefix):
                if (upcoming := details.resource_status.upcoming_maintenance) and details.name in by_name:
                    life = by_name[details.name].provider_id, details.id
                    at = self._maintenance[life].at if life in self._maintenance else time.time()
                    starts = upcoming.window_start_time.timestamp() if upcoming.window_start_time else None
                    yield life, Notice(kind=NoticeKind.MAINTENANCE, detail=_MAINTENANCE, at=at, deadline=starts)


def with_notices(instances: Sequence[Instance], notices: dict[str, Notice]) -> tuple[Instance, ...]:
    return tuple(
        replace(each, notices=(notices[each.id],))
        if each.id in notices and each.state is not InstanceState.DELETING
        else each
        for each in instances
    )


def _named(listing: Iterable[ManagedInstance]) -> Iterator[tuple[Vm, ManagedInstance]]:
    return ((vm, managed) for managed in listing if (vm := Vm.parse(managed.instance)))


def _is_preempted(manager: Manager, managed: ManagedInstance) -> bool:
    """Once its successor is starting, the place is as good as filled. A VM that the group stops or restarts is not."""
    if managed.current_action == "RECREATING":
        return managed.instance_status in ("", *_DOWN)
    return managed.current_action == "NONE" and managed.instance_status in _DOWN and not manager.target_stopped_size
