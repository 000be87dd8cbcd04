"""Which of the controllers run, and how."""

from collections.abc import Callable
from dataclasses import dataclass

from trimtab.kube.decode.wire import RawJson
from trimtab.rightsizing.sources.kinds import watch_decoders
from trimtab.rightsizing.sources.prometheus import Prometheus
from trimtab.rightsizing.usage.history import DEFAULT_WINDOW
from trimtab.rightsizing.usage.strategies import Strategy, cost


@dataclass(frozen=True, kw_only=True)
class RightsizingSettings:
    recommender: bool = False
    updater: bool = False
    scaling_policies: bool = False
    # Only the VPA objects that name this recommender are advised on or applied.
    recommender_name: str = "default"
    strategy: Strategy = cost
    interval: float = 60
    window: float = DEFAULT_WINDOW
    prometheus: Prometheus | None = None
    # Where VPA's webhook keeps its Lease.
    vpa_namespace: str = "kube-system"

    def decoders(self) -> dict[str, Callable[[RawJson], object]]:
        """For the cache that node scaling keeps, so that no kind is watched twice."""
        return watch_decoders() if self.recommender or self.updater else {}
