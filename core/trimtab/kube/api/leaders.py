"""Finds the autoscalers that are at work in a cluster, by their Leases in any namespace."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from msgspec import field

from trimtab.kube.api.client import Client
from trimtab.kube.api.lease import LeaseSettings
from trimtab.kube.decode.wire import Metadata, Reader, Wire

_ALL_LEASES = "/apis/coordination.k8s.io/v1/leases"
# Another machine's clock is believed only when it says that a Lease lapsed longer ago than this.
_CLOCK_SKEW = 60


class _LeaseSpec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: datetime | None = None


class _LeaseObject(Wire):
    metadata: Metadata
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


_read = Reader(_LeaseObject)


@dataclass(frozen=True)
class Leader:
    namespace: str
    lease: str
    identity: str

    @property
    def is_trimtab(self) -> bool:
        """Cluster Autoscaler goes by its host name alone, which holds no underscore."""
        return bool(re.search(r"_[0-9a-f]{8}$", self.identity))


class Leaders:
    """Looks at the Leases of Cluster Autoscaler's name, and of `lease`."""

    def __init__(self, client: Client, lease: str) -> None:
        self._client, self._names = client, sorted({LeaseSettings.name, lease})
        # As in an election, a holder's time runs from when its record was last seen to change.
        self._seen: dict[tuple[str, str], tuple[_LeaseSpec, float]] = {}

    def now(self) -> list[Leader]:
        """Raises KubeError."""
        return [
            Leader(lease.metadata.namespace, lease.metadata.name, lease.spec.holder_identity)
            for lease in self._leases()
            if self._is_held(lease)
        ]

    def _leases(self) -> Iterable[_LeaseObject]:
        for name in self._names:
            yield from map(_read, self._client.items(_ALL_LEASES, {"fieldSelector": f"metadata.name={name}"}))

    def _is_held(self, lease: _LeaseObject) -> bool:
        key, spec = (lease.metadata.namespace, lease.metadata.name), lease.spec
        if key not in self._seen or self._seen[key][0] != spec:
            lapsed_for = (
                time.time() - spec.renew_time.timestamp() - spec.lease_duration_seconds if spec.renew_time else 0
            )
            long_lapsed = key not in self._seen and lapsed_for > _CLOCK_SKEW
            self._seen[key] = spec, time.monotonic() + (0 if long_lapsed else spec.lease_duration_seconds)
        return bool(spec.holder_identity) and time.monotonic() < self._seen[key][1]
