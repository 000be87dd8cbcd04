"""Where the API serves each kind that trimtab uses, and the RBAC rules that it takes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from trimtab.model.cluster import batch, devices, objects
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import KubeError
from trimtab.model.frozen import EMPTY
from trimtab.model.settings import Settings

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_PRIORITIES = "metadata.name=cluster-autoscaler-priority-expander"
_DRA, _DRA_SWITCH = "resource.k8s.io/v1", "enable_dynamic_resource_allocation"

REQUIRED_KINDS = ("Pod", "Node")
# With one of these missing, a removal could look safe when it is not: an absent node's instance looks abandoned, and
# a pod seems free to leave the zone or the node that its volume is on.
GUARD_KINDS = ("Node", "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume")


class MissingRuleError(KubeError):
    """The API server refused a request for want of an RBAC rule, which the message names."""


@dataclass(frozen=True)
class ApiResource:
    # A custom resource that planning reads has its group too, as in `Widget.example.com`.
    kind: str
    api_version: str
    # With any subresource, as in `pods/resize`.
    plural: str
    # None for a kind that planning does not read.
    decodes_to: type | None = None
    # These two narrow down which of its objects are read.
    params: Mapping[str, str] = EMPTY
    namespace: str = ""
    # For a kind that many clusters lack: the switch in `Settings` under which it is read.
    feature: str = ""
    # It is watched only once one of these kinds, which come before it in the table, has been listed.
    needed_by: tuple[str, ...] = ()

    @property
    def root(self) -> str:
        return "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"

    @property
    def is_of_dra(self) -> bool:
        return self.api_version == _DRA

    def path(self, namespace: str = "", name: str = "") -> str:
        plural, _, subresource = self.plural.partition("/")
        namespace = namespace or self.namespace
        return "/".join(filter(None, [self.root, namespace and f"namespaces/{namespace}", plural, name, subresource]))

    def subresource(self, name: str) -> "ApiResource":
        return replace(self, plural=f"{self.plural}/{name}")

    def rule(self, verbs: str, name: str = "") -> str:
        group = self.api_version.rpartition("/")[0]
        names = f"resourceNames: [{name}], " if name else ""
        return f'{{apiGroups: ["{group}"], resources: [{self.plural}], {names}verbs: [{verbs}]}}'

    @contextmanager
    def needing(self, verbs: str) -> Iterator[None]:
        """Name the RBAC rule in a refusal. Quotas and admission webhooks answer 403 too, but in other words."""
        try:
            yield
        except KubeError as error:
            if error.status == 403 and " cannot " in str(error) and " in API group " in str(error):
                raise MissingRuleError(f"add the RBAC rule {self.rule(verbs)}: {error}", status=403) from error
            raise


_TABLE = (
    ApiResource("Pod", "v1", "pods", Pod, {"fieldSelector": UNFINISHED}),
    ApiResource("Node", "v1", "nodes", Node),
    ApiResource("Namespace", "v1", "namespaces", objects.Namespace),
    ApiResource("ConfigMap", "v1", "configmaps", objects.ConfigMap, {"fieldSelector": _PRIORITIES}),
    ApiResource("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", objects.DisruptionBudget),
    ApiResource("DaemonSet", "apps/v1", "daemonsets", objects.Controller),
    ApiResource("Deployment", "apps/v1", "deployments", objects.Deployment),
    ApiResource("ReplicaSet", "apps/v1", "replicasets", objects.Controller),
    ApiResource("StatefulSet", "apps/v1", "statefulsets", objects.Controller),
    ApiResource("Job", "batch/v1", "jobs", objects.Controller),
    ApiResource("ReplicationController", "v1", "replicationcontrollers", objects.Controller),
    ApiResource("LimitRange", "v1", "limitranges", objects.DefaultRequests),
    ApiResource("RuntimeClass", "node.k8s.io/v1", "runtimeclasses", objects.RuntimeClass),
    ApiResource("PersistentVolumeClaim", "v1", "persistentvolumeclaims", objects.Claim),
    ApiResource("PersistentVolume", "v1", "persistentvolumes", objects.Volume),
    ApiResource("StorageClass", "storage.k8s.io/v1", "storageclasses", objects.StorageClass),
    ApiResource("CSINode", "storage.k8s.io/v1", "csinodes", objects.CsiNode),
    ApiResource("CSIDriver", "storage.k8s.io/v1", "csidrivers", objects.CsiDriver),
    ApiResource("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", objects.StorageCapacity),
    ApiResource("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", objects.VolumeAttachment),
    ApiResource("DeviceClass", _DRA, "deviceclasses", devices.DeviceClass, feature=_DRA_SWITCH),
    ApiResource("DeviceTaintRule", _DRA, "devicetaintrules", devices.DeviceTaintRule, feature=_DRA_SWITCH),
    ApiResource("ResourceSlice", _DRA, "resourceslices", devices.ResourceSlice, feature=_DRA_SWITCH),
    ApiResource("ResourceClaim", _DRA, "resourceclaims", devices.ResourceClaim, feature=_DRA_SWITCH),
    ApiResource(
        "ResourceClaimTemplate", _DRA, "resourceclaimtemplates", devices.ResourceClaimTemplate, feature=_DRA_SWITCH
    ),
    ApiResource("CronJob", "batch/v1", "cronjobs"),
    ApiResource(
        batch.REQUEST_KIND,
        "autoscaling.x-k8s.io/v1",
        "provisioningrequests",
        batch.ProvisioningRequest,
        feature="enable_provisioning_requests",
    ),
    ApiResource(
        batch.BUFFER_KIND,
        "autoscaling.x-k8s.io/v1beta1",
        "capacitybuffers",
        batch.CapacityBuffer,
        feature="reads_buffers",
    ),
    ApiResource(
        "PodTemplate",
        "v1",
        "podtemplates",
        batch.PodTemplate,
        feature="reads_pod_templates",
        needed_by=(batch.REQUEST_KIND, batch.BUFFER_KIND),
    ),
    ApiResource(
        "ResourceQuota",
        "v1",
        "resourcequotas",
        batch.Quota,
        feature="capacity_buffer_controller_enabled",
        needed_by=(batch.BUFFER_KIND,),
    ),
    *(
        ApiResource(kind, api_version, "podgroups", batch.PodGroup, feature="enable_gangs")
        for kind, api_version in (
            ("PodGroup", f"{batch.KUBERNETES}/v1alpha2"),
            (f"PodGroup.{batch.COSCHEDULING}", f"{batch.COSCHEDULING}/v1alpha1"),
            (f"PodGroup.{batch.VOLCANO}", f"{batch.VOLCANO}/v1beta1"),
        )
    ),
    ApiResource("Event", "v1", "events", params={"fieldSelector": "reason=Evicted"}),
    ApiResource("Lease", "coordination.k8s.io/v1", "leases"),
    ApiResource("PodMetrics", "metrics.k8s.io/v1beta1", "pods"),
    ApiResource("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers"),
    ApiResource("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers"),
    ApiResource("VerticalPodAutoscalerCheckpoint", "autoscaling.k8s.io/v1", "verticalpodautoscalercheckpoints"),
    ApiResource("ScalingPolicy", "trimtab.dev/v1alpha1", "scalingpolicies"),
)
API_RESOURCES = {resource.kind: resource for resource in _TABLE}


def switched_off(settings: Settings) -> frozenset[str]:
    """The kinds that are not to be asked for."""
    return frozenset(each.kind for each in _TABLE if each.feature and not getattr(settings, each.feature))


def api_resources(namespace: str, without: frozenset[str] = frozenset()) -> list[ApiResource]:
    """Those that planning reads. `namespace` is where the priority expander's ConfigMap is."""
    read = (resource for resource in _TABLE if resource.decodes_to and resource.kind not in without)
    return [replace(each, namespace=namespace) if each.kind == "ConfigMap" else each for each in read]
