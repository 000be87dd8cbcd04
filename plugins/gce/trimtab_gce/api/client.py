"""Calls to Compute Engine, through its client library. Importing this module takes seconds."""

import random
import time
import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import msgspec
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, RefreshError
from google.cloud import compute_v1
from google.protobuf.json_format import MessageToDict, ParseError

from trimtab.plugin import DeniedError, GoneError, ProviderError, ThrottledError
from trimtab_gce.api.failures import refusal
from trimtab_gce.api.refs import Location, Vm, last_part, resource_path
from trimtab_gce.api.resources import (
    Error,
    InstanceTemplate,
    MachineType,
    ManagedInstance,
    Manager,
    MigAutoscaler,
    Operation,
    Region,
    VmDetails,
)

T = TypeVar("T")

MAX_INSTANCES_PER_WRITE = 1000
_RETRY_PAUSES = (0.25, 1.0)
_UPDATE = "compute.instanceGroupManagers.update"


class UnfinishedError(ProviderError):
    """A write was sent, but was not seen to end."""

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(f"{message}; the change may still take effect", code=code)


class ComputeApi:
    """One location's calls, on connections of its own. Each has a deadline, and fails with a ProviderError."""

    def __init__(self, location: Location, credentials: object, endpoint: str, timeout: float) -> None:
        self._location = location
        self._timeout = timeout
        self._where = {"project": location.project, "region" if location.regional else "zone": location.name}
        options = {"credentials": credentials, "client_options": {"api_endpoint": endpoint or None}}
        if location.regional:
            self._managers = compute_v1.RegionInstanceGroupManagersClient(**options)
            self._operations = compute_v1.RegionOperationsClient(**options)
            self._autoscalers = compute_v1.RegionAutoscalersClient(**options)
        else:
            self._managers = compute_v1.InstanceGroupManagersClient(**options)
            self._operations = compute_v1.ZoneOperationsClient(**options)
            self._autoscalers = compute_v1.AutoscalersClient(**options)
        self._global_templates = compute_v1.InstanceTemplatesClient(**options)
        self._regional_templates = compute_v1.RegionInstanceTemplatesClient(**options)
        self._machine_types = compute_v1.MachineTypesClient(**options)
        self._vms = compute_v1.InstancesClient(**options)
        self._regions = compute_v1.RegionsClient(**options)
        # The operation that was last started on each group, until it is seen to end.
        self._unfinished: dict[str, str] = {}

    def zones(self) -> list[str]:
        region = self._call("list the zones", "compute.regions.get", self._regions.get, self._where, Region)
        return [last_part(url) for url in region.zones]

    def managers(self) -> list[Manager]:
        permission = "compute.instanceGroupManagers.list"
        return self._call("list the groups", permission, self._managers.list, self._where, list[Manager])

    def manager(self, group: str) -> Manager:
        permission = "compute.instanceGroupManagers.get"
        return self._call(f"read {group}", permission, self._managers.get, self._group(group), Manager)

    def instances(self, group: str) -> list[ManagedInstance]:
        permission, method = "compute.instanceGroupManagers.get", self._managers.list_managed_instances
        return self._call(f"list the VMs of {group}", permission, method, self._group(group), list[ManagedInstance])

    def vms(self, zone: str, prefix: str) -> list[VmDetails]:
        request = {"project": self._location.project, "zone": zone, "filter": f'name eq "{prefix}.*"'}
        return self._call("list the VMs", "compute.instances.list", self._vms.list, request, list[VmDetails])

    def autoscaler(self, name: str) -> MigAutoscaler:
        doing, request = f"read the autoscaler {name}", {**self._where, "autoscaler": name}
        return self._call(doing, "compute.autoscalers.get", self._autoscalers.get, request, MigAutoscaler)

    def template(self, url: str) -> InstanceTemplate:
        parts = resource_path(url).split("/")
        scopes = dict(pairwise(parts))
        request = {"project": scopes.get("projects", self._location.project), "instance_template": parts[-1]}
        method = self._global_templates.get
        if "regions" in scopes:
            method, request = self._regional_templates.get, {**request, "region": scopes["regions"]}
        doing = f"read the instance template {parts[-1]}"
        return self._call(doing, "compute.instanceTemplates.get", method, request, InstanceTemplate)

    def machine_type(self, zone: str, name: str) -> MachineType:
        request = {"project": self._location.project, "zone": zone, "machine_type": name}
        doing = f"read the machine type {name}"
        return self._call(doing, "compute.machineTypes.get", self._machine_types.get, request, MachineType)

    def create_instances(self, group: str, names: Sequence[str]) -> None:
        body = self._body("create_instances", {"instances": [{"name": name} for name in names]})
        self._write(f"add VMs to {group}", self._managers.create_instances_unary, group, body)

    def delete_instances(self, group: str, vms: Sequence[Vm]) -> None:
        # Skipping VMs that are gone or going keeps a repeat from failing, and from lowering the target again.
        fields = {"instances": [vm.url for vm in vms], "skip_instances_on_validation_error": True}
        body = self._body("delete_instances", fields)
        self._write(f"delete VMs of {group}", self._managers.delete_instances_unary, group, body)

    def resize(self, group: str, size: int) -> None:
        self._write(f"resize {group}", self._managers.resize_unary, group, {"size": size})

    def finish_last_write(self, group: str) -> tuple[Error, ...]:
        """Wait for the group's unfinished operation, if it has one, and return that operation's errors."""
        patience = 2 * self._timeout
        deadline = time.monotonic() + patience
        while name := self._unfinished.get(group):
            request, doing = {**self._where, "operation": name}, f"follow operation {name} on {group}"
            permission = f"compute.{'region' if self._location.regional else 'zone'}Operations.get"
            try:
                operation = self._call(doing, permission, self._operations.wait, request, Operation, patience)
            except ProviderError as error:
                if isinstance(error, GoneError):
                    del self._unfinished[group]
                # Not of the same type, which would say that nothing changed or that the group is gone.
                raise UnfinishedError(str(error), code=error.code) from error
            if operation.status == "DONE":
                del self._unfinished[group]
                return operation.error.errors
            if time.monotonic() > deadline:
                raise UnfinishedError(f"operation {name} on {group} has not finished")
            time.sleep(0.1)
        return ()

    def forget_last_write(self, group: str) -> None:
        """For a write whose effect has been seen by other means."""
        self._unfinished.pop(group, None)

    def _write(self, doing: str, unary_method: Callable[..., Any], group: str, fields: dict[str, Any]) -> None:
        # Only the unary methods will do: the others return a future that polls Google whatever the endpoint.
        request = {**self._group(group), **fields, "request_id": str(uuid.uuid4())}
        operation = self._call(doing, _UPDATE, unary_method, request, Operation)
        errors = operation.error.errors
        if operation.status != "DONE":
            self._unfinished[group] = operation.name
            errors = self.finish_last_write(group)
        if errors:
            raise refusal(f"{doing} in {self._location.name}", _UPDATE, errors[0])

    def _call(
        self,
        doing: str,
        permission: str,
        method: Callable[..., Any],
        request: dict[str, Any],
        shape: type[T],
        timeout: float = 0,
    ) -> T:
        doing = f"{doing} in {self._location.name}"
        pauses, in_doubt = list(_RETRY_PAUSES), False
        while True:
            try:
                # Left to itself, the client retries some reads for ten minutes.
                reply = method(request=request, retry=None, timeout=timeout or self._timeout)
                fields = [_fields(item) for item in reply] if hasattr(type(reply), "pages") else _fields(reply)
                return msgspec.convert(fields, shape, strict=False)
            except (GoogleAPICallError, GoogleAuthError, OSError, ParseError, msgspec.ValidationError) as error:
                failure, status = _translated(doing, permission, error)
                # A write may have been carried out, and sending its request id again finds out. A read can wait.
                lost = "request_id" in request and type(failure) is ProviderError and not 400 <= status < 500
                in_doubt = in_doubt or lost
                if not pauses or not (lost or status >= 500 or isinstance(failure, ThrottledError)):
                    raise (UnfinishedError(str(failure), code=failure.code) if in_doubt else failure) from error
            time.sleep(pauses.pop(0) * random.uniform(0.5, 1))

    def _group(self, name: str) -> dict[str, Any]:
        return {**self._where, "instance_group_manager": name}

    def _body(self, method: str, fields: dict[str, Any]) -> dict[str, Any]:
        scope = "region_" if self._location.regional else ""
        return {f"{scope}instance_group_managers_{method}_request_resource": fields}


def _fields(message: Any) -> object:
    return message if isinstance(message, dict) else MessageToDict(type(message).pb(message))


def _translated(doing: str, permission: str, error: Exception) -> tuple[ProviderError, int]:
    """The failure, and its HTTP status if it has one."""
    if isinstance(error, GoogleAPICallError):
        status = error.code or 0
        return refusal(doing, permission, _reason(error), status), status
    if isinstance(error, RefreshError):
        return DeniedError(f"cannot {doing}: Google refused the credentials: {error}"), 0
    if isinstance(error, OSError | GoogleAuthError):
        return ProviderError(f"cannot {doing}: no answer ({type(error).__name__})"), 0
    return ProviderError(f"cannot {doing}: the answer makes no sense: {error}"), 0


def _reason(error: Any) -> Error:
    first: dict[str, str] = next(iter(error.errors), {})
    return Error(first.get("reason", ""), first.get("message") or error.message)
