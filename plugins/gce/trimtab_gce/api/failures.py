"""Compute Engine's error codes, as trimtab's typed failures."""

import re

from trimtab.plugin import (
    DeniedError,
    GoneError,
    LaunchFailure,
    NoCapacityError,
    ProviderError,
    ThrottledError,
)
from trimtab_gce.api.resources import Error, ManagedInstance

_OUT_OF_RESOURCES = ("RESOURCE_POOL_EXHAUSTED", "INSUFFICIENT_CAPACITY", "QUOTA")
_OTHER_LAUNCH_ERRORS = ("IP_SPACE_EXHAUSTED", "PERMISSIONS_ERROR", "CONDITION_NOT_MET")
_TRY_AGAIN = ("RATE_LIMIT_EXCEEDED", "RATE_EXCEEDED", "RESOURCE_NOT_READY")


def launch_failure(instance: ManagedInstance) -> LaunchFailure | None:
    """Why an instance that is being created has not come up. A lack of capacity is the cause most worth knowing."""
    if instance.instance_status == "RUNNING":
        return None
    # Once a VM has existed, an error of no known kind may be left over from something other than a launch.
    never_started = instance.instance_status in ("", "PROVISIONING", "STAGING")
    failures = [
        LaunchFailure(message=e.message or e.code, code=e.code, no_capacity=_among(e.code, _OUT_OF_RESOURCES))
        for e in instance.last_attempt.errors.errors
        if never_started or _among(e.code, _OUT_OF_RESOURCES + _OTHER_LAUNCH_ERRORS) or "eservation" in e.message
    ]
    return max(failures, key=lambda failure: failure.no_capacity, default=None)


def refusal(doing: str, permission: str, error: Error, status: int = 0) -> ProviderError:
    """The failure of a call that was answered with an HTTP `status`, or of the operation that it started."""
    # Calls say `rateLimitExceeded` where operations say `RATE_LIMIT_EXCEEDED`.
    code = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", error.code).upper()
    message = f"cannot {doing}: {error.message or code}"
    # Rate limits and quotas come as 403 too, so the code is read before the status.
    if status == 429 or _among(code, _TRY_AGAIN):
        return ThrottledError(message, code=code)
    if _among(code, _OUT_OF_RESOURCES):
        return NoCapacityError(message, code=code)
    if status in (401, 403) or code == "PERMISSIONS_ERROR":
        return DeniedError(f"{message} (the call needs the permission {permission})", code=code)
    if status == 404:
        return GoneError(message, code=code)
    return ProviderError(message, code=code)


def _among(code: str, kinds: tuple[str, ...]) -> bool:
    return any(kind in code for kind in kinds)
