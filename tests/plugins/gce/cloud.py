"""Compute Engine's managed instance groups in memory, behaving as the API's reference describes."""

import itertools
from collections import Counter
from dataclasses import dataclass, field

PROJECT = "acme"
REGION = "us-central1"
ZONES = A, B, C = tuple(f"{REGION}-{letter}" for letter in "abc")
ROOT = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
STOCKOUT = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "message": "The zone does not have enough resources."}


def kube_env(**variables):
    joined = ";".join(f"{name}={value}" for name, value in variables.items())
    return f"CA_CERT: c2VjcmV0\nAUTOSCALER_ENV_VARS: {joined}\n"


def instance_template(name, machine_type="e2-standard-4", env=None, metadata=None, **properties):
    items = {"kube-env": kube_env() if env is None else env, **(metadata or {})}
    boot = {"boot": True, "initializeParams": {"diskSizeGb": "100", "sourceImage": "projects/cos/global/images/cos-1"}}
    metadata = {"items": [{"key": key, "value": value} for key, value in items.items() if value]}
    return {
        "name": name,
        "properties": {"machineType": machine_type, "metadata": metadata, "disks": [boot], **properties},
    }


@dataclass
class Vm:
    name: str
    zone: str
    template: str
    action: str = "CREATING"
    status: str = ""
    errors: list = field(default_factory=list)
    extra: dict = field(default_factory=dict)

    @property
    def provider_id(self):
        return f"gce://{PROJECT}/{self.zone}/{self.name}"

    @property
    def url(self):
        return f"{ROOT}/zones/{self.zone}/instances/{self.name}"

    def json(self):
        attempt = {"lastAttempt": {"errors": {"errors": self.errors}}} if self.errors else {}
        status = {"instanceStatus": self.status} if self.status else {}
        version = {"instanceTemplate": self.template}
        head = {"name": self.name, "instance": self.url, "currentAction": self.action, "version": version}
        return head | status | attempt | self.extra


class Mig:
    """Nothing launches or ends until `settle`. `extra` is laid over the manager's JSON."""

    def __init__(self, name, location, template, **extra):
        self.name, self.location, self.template, self.extra = name, location, template, extra
        self.regional = location == REGION
        self.zones = ZONES if self.regional else (location,)
        self.url = f"{ROOT}/{'regions' if self.regional else 'zones'}/{location}/instanceGroups/{name}"
        self.vms = {}
        self.launch_error = None
        # The VMs that a resize chose to delete.
        self.victims = []
        self._serial = itertools.count()

    @property
    def staying(self):
        return [vm for vm in self.vms.values() if vm.action != "DELETING"]

    @property
    def redistributes(self):
        return self.regional and self.extra.get("updatePolicy", {}).get("instanceRedistributionType") != "NONE"

    def json(self):
        actions = Counter(vm.action.lower() for vm in self.vms.values())
        status = {"isStable": actions.keys() <= {"none"}, "versionTarget": {"isReached": self._up_to_date()}}
        zones = [{"zone": f"{ROOT}/zones/{zone}"} for zone in self.zones]
        return {
            "name": self.name,
            "baseInstanceName": self.name,
            "targetSize": len(self.staying),
            "instanceTemplate": self.template,
            "versions": [{"instanceTemplate": self.template, "targetSize": {"calculated": len(self.staying)}}],
            "currentActions": actions,
            "status": status,
            **({"distributionPolicy": {"zones": zones}} if self.regional else {}),
            **self.extra,
        }

    def create(self, names):
        for name in names:
            zone = min(self.zones, key=lambda zone: sum(vm.zone == zone for vm in self.staying))
            self.vms[name] = Vm(name, zone, self.template)

    def resize(self, size):
        self.create([f"{self.name}-{next(self._serial):04}" for _ in range(size - len(self.staying))])
        # The worst that the API allows: running VMs go first.
        for vm in sorted(self.staying, key=lambda vm: vm.status == "RUNNING")[size:]:
            vm.action = "DELETING"
            self.victims.append(vm.name)

    def settle(self):
        """Launch what is being created and end what is being deleted. Returns both lists."""
        ended = [self.vms.pop(vm.name) for vm in list(self.vms.values()) if vm.action == "DELETING"]
        launched = []
        for vm in self.vms.values():
            if vm.action == "CREATING" and self.launch_error:
                vm.errors = [self.launch_error]
            elif vm.action == "CREATING":
                vm.action, vm.status, vm.errors = "NONE", "RUNNING", []
                launched.append(vm)
        return launched, ended

    def _up_to_date(self):
        return all(vm.template == self.template for vm in self.staying)
