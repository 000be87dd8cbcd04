"""The loopback Compute Engine, with the calls that make, change and delete groups and templates."""

import json
import re

from google.cloud import compute_v1

from tests.plugins.gce.cloud import PROJECT, ROOT, A, Mig, kube_env
from tests.plugins.gce.server import Compute, RefusalError, _found
from trimtab_gce.catalog.facts import shipped

SOLD = (
    *("e2-standard-4", "e2-highcpu-8", "n2-highmem-2", "n2d-standard-16", "t2a-standard-4", "g2-standard-4"),
    *("c3-standard-4", "c3-standard-4-lssd", "c3-highcpu-192-metal", "n4-standard-4", "c4-highcpu-8"),
)
_PROJECT = f"/compute/v1/projects/{PROJECT}"
_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def _machine_type(name):
    facts = shipped().machines[name]
    return {
        "guestCpus": facts.cpus,
        "memoryMb": facts.memory_mib,
        "architecture": {"amd64": "X86_64", "arm64": "ARM64"}[facts.architecture],
        "accelerators": [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}] * facts.gpus,
        "bundledLocalSsds": {"partitionCount": int("lssd" in name)},
    }


class MakingCompute(Compute):
    """These writes take effect at once, and their operations end when waited for."""

    def __init__(self):
        super().__init__()
        self.machine_types = {name: _machine_type(name) for name in SOLD}
        # Types and zones.
        self.unsold = set()
        # VMs that went with their group.
        self.victims = []

    def image(self, name, *args, variables=None, metadata=None, **properties):
        metadata = {"cluster-name": "test", **(metadata or {})}
        return self.template(name, *args, env=kube_env(**(variables or {})), metadata=metadata, **properties)

    def source(self, name="web", location=A, size=0, template=None, **extra):
        return self.mig(name, location, size, template or self.image(f"{name}-v1"), **extra)

    def made(self):
        """The names of the groups, and of the templates, that bear the mark."""
        everything = ([mig.json() for mig in self.migs.values()], self.templates.values())
        return tuple([each["name"] for each in kind if "trimtab" in each.get("description", "")] for kind in everything)

    def mig_of(self, group):
        return next(mig for mig in self.migs.values() if mig.url == group.name)

    def properties_of(self, mig):
        return self.templates[mig.template.removeprefix(f"{ROOT}/")]["properties"]

    def _route(self, request):
        managers, templates = rf"{_PROJECT}/zones/([^/]+)/instanceGroupManagers", f"{_PROJECT}/global/instanceTemplates"
        reads = {
            f"GET {_PROJECT}/aggregated/instanceGroupManagers": self._every_manager,
            rf"GET {_PROJECT}/zones/([^/]+)/machineTypes": lambda zone: self._page(request, "items", self._sold(zone)),
            f"GET {templates}": lambda: self._page(request, "items", self._templates_matching(request.query["filter"])),
            rf"POST {_PROJECT}/global/operations/([^/]+)/wait": self._wait,
        }
        writes = {
            f"POST {templates}": lambda: self._insert_template(request.body),
            rf"DELETE {templates}/([^/]+)": self._delete_template,
            f"POST {managers}": lambda zone: self._insert_manager(zone, request.body),
            rf"PATCH {managers}/([^/]+)": lambda *key: self._configure(_found(self.migs, key), request.body),
            rf"DELETE {managers}/([^/]+)": self._delete_manager,
        }
        for pattern, handle in (reads | writes).items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                if pattern in reads:
                    return handle(*match.groups())
                operation = f"operation-{request.query['requestId']}"
                if operation not in self._operations:
                    handle(*match.groups())
                    self._operations[operation] = {}
                return {"name": operation, "status": "RUNNING"}
        return super()._route(request)

    def _every_manager(self):
        scopes = {}
        for mig in self.migs.values():
            scope = f"{'regions' if mig.regional else 'zones'}/{mig.location}"
            scopes.setdefault(scope, {"instanceGroupManagers": []})["instanceGroupManagers"].append(mig.json())
        return {"items": scopes}

    def _sold(self, zone):
        return [{"name": name, **each} for name, each in self.machine_types.items() if (name, zone) not in self.unsold]

    def _templates_matching(self, condition):
        pattern = re.fullmatch('name eq "(.*)"', condition)[1]
        return [each for at, each in self.templates.items() if re.fullmatch(f"global/instanceTemplates/{pattern}", at)]

    def _insert_template(self, body):
        if "/" in body["properties"]["machineType"]:
            raise RefusalError(503, "internalError")
        _claim(self.templates, f"global/instanceTemplates/{body['name']}", body, body["name"])

    def _delete_template(self, name):
        _found(self.templates, f"global/instanceTemplates/{name}")
        if any(mig.template.endswith(f"/{name}") for mig in self.migs.values()):
            raise RefusalError(400, "resourceInUseByAnotherResource")
        del self.templates[f"global/instanceTemplates/{name}"]

    def _insert_manager(self, zone, body):
        if body["targetSize"] or len(body["baseInstanceName"]) > 58:
            raise RefusalError(400, "invalid")
        mig = Mig(body["name"], zone, "")
        self._configure(mig, body)
        _claim(self.migs, (zone, mig.name), mig, mig.name)

    def _configure(self, mig, body):
        # Strictly, by the client's own schema.
        compute_v1.InstanceGroupManager.from_json(json.dumps(body))
        if body.get("fingerprint") != mig.extra.get("fingerprint"):
            raise RefusalError(412, "conditionNotMet")
        (version,) = body["versions"]
        _found(self.templates, version["instanceTemplate"].removeprefix(f"{ROOT}/"))
        mig.template, mig.extra["fingerprint"] = version["instanceTemplate"], f"{len(self.requests):08}"
        mig.extra |= {key: body[key] for key in ("description", "updatePolicy", "autoHealingPolicies", "targetPools")}

    def _delete_manager(self, *key):
        self.victims += _found(self.migs, key).vms
        del self.migs[key]


def _claim(table, key, value, name):
    if not _NAME.fullmatch(name):
        raise RefusalError(400, "invalid", f"{name} is not a name")
    if key in table:
        raise RefusalError(409, "alreadyExists")
    table[key] = value
