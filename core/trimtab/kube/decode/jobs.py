"""What a Job's controller would do about a pod that is evicted."""

from datetime import datetime

from msgspec import field

from trimtab.kube.decode.wire import Int32, Int64, Wire
from trimtab.model.cluster.objects import JobLimits

_DEFAULT_BACKOFF_LIMIT = 6
_ENDINGS = ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
# Of a container that is ended by SIGKILL or SIGTERM.
_EXIT_CODES_OF_EVICTION = {137, 143}


class _JobCondition(Wire):
    type: str = ""
    status: str = "True"


class _ExitCodes(Wire):
    operator: str = "In"
    values: tuple[Int32, ...] = ()


class _FailureRule(Wire):
    action: str = ""
    on_exit_codes: _ExitCodes | None = None
    on_pod_conditions: tuple[_JobCondition, ...] = ()


class _FailurePolicy(Wire):
    rules: tuple[_FailureRule, ...] = ()


class JobSpec(Wire):
    parallelism: Int32 = 1
    completions: Int32 | None = None
    suspend: bool = False
    backoff_limit: Int32 | None = None
    backoff_limit_per_index: Int32 | None = None
    active_deadline_seconds: Int64 | None = None
    pod_failure_policy: _FailurePolicy | None = None


class _Uncounted(Wire):
    failed: tuple[str, ...] = ()


class JobStatus(Wire):
    failed: Int32 = 0
    succeeded: Int32 = 0
    start_time: datetime | None = None
    uncounted_terminated_pods: _Uncounted = field(default_factory=_Uncounted)
    conditions: tuple[_JobCondition, ...] = ()


def job_limits(spec: JobSpec, status: JobStatus) -> JobLimits:
    actions = _actions_on_eviction(spec.pod_failure_policy.rules if spec.pod_failure_policy else ())
    counted, limit, per_index = actions != {"Ignore"}, spec.backoff_limit, spec.backoff_limit_per_index
    if limit is None and per_index is None:
        limit = _DEFAULT_BACKOFF_LIMIT
    failed = status.failed + len(status.uncounted_terminated_pods.failed)
    started, allowed = status.start_time, spec.active_deadline_seconds
    return JobLimits(
        refusal=_refusal(spec, status, actions),
        retries=max(limit - failed, 0) if counted and limit is not None else None,
        retries_per_index=per_index if counted else None,
        deadline=started.timestamp() + allowed if started and allowed is not None else None,
    )


def _refusal(spec: JobSpec, status: JobStatus, actions: set[str]) -> str | None:
    if spec.suspend:
        return "is suspended"
    if any(each.type in _ENDINGS and each.status == "True" for each in status.conditions):
        return "is ending"
    if spec.completions is None and status.succeeded:
        return "has a pod that succeeded and no number of completions"
    if fatal := sorted(actions - {"Ignore", "Count"}):
        return f"has a podFailurePolicy that answers an eviction with {fatal[0]}"
    return None


def _actions_on_eviction(rules: tuple[_FailureRule, ...]) -> set[str]:
    """The first rule that matches decides. The pod's condition is certain, but its exit code is not."""
    possible = set[str]()
    for rule in rules:
        if _JobCondition("DisruptionTarget") in rule.on_pod_conditions:
            return possible | {rule.action}
        if codes := rule.on_exit_codes:
            listed = _EXIT_CODES_OF_EVICTION.intersection(codes.values)
            if listed if codes.operator == "In" else listed != _EXIT_CODES_OF_EVICTION:
                possible.add(rule.action)
    return possible | {"Count"}
