"""Cluster API's objects, and the least that their CustomResourceDefinitions must say."""

from collections.abc import Mapping
from dataclasses import dataclass

from tests.support.objects import owned_by, resource, rule
from tests.support.real.api import Json

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"
DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
SCALABLE_KINDS = ("MachineDeployment", "MachineSet", "MachinePool")
TEMPLATE_KIND = "LoopbackMachineTemplate"


@dataclass(frozen=True)
class Dialect:
    """Builds objects in one API group and version."""

    group: str = "cluster.x-k8s.io"
    version: str = "v1beta2"

    @property
    def infrastructure_group(self) -> str:
        return f"infrastructure.{self.group}"

    @property
    def mark(self) -> str:
        """The annotation that makes a Machine the first to go."""
        return f"{self.group}/delete-machine"

    def path(self, kind: str, namespace: str = "") -> str:
        """A kind's collection, in one namespace or in all."""
        group = self.infrastructure_group if kind == TEMPLATE_KIND else self.group
        return f"/apis/{group}/{self.version}{namespace and f'/namespaces/{namespace}'}/{kind.lower()}s"

    def definitions(self) -> list[Json]:
        """For `Api.install`. They accept any fields."""
        status = {"status": {}}
        scale = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
        return [
            *(self._definition(self.group, kind, status | scale) for kind in SCALABLE_KINDS),
            self._definition(self.group, "Machine", status),
            self._definition(self.infrastructure_group, TEMPLATE_KIND, {}),
        ]

    def rights(self) -> list[Json]:
        """All that the provider may do, for `ControlPlane.user`."""
        return [
            rule(self.infrastructure_group, f"{TEMPLATE_KIND.lower()}s", "get list watch"),
            rule(self.group, "machinedeployments machinesets machinepools machines", "get list watch"),
            rule(self.group, "machines", "update"),
            rule(self.group, "machinedeployments/scale machinesets/scale machinepools/scale", "get patch"),
        ]

    def scalable(
        self,
        name: str,
        replicas: int = 0,
        *,
        kind: str = "MachineDeployment",
        namespace: str = "default",
        cluster: str = "test",
        bounds: tuple[object, object] | None = (0, 10),
        capacity: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Json:
        """A node group. `capacity` holds the capacity annotations by suffix, and by default 4 CPUs and 16Gi."""
        stated = {"cpu": "4", "memory": "16Gi"} if capacity is None else capacity
        size_key = f"{self.group}/cluster-api-autoscaler-node-group"
        annotated = {
            **({f"{size_key}-min-size": str(bounds[0]), f"{size_key}-max-size": str(bounds[1])} if bounds else {}),
            **{f"{CAPACITY}/{suffix}": value for suffix, value in stated.items()},
            **(annotations or {}),
        }
        selector = {DEPLOYMENT_NAME if kind == "MachineDeployment" else "member-of": name}
        reference = (
            {"apiVersion": f"{self.infrastructure_group}/{self.version}"}
            if self.version == "v1beta1"
            else {"apiGroup": self.infrastructure_group}
        )
        machine = {
            "clusterName": cluster,
            "bootstrap": {"dataSecretName": "none"},
            "infrastructureRef": reference | {"kind": TEMPLATE_KIND, "name": name},
        }
        spec = {
            "clusterName": cluster,
            "replicas": replicas,
            "template": {"metadata": {"labels": selector}, "spec": machine},
        }
        if kind != "MachinePool":
            spec["selector"] = {"matchLabels": selector}
        return self._object(kind, name, spec, namespace=namespace, annotations=annotated, labels=dict(labels or {}))

    def machine_set(self, deployment: Json, replicas: int, revision: int = 1) -> Json:
        """One revision of a MachineDeployment."""
        name = f"{deployment['metadata']['name']}-r{revision}"
        spec = {key: deployment["spec"][key] for key in ("clusterName", "selector", "template")} | {
            "replicas": replicas
        }
        return self._child(deployment, "MachineSet", name, spec, annotations={REVISION: str(revision)})

    def machine(self, owner: Json, name: str, **metadata: object) -> Json:
        """A Machine of a MachineSet or MachinePool, with no instance yet."""
        return self._child(owner, "Machine", name, dict(owner["spec"]["template"]["spec"]), **metadata)

    def template(
        self, name: str, *, namespace: str = "default", status: Json | None = None, **settings: object
    ) -> Json:
        """The infrastructure template of the group of this name. Keywords are its machines' settings."""
        spec = {"template": {"spec": settings}}
        made = resource(f"{self.infrastructure_group}/{self.version}", TEMPLATE_KIND, name, spec, namespace=namespace)
        return made | {"status": status or {}}

    def failure(self, message: str, reason: str) -> Json:
        """The status of a Machine that will never launch."""
        failed = {"failureMessage": message, "failureReason": reason}
        return failed | {"phase": "Failed"} if self.version == "v1beta1" else {"deprecated": {"v1beta1": failed}}

    def conditions(self, **statuses: bool) -> Json:
        """A status with new-style conditions, as in `conditions(UpToDate=False)`."""
        status = {"conditions": [{"type": kind, "status": str(holds)} for kind, holds in statuses.items()]}
        return {"v1beta2": status} if self.version == "v1beta1" else status

    def _child(self, owner: Json, kind: str, name: str, spec: Json, **metadata: object) -> Json:
        inherited = {"namespace": owner["metadata"]["namespace"], **owner["spec"]["template"]["metadata"]}
        return self._object(kind, name, spec, ownerReferences=owned_by(owner), **inherited, **metadata)

    def _object(self, kind: str, name: str, spec: Json, **metadata: object) -> Json:
        # The API server replaces this uid. Objects that never meet one need it to be owners.
        return resource(f"{self.group}/{self.version}", kind, name, spec, uid=f"{kind}-{name}", **metadata)

    def _definition(self, group: str, kind: str, subresources: Json) -> Json:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {
            "name": self.version,
            "served": True,
            "storage": True,
            "schema": schema,
            "subresources": subresources,
        }
        names = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
        return resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{names['plural']}.{group}", spec)
