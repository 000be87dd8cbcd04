"""Whether a Deployment lets a second copy of a pod run, from the object itself or from one of its ReplicaSets."""

from typing import Annotated

from msgspec import Meta, field

from trimtab.kube.decode.wire import Int32, Metadata, Wire
from trimtab.model.cluster.objects import STRATEGY_UNKNOWN, Deployment

# The Deployment controller writes these on a ReplicaSet whenever it scales it. They differ by maxSurge.
DESIRED_REPLICAS = "deployment.kubernetes.io/desired-replicas"
MAX_REPLICAS = "deployment.kubernetes.io/max-replicas"


class _RollingUpdate(Wire):
    max_surge: Int32 | Annotated[str, Meta(pattern=r"^[0-9]{1,10}%?$")] = "25%"


class _Strategy(Wire):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _DeploymentSpec(Wire):
    replicas: Int32 = 1
    strategy: _Strategy = field(default_factory=_Strategy)
    min_ready_seconds: Int32 = 0
    progress_deadline_seconds: Int32 = 600


class DeploymentObject(Wire):
    metadata: Metadata
    spec: _DeploymentSpec = field(default_factory=_DeploymentSpec)


def deployment(source: DeploymentObject) -> Deployment:
    metadata, spec = source.metadata, source.spec
    return Deployment(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        uid=metadata.uid,
        replicas=0 if metadata.deletion_timestamp else spec.replicas,
        no_surge=_why_no_surge(spec.strategy),
        min_ready_seconds=spec.min_ready_seconds,
        progress_deadline_seconds=spec.progress_deadline_seconds,
    )


def _why_no_surge(strategy: _Strategy) -> str | None:
    if strategy.type != "RollingUpdate":
        return f"its strategy is {strategy.type}"
    # Kubernetes rounds a percentage up.
    return None if int(str(strategy.rolling_update.max_surge).removesuffix("%")) > 0 else "its maxSurge is 0"


def deployment_behind(replica_set: Metadata, name: str, replicas: int) -> Deployment:
    """For dumps that hold no Deployments. A change of strategy shows here only after the next scaling or release."""
    desired, most = (replica_set.annotations.get(key, "") for key in (DESIRED_REPLICAS, MAX_REPLICAS))
    no_surge = None
    if not (desired and most):
        no_surge = STRATEGY_UNKNOWN
    elif most == desired:
        no_surge = "its strategy is Recreate, or its maxSurge is 0"
    return Deployment(namespace=replica_set.namespace or "default", name=name, replicas=replicas, no_surge=no_surge)
