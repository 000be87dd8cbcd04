"""Which of the controllers run, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import structlog

from trimtab.kube.api.watch import identity_of
from trimtab.kube.decode.wire import RawJson
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.sources.metrics_api import decode_eviction
from trimtab.rightsizing.sources.prometheus import Prometheus
from trimtab.rightsizing.usage.history import DEFAULT_WINDOW
from trimtab.rightsizing.usage.strategies import Strategy, cost
from trimtab.rightsizing.webhook.settings import WebhookSettings

log = structlog.get_logger()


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
    # trimtab's own.
    webhook: WebhookSettings | None = None

    @property
    def follows_vpas(self) -> bool:
        return self.recommender or self.updater or self.webhook is not None

    def decoders(self) -> dict[str, Callable[[RawJson], object]]:
        """For the cache that node scaling keeps, so that no kind is watched twice."""
        decoders = {**DECODERS, "Event": decode_eviction} if self.follows_vpas else {}
        return {kind: partial(_decoded_or_none, kind, decode) for kind, decode in decoders.items()}


def _decoded_or_none(kind: str, decode: Callable[[RawJson], object], raw: RawJson) -> object:
    try:
        return decode(raw)
    except Exception as error:
        # Node scaling may share this watch, and must not lose it to anything that goes wrong here.
        name = identity_of(raw).key
        log.warning("Right-sizing cannot read an object, and ignores it", kind=kind, name=name, error=str(error))
        return None
