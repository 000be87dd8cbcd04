"""How long a node must wait before it may go."""

from trimtab.clusterstate.state import ClusterState
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Timers
from trimtab.model.times import format_duration
from trimtab.planning.disruption.candidates import Candidate


def still_waiting(candidate: Candidate, cluster_state: ClusterState) -> Kept | None:
    if candidate.is_consolidated and consolidate_after(candidate) == float("inf"):
        return Kept(Cause.STOPPED, "its policy's consolidateAfter is Never")
    timers = cluster_state.history.timers
    if timers is None or _is_rolled_back(candidate, cluster_state):
        return None
    until, message = max(_own_wait(candidate, cluster_state, timers), *_cooldowns(candidate, cluster_state, timers))
    return Kept(Cause.WAITING, message, until=until) if cluster_state.clock.before(until) else None


def in_cooldown(cluster_state: ClusterState) -> bool:
    settings, timers = cluster_state.settings, cluster_state.history.timers or Timers()
    delays = (
        (timers.last_scale_up, settings.scale_down_delay_after_add),
        (timers.last_removal, settings.scale_down_delay_after_delete),
        (timers.last_removal_failure, settings.scale_down_delay_after_failure),
    )
    ends = (time + delay for times, delay in delays for time in times.values())
    return not settings.scale_down_delay_type_local and cluster_state.clock.before(max(ends, default=0))


def _is_rolled_back(candidate: Candidate, cluster_state: ClusterState) -> bool:
    """Whether it was bought for a batch that could not be met whole, and has stayed empty."""
    failed = (attempt for attempt in cluster_state.history.attempts.values() if attempt.failure)
    return not candidate.movers and any(attempt.covers(candidate.node, candidate.group.name) for attempt in failed)


def _own_wait(candidate: Candidate, cluster_state: ClusterState, timers: Timers) -> tuple[float, str]:
    settings, options, now = cluster_state.settings, candidate.group.group.options, cluster_state.clock.now
    if candidate.is_consolidated:
        wait = consolidate_after(candidate)
        since = timers.last_pod_change.get(candidate.name, now)
        return since + wait, f"its pods changed less than {format_duration(wait)} ago"
    if candidate.reason is Reason.UNREADY:
        own, default = options.unready_time, settings.scale_down_unready_time
    else:
        own, default = options.unneeded_time, settings.scale_down_unneeded_time
    wait = default if own is None else own
    return timers.unneeded_since.get(
        candidate.name, now
    ) + wait, f"it is unneeded, but not yet for {format_duration(wait)}"


def _cooldowns(candidate: Candidate, cluster_state: ClusterState, timers: Timers) -> list[tuple[float, str]]:
    settings, after_add = cluster_state.settings, cluster_state.settings.scale_down_delay_after_add
    local = local_add = settings.scale_down_delay_type_local
    if candidate.is_consolidated and not settings.scale_down_delay_after_add_is_set:
        after_add, local_add = min(after_add, consolidate_after(candidate)), True
    found = []
    for times, delay, own_group_only, event in (
        (timers.last_scale_up, after_add, local_add, "a scale-up"),
        (timers.last_removal, settings.scale_down_delay_after_delete, local, "a removal"),
        (timers.last_removal_failure, settings.scale_down_delay_after_failure, local, "a failed removal"),
    ):
        last = times.get(candidate.group.name) if own_group_only else max(times.values(), default=None)
        found.append((0 if last is None else last + delay, f"removals rest for {format_duration(delay)} after {event}"))
    return found


def consolidate_after(candidate: Candidate) -> float:
    """A group's own unneeded time outranks its policy."""
    own = candidate.group.group.options.unneeded_time
    return own if own is not None else candidate.policy.consolidate_after if candidate.policy else 0
