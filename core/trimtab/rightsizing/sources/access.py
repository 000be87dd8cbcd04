"""Asking the API server for things that an installation may not have allowed, or installed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import structlog

from trimtab.kube.api.client import Client
from trimtab.kube.api.resources import API_RESOURCES, ApiResource, MissingRuleError
from trimtab.model.errors import KubeError, TrimtabError
from trimtab.rightsizing.hpa import HPA_VERSIONS
from trimtab.rightsizing.sources.metrics_api import POD_METRICS

log = structlog.get_logger()

_REPEAT_AFTER = 1800


@contextmanager
def listing(resource: ApiResource, verbs: str = "list, watch") -> Iterator[None]:
    try:
        with resource.needing(verbs):
            yield
    except KubeError as error:
        if error.status != 404:
            raise
        supplier = "metrics-server" if resource.api_version.startswith("metrics.") else "its CustomResourceDefinition"
        raise KubeError(f"{resource.path()} is not served: install {supplier}", status=404) from error


def read_metrics(client: Client) -> bytes:
    with listing(POD_METRICS, "list"):
        return client.read(POD_METRICS.path())


def hpa_version(client: Client) -> str:
    versions = [version["groupVersion"] for version in client.get("/apis/autoscaling")["versions"]]
    for version in HPA_VERSIONS:
        if version in versions:
            return version
    raise KubeError(f"the cluster serves neither {' nor '.join(HPA_VERSIONS)}")


def served(client: Client, kind: str) -> ApiResource:
    """At the version that this cluster has."""
    resource = API_RESOURCES[kind]
    return replace(resource, api_version=hpa_version(client)) if kind == "HorizontalPodAutoscaler" else resource


class Complaints:
    """Keeps a lasting problem from filling the log."""

    def __init__(self) -> None:
        self._made: dict[object, float] = {}

    def is_new(self, key: object) -> bool:
        now = time.monotonic()
        # Entries are in order of age.
        while self._made and now - self._made[oldest := next(iter(self._made))] > _REPEAT_AFTER:
            del self._made[oldest]
        if key in self._made:
            return False
        self._made[key] = now
        return True

    @contextmanager
    def outliving(self, consequence: str, **fields: object) -> Iterator[None]:
        """Log a failure of the block, and go on."""
        try:
            yield
        except TrimtabError as error:
            # A missing rule is one problem, however many objects it is met on.
            cause = str(error).partition("}")[0] if isinstance(error, MissingRuleError) else str(error)
            if self.is_new((consequence, cause)):
                log.warning(consequence, error=str(error), **fields)
