"""Whether EKS or an instance refresh is replacing a group's instances, from what Cluster Autoscaler's role can read."""

import math

from trimtab.plugin import DeniedError, ProviderError
from trimtab_aws import keys
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background, Lookups
from trimtab_aws.groups.activities import is_under_way, recent_activities
from trimtab_aws.groups.cache import ObservedAsg
from trimtab_aws.groups.writes import SETTLING_SECONDS
from trimtab_aws.templates.managed import ManagedGroup

# How long a rollout may go without a sign. EKS allows 15 minutes each for a node to join and for one to drain.
_LONGEST_STEP_SECONDS = 30 * 60
# A refresh that has instances left to replace may also rest at a checkpoint, for an hour by default.
_LONGEST_REST_SECONDS = _LONGEST_STEP_SECONDS + 3600


class Rollouts:
    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._clock = background.clock
        # A refresh shows in the group's instances, so its activities are read again only when those are disturbed.
        self._refreshes = Lookups(
            background,
            self._last_refresh,
            good_for=self._good_for,
            per_minute=4,
            if_missing="Scaling activities could not be read, so an instance refresh is inferred from the instances",
        )

    def get(self, seen: ObservedAsg, managed: ManagedGroup | None, *, outdated: bool) -> str | None:
        """`outdated` says that some instances are not what the group would launch today."""
        updating = managed.updating if managed else None
        if updating:
            return "EKS is updating the managed node group"
        if not seen.asg.nodes:
            return None
        now = self._clock()
        # Nothing is known of the time before the group was first seen.
        suspect = outdated and now < max(seen.disturbed_at, seen.first_seen) + _LONGEST_STEP_SECONDS
        if suspect and updating is None and keys.EKS_NODEGROUP_TAG in seen.asg.tags:
            return "it has outdated instances, and EKS may be replacing them; allow eks:DescribeNodegroup to tell"
        try:
            refreshed_at = self._refreshes.get((seen.asg.name, seen.disturbed_at))
        except DeniedError as error:
            return f"it has outdated instances, and a refresh may be replacing them: {error}" if suspect else None
        except ProviderError as error:
            return f"an instance refresh cannot yet be ruled out: {error}"
        if now < refreshed_at + (_LONGEST_REST_SECONDS if outdated else _LONGEST_STEP_SECONDS):
            return "an instance refresh has lately been replacing its instances"
        return None

    def _good_for(self, key: tuple[str, float], refreshed_at: float) -> float:
        # The activity behind a disturbance may show later than the disturbance, and one that is under way may last.
        latest = max(key[1], refreshed_at)
        return SETTLING_SECONDS if self._clock() < latest + SETTLING_SECONDS else math.inf

    def _last_refresh(self, key: tuple[str, float]) -> float:
        now = self._clock()
        times = (
            now if is_under_way(activity) else (activity.get("EndTime") or activity["StartTime"]).timestamp()
            for activity in recent_activities(self._api, key[0], now - _LONGEST_REST_SECONDS)
            if "instance refresh" in activity.get("Cause", "").lower()
        )
        return next(times, -math.inf)
