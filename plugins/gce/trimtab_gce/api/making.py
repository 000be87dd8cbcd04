"""The further calls that find, make, change and delete groups and their templates."""

import time
import uuid
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from google.api_core.exceptions import from_http_response
from google.auth.transport.requests import AuthorizedSession
from google.cloud import compute_v1

from trimtab.plugin import GoneError, ThrottledError
from trimtab_gce.api.client import ComputeApi, UnfinishedError
from trimtab_gce.api.failures import refusal
from trimtab_gce.api.origin import NAME_PREFIX
from trimtab_gce.api.refs import Location, Mig, last_part, resource_path
from trimtab_gce.api.resources import InstanceTemplate, MachineType, Operation

Json = dict[str, Any]

# Making or deleting even an empty MIG can take a minute.
_PATIENCE_IN_TIMEOUTS = 12


class MakingApi(ComputeApi):
    """Copies travel as plain JSON: the client drops the fields that it does not know, and cannot send an empty list."""

    def __init__(self, location: Location, credentials: object, endpoint: str, timeout: float) -> None:
        super().__init__(location, credentials, endpoint, timeout)
        self._credentials = credentials
        self._endpoint = endpoint
        self._project = {"project": location.project}
        self._templates_path = f"projects/{location.project}/global/instanceTemplates"

    def every_manager(self) -> dict[Mig, str]:
        """All the project's MIGs, with their descriptions."""

        def flattened(**arguments: Any) -> Json:
            scopes = self._managers_of_any_zone.aggregated_list(**arguments)
            return {
                f"{scope}/{m.name}": m.description for scope, found in scopes for m in found.instance_group_managers
            }

        request = self._project
        listed = self._call("list all groups", "compute.instanceGroupManagers.list", flattened, request, dict[str, str])
        return {
            Mig(Location(self._location.project, place, scope == "regions"), name): description
            for key, description in listed.items()
            for scope, place, name in [key.split("/")]
        }

    def machine_types(self) -> list[MachineType]:
        method = self._machine_types.list
        return self._call("list the machine types", "compute.machineTypes.list", method, self._where, list[MachineType])

    def whole_template(self, url: str) -> Json:
        doing, method = f"read the instance template {last_part(url)}", self._plain("GET", resource_path(url))
        return self._call(doing, "compute.instanceTemplates.get", method, {}, Json)

    def templates_named(self, prefix: str = NAME_PREFIX) -> list[InstanceTemplate]:
        request, method = self._project | {"filter": f'name eq "{prefix}.*"'}, self._global_templates.list
        return self._call(
            "list the templates", "compute.instanceTemplates.list", method, request, list[InstanceTemplate]
        )

    def template_url(self, name: str) -> str:
        return f"https://www.googleapis.com/compute/v1/{self._templates_path}/{name}"

    def insert_template(self, template: Json) -> None:
        doing, method = f"create the template {template['name']}", self._plain("POST", self._templates_path, template)
        self._change(doing, "compute.instanceTemplates.create", method, {}, scope="global")

    def delete_template(self, name: str) -> None:
        request, method = self._project | {"instance_template": name}, self._global_templates.delete_unary
        self._change(f"delete the template {name}", "compute.instanceTemplates.delete", method, request, scope="global")

    def insert_manager(self, manager: Json) -> None:
        method = self._plain("POST", f"{self._location}/instanceGroupManagers", manager)
        self._change(f"create {manager['name']}", "compute.instanceGroupManagers.create", method, {})

    def patch_manager(self, group: str, changes: Json) -> None:
        method = self._plain("PATCH", f"{self._location}/instanceGroupManagers/{group}", changes)
        self._change(f"update {group}", "compute.instanceGroupManagers.update", method, {})

    def delete_manager(self, group: str) -> None:
        method = self._managers.delete_unary
        self._change(f"delete {group}", "compute.instanceGroupManagers.delete", method, self._group(group))

    def _change(
        self, doing: str, permission: str, method: Callable[..., Any], request: Json, scope: str = "zone"
    ) -> None:
        operation = self._call(doing, permission, method, request | {"request_id": str(uuid.uuid4())}, Operation)
        patience = _PATIENCE_IN_TIMEOUTS * self._timeout
        deadline = time.monotonic() + patience
        operations, where = (
            (self._global_operations, self._project) if scope == "global" else (self._operations, self._where)
        )
        follow = partial(
            self._call, f"follow the operation to {doing}", f"compute.{scope}Operations.get", operations.wait
        )
        while operation.status != "DONE":
            if time.monotonic() > deadline:
                raise UnfinishedError(f"the operation to {doing} has not finished")
            try:
                operation = follow({**where, "operation": operation.name}, Operation, patience)
            except (GoneError, ThrottledError) as error:
                # Their types would say that the resource is gone, or that nothing has changed.
                raise UnfinishedError(str(error), code=error.code) from error
            time.sleep(0 if operation.status == "DONE" else 0.1)
        if errors := operation.error.errors:
            raise refusal(f"{doing} in {self._location.name}", permission, errors[0])

    def _plain(self, verb: str, path: str, body: Json | None = None) -> Callable[..., Json]:
        """Called as the client's own methods are."""

        def send(request: Json, retry: None, timeout: float) -> Json:
            url = f"{self._endpoint or 'https://compute.googleapis.com'}/compute/v1/{path}"
            params = {"requestId": request.get("request_id")}
            response = self._session.request(verb, url, params=params, json=body, timeout=timeout)
            if response.status_code >= 400:
                raise from_http_response(response)
            answer: Json = response.json()
            return answer

        return send

    @cached_property
    def _session(self) -> Any:
        return AuthorizedSession(self._credentials)

    @cached_property
    def _global_operations(self) -> Any:
        return compute_v1.GlobalOperationsClient(**self._options)

    @cached_property
    def _managers_of_any_zone(self) -> Any:
        return compute_v1.InstanceGroupManagersClient(**self._options)

    @property
    def _options(self) -> Json:
        return {"credentials": self._credentials, "client_options": {"api_endpoint": self._endpoint or None}}
