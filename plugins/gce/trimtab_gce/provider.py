"""Growing and shrinking managed instance groups.

A MIG is only ever shrunk by naming VMs. Lowering its size would let Compute Engine choose which to delete.
"""

import random
import re
import string
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from trimtab.plugin import Instance, InstanceState, NodeGroup, ProviderError, ThrottledError
from trimtab_gce.api.client import MAX_INSTANCES_PER_WRITE, ComputeApi, UnfinishedError
from trimtab_gce.api.making import MakingApi
from trimtab_gce.api.refs import Location, Mig, Vm, last_part
from trimtab_gce.api.resources import ManagedInstance, Manager
from trimtab_gce.config import GceConfig
from trimtab_gce.groups import members
from trimtab_gce.groups.cache import MigCache
from trimtab_gce.groups.maker import MigMaker


class GceProvider(MigMaker):
    def __init__(
        self, config: GceConfig, api_for: Callable[[Location], MakingApi], changed: Callable[[], None]
    ) -> None:
        super().__init__(config, api_for, MigCache(config, api_for, changed))

    def groups(self) -> Sequence[NodeGroup]:
        return self._cache.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        with self._editing(group) as edit:
            edit.add(group.target + by - edit.target)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        try:
            with self._editing(group) as edit:
                edit.delete([vm for vm, _ in edit.staying() if vm.provider_id == instance_id])
        except UnfinishedError:
            self._cache.doubt(Mig.parse(group.name), instance_id)
            raise

    def give_up(self, group: NodeGroup, count: int) -> None:
        with self._editing(group) as edit:
            listed = {instance.id for instance in group.instances}
            empty = [vm for vm, managed in edit.staying() if members.never_created(managed)]
            # The caller means first of all the places that it did not know by name.
            empty.sort(key=lambda vm: vm.provider_id in listed)
            edit.delete(empty[:count])
            if len(empty) < count and edit.target > sum(i.state is not InstanceState.DELETING for i in edit.instances):
                raise ProviderError(
                    f"{edit.mig.name} has unfilled places with no name, and lowering its size instead could make "
                    "Compute Engine delete a running VM"
                )

    @contextmanager
    def _editing(self, group: NodeGroup) -> Iterator["_Edit"]:
        mig = Mig.parse(group.name)
        api = self._api_for(mig.location)
        # An earlier write that outlasted its deadline would make the reading below a lie.
        api.finish_last_write(mig.name)
        edit = _Edit(api, mig, api.manager(mig.name), api.instances(mig.name))
        try:
            yield edit
        finally:
            self._cache.record(mig, target=edit.target, instances=edit.instances)


class _Edit:
    """A freshly read MIG. `target` and `instances` follow the writes that are made to it."""

    def __init__(self, api: ComputeApi, mig: Mig, manager: Manager, listing: list[ManagedInstance]) -> None:
        self._api = api
        self._manager = manager
        self._listing = listing
        self.mig = mig
        self.target = manager.size
        self.instances = members.instances_of(manager, listing)

    def staying(self) -> Iterator[tuple[Vm, ManagedInstance]]:
        for managed in self._listing:
            if members.state_of(managed) is not InstanceState.DELETING and (vm := Vm.parse(managed.instance)):
                yield vm, managed

    def add(self, count: int) -> None:
        if count <= 0:
            return
        if members.redistribution(self.mig, self._manager):
            # Such a group takes no named instances. Elsewhere they are safer: adding them cannot undo another's resize.
            self._resize(count)
            return
        names = self._new_names(count)
        for start in range(0, count, MAX_INSTANCES_PER_WRITE):
            try:
                self._create(names[start : start + MAX_INSTANCES_PER_WRITE])
            except ThrottledError as error:
                if not start:
                    raise
                # Its type would promise that nothing has changed, and all of them would be asked for again.
                raise ProviderError(f"after {start} of {count} VMs: {error}", code=error.code) from error

    def delete(self, vms: Sequence[Vm]) -> None:
        if vms and (danger := members.redistribution(self.mig, self._manager)):
            raise ProviderError(f"not deleting from {self.mig.name}: {danger}")
        for start in range(0, len(vms), MAX_INSTANCES_PER_WRITE):
            batch = vms[start : start + MAX_INSTANCES_PER_WRITE]
            with self._confirmed_by(partial(self._are_going, batch)):
                self._api.delete_instances(self.mig.name, batch)
            going = {vm.provider_id for vm in batch}
            self.target -= len(batch)
            self.instances = tuple(
                replace(i, state=InstanceState.DELETING, failure=None) if i.id in going else i for i in self.instances
            )

    def _resize(self, by: int) -> None:
        # Read again at the last moment: to write over a higher size would have Compute Engine delete VMs.
        wanted, manager = self.target + by, self._api.manager(self.mig.name)
        if manager.size < wanted:
            with self._confirmed_by(partial(self._has_grown, by)):
                self._api.resize(self.mig.name, wanted - manager.target_suspended_size)
        self.target = max(wanted, manager.size)

    def _create(self, names: Sequence[str]) -> None:
        with self._confirmed_by(partial(self._has_grown, len(names))):
            self._api.create_instances(self.mig.name, names)
        self.target += len(names)
        location = self.mig.location
        # A regional group has yet to choose their zones, which are part of their ids.
        if not location.regional:
            self.instances += tuple(_creating(Vm(location.project, location.name, name)) for name in names)

    @contextmanager
    def _confirmed_by(self, took_effect: Callable[[], bool]) -> Iterator[None]:
        """A failure gets nodes bought elsewhere, or a drained one used again, so a write in doubt is looked into."""
        try:
            yield
        except UnfinishedError:
            with suppress(ProviderError):
                if took_effect():
                    self._api.forget_last_write(self.mig.name)
                    return
            raise

    def _has_grown(self, by: int) -> bool:
        return self._api.manager(self.mig.name).size >= self.target + by

    def _are_going(self, vms: Sequence[Vm]) -> bool:
        self._listing = self._api.instances(self.mig.name)
        return {vm for vm, _ in self.staying()}.isdisjoint(vms)

    def _new_names(self, count: int) -> list[str]:
        # A base name such as `vm-###` asks for numbered VMs, which only a resize gives.
        base = re.sub(r"-#.*", "", self._manager.base_instance_name or self.mig.name[:58])
        taken = {last_part(managed.instance) for managed in self._listing}
        names: set[str] = set()
        while len(names) < count:
            name = f"{base}-{''.join(random.choices(string.ascii_lowercase + string.digits, k=4))}"
            if name not in taken:
                names.add(name)
        return sorted(names)


def _creating(vm: Vm) -> Instance:
    return Instance(id=vm.provider_id, provider_id=vm.provider_id, zone=vm.zone, state=InstanceState.CREATING)
