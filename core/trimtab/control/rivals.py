"""Keeps trimtab from acting beside an autoscaler whose Lease is in another namespace, where no election can."""

import re
import time
from collections.abc import Callable, Sequence

import structlog

from trimtab.control.ports import Observer
from trimtab.kube.api.client import Client
from trimtab.kube.api.leaders import Leader, Leaders
from trimtab.kube.api.lease import LeaseSettings
from trimtab.model.errors import TrimtabError, ignoring
from trimtab.model.groups import NodeGroup
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot

log = structlog.get_logger()

_STATUS = "cluster-autoscaler-status"
# A group's line in the status, both in its YAML form and in the text of releases before 1.30.
_GROUP_NAME = re.compile(r"""^[ -]*[Nn]ame: +["']?(.+?)["']? *$""", re.MULTILINE)
_LISTING_SECONDS = 60
_REFUSED_SECONDS = 600


class Rivals(Observer):
    """Another autoscaler is a rival unless its status shows that it has only other groups, as of another cluster."""

    def __init__(self, client: Client, lease: LeaseSettings, groups: Callable[[], Sequence[NodeGroup]]) -> None:
        self._client, self._lease, self._list_groups = client, lease, groups
        self._leaders = Leaders(client, lease.name)
        self._ours: set[str] = set()
        self._list_at = self._look_at = 0.0

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        """From now on the loop says which groups are ours, and it alone calls the provider."""
        self._ours, self._list_at = set(plan.groups), float("inf")

    def wait_until_none(self) -> None:
        told = None
        while why := self._why_not_to_start():
            if why != told:
                log.warning("Standing by, so as not to act beside another autoscaler", why=(told := why))
            time.sleep(self._lease.retry_period)

    def find(self) -> str | None:
        """A rival, in words. Blocks, and raises TrimtabError if that cannot be told just now."""
        for leader in self._others():
            theirs = self._groups_of(leader)
            shared = sorted(theirs & set(map(_short, self._our_groups()))) if theirs else []
            if shared or not theirs:
                what = f"scales group {shared[0]} too" if shared else f"names no groups in a ConfigMap {_STATUS} there"
                return (
                    f"{leader.identity} holds the Lease {leader.namespace}/{leader.lease}, and {what}. Stop it, or "
                    f"share its Lease: --namespace={leader.namespace} --leader-elect-resource-name={leader.lease} "
                    "(in the chart, stateNamespace and leaseName)"
                )
        return None

    def _why_not_to_start(self) -> str | None:
        try:
            return self.find()
        except TrimtabError as error:
            return f"whether there is one cannot be told: {error}"

    def _others(self) -> list[Leader]:
        if time.monotonic() < self._look_at:
            return []
        with ignoring(403):
            return [leader for leader in self._leaders.now() if leader.namespace != self._lease.namespace]
        # Cluster Autoscaler's own role may not look, and whoever has that role has taken its place.
        if not self._look_at:
            log.warning("Autoscalers in other namespaces go unseen, without the RBAC rule `list` on `leases`")
        self._look_at = time.monotonic() + _REFUSED_SECONDS
        return []

    def _groups_of(self, leader: Leader) -> set[str]:
        with ignoring(403, 404):
            status = self._client.get(f"/api/v1/namespaces/{leader.namespace}/configmaps/{_STATUS}")
            return set(map(_short, _GROUP_NAME.findall(status.get("data", {}).get("status", ""))))
        return set()

    def _our_groups(self) -> set[str]:
        if time.monotonic() >= self._list_at:
            try:
                self._ours = {group.name for group in self._list_groups()}
            except Exception as error:
                raise TrimtabError(f"the provider could not list groups: {error}") from error
            self._list_at = time.monotonic() + _LISTING_SECONDS
        return self._ours


def _short(group: str) -> str:
    """One group may go by several URLs."""
    return group.rpartition("/")[2] if "://" in group else group
