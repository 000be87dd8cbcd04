"""Groups on AWS and GCP machine templates, and a stand-in that serves their copies too."""

from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.cluster_api.objects import TEMPLATE_KIND
from tests.support.objects import rule
from trimtab_aws.catalog.ec2 import built_in_types

KINDS = ("AWSMachineTemplate", "GCPMachineTemplate", "AzureMachineTemplate")
ZONE = "us-east-1a"


def making_rights(dialect, *, writes="create update delete"):
    templates = " ".join(f"{kind.lower()}s" for kind in KINDS)
    reading = [*dialect.rights(), rule(dialect.infrastructure_group, templates, "get list watch")]
    return reading + (
        [
            rule(dialect.group, "machinedeployments", writes),
            rule(dialect.infrastructure_group, templates, "create delete"),
        ]
        if writes
        else []
    )


class CloudyClusterApi(ClusterApi):
    """A node is as large as its template's EC2 type. MachineSets go with their MachineDeployment."""

    def __enter__(self):
        super().__enter__()
        if not self.api.find(self.templates_path()):
            self.api.install(*(self.dialect._definition(self.dialect.infrastructure_group, kind, {}) for kind in KINDS))
        for kind in KINDS:
            self.api.delete(self.templates_path(kind))
        return self

    def templates_path(self, kind=KINDS[0]):
        return self.dialect.path(TEMPLATE_KIND, "default").replace(TEMPLATE_KIND.lower(), kind.lower())

    def template(self, name, kind=KINDS[0], **machine):
        return self.api.create(self.dialect.template(name, **{"instanceType": "m6i.large", **machine}) | {"kind": kind})

    def source(self, name="web", replicas=0, *, template_kind=KINDS[0], machine=None, **options):
        self.template(name, template_kind, **(machine or {}))
        group = self.dialect.scalable(name, replicas, **{"capacity": {}, **options})
        group["spec"]["template"]["spec"]["failureDomain"] = ZONE
        group["spec"]["template"]["spec"]["infrastructureRef"]["kind"] = template_kind
        group = self.api.create(group)
        self.wait_for(group, replicas)
        return group

    def new_image(self, source, name, **machine):
        self.template(name, **machine)
        self.api.patch(source, {"spec": {"template": {"spec": {"infrastructureRef": {"name": name}}}}})

    def deployment(self, group):
        return self.api.find(f"{self.dialect.path('MachineDeployment', 'default')}/{group.name.rpartition('/')[2]}")

    def machine_of(self, deployment):
        reference = deployment["spec"]["template"]["spec"]["infrastructureRef"]
        return self.api.get(f"{self.templates_path(reference['kind'])}/{reference['name']}")["spec"]["template"]["spec"]

    def made(self):
        """The names of the marked MachineDeployments, and of the marked templates."""
        paths = (self.dialect.path("MachineDeployment"), self.templates_path())
        return tuple(
            [obj["metadata"]["name"] for obj in self.api.items(p, labelSelector="trimtab.dev/made")] for p in paths
        )

    def _reconcile_deployment(self, seen):
        if isinstance(seen, dict) and not self.api.find(seen):
            for machine_set in self._sets_of(seen):
                self.api.delete(machine_set)
        super()._reconcile_deployment(seen)

    def _node(self, name, group):
        instance_type = self.machine_of(group)["instanceType"]
        size = built_in_types()[instance_type].allocatable()
        labels = {"node.kubernetes.io/instance-type": instance_type, "topology.kubernetes.io/zone": ZONE}
        return objects.node(
            name, cpu=f"{size['cpu']}m", memory=str(size["memory"]), labels=labels, provider_id=f"loopback:///{name}"
        )
