"""A real API server admits every replica of a patched template, under random LimitRanges and quotas."""

import copy
import json
import random

from tests.support import objects
from tests.support.real.api import ApiError, collection_path
from tests.support.sized import DAY, NOW, sample
from tests.support.waiting import eventually
from trimtab.model.quantity import MIB
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import ContainerPolicy, Vpa
from trimtab.rightsizing.recommend.patches import patch_for
from trimtab.rightsizing.recommend.review import reviews
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.usage.history import Kill, UsageHistory
from trimtab.rightsizing.usage.strategies import STRATEGIES

CASES = 80
UNITS = {"cpu": "m", "memory": "Mi"}


class Case:
    """A StatefulSet with no pod yet, in a namespace whose bounds lie at or around its present size."""

    def __init__(self, seed):
        self.random, self.namespace = random.Random(seed), f"case-{seed}"
        self.replicas, self.guaranteed = self.random.randint(1, 3), self.random.random() < 0.2
        self.roles = ["main", *self.random.sample(["second", "sidecar", "init"], self.random.randint(0, 3))]
        self.sizes = {role: {r: self._size() for r in UNITS} for role in self.roles}
        defaulted = self.random.choice([None, *self.roles])
        self.spec = {"containers": [], "initContainers": []}
        for role in self.roles:
            entry = {"name": role, "image": "example.invalid/app:1"} | (
                {"restartPolicy": "Always"} if role == "sidecar" else {}
            )
            entry["resources"] = (
                {} if role == defaulted else dict(zip(("requests", "limits"), self._stated(role), strict=True))
            )
            self.spec["initContainers" if role in ("sidecar", "init") else "containers"].append(entry)
        self.bounds = [self._limit_range(defaulted), self._quota()]

    def _size(self):
        request = self.random.randint(100, 2000)
        return request, request if self.guaranteed else int(request * self.random.choice([1, 1.1, 2, 3.7]))

    def _stated(self, role):
        return [{r: f"{self.sizes[role][r][field]}{UNITS[r]}" for r in UNITS} for field in (0, 1)]

    def _total(self, resource):
        """The pod's request and limit."""

        def total(field):
            amount = {role: size[resource][field] for role, size in self.sizes.items()}
            before = self.roles[: self.roles.index("init")] if "init" in amount else []
            init = amount.pop("init", 0)
            return max(sum(amount.values()), init + (amount["sidecar"] if "sidecar" in before else 0))

        return total(0), total(1)

    def _slack(self):
        return self.random.choice([1, 1.05, 1.5, 3])

    def _some(self):
        return [r for r in UNITS if self.random.random() < 0.4]

    def _around(self, kind, sizes):
        def ratio(r):
            return max(limit / request for request, limit in sizes(r)) * self._slack() + 0.002

        return {
            "type": kind,
            "min": {r: f"{int(min(sizes(r))[0] / self._slack())}{UNITS[r]}" for r in self._some()},
            "max": {r: f"{int(max(s[1] for s in sizes(r)) * self._slack())}{UNITS[r]}" for r in self._some()},
            "maxLimitRequestRatio": {r: f"{ratio(r):.3f}" for r in self._some()},
        }

    def _limit_range(self, defaulted):
        each = self._around("Container", lambda r: [size[r] for size in self.sizes.values()])
        whole = self._around("Pod", lambda r: [self._total(r)])
        for item in (each, whole):
            # The API server takes no ratio that is wider than from min to max.
            item["min"] = {
                r: n for r, n in item["min"].items() if r not in item["maxLimitRequestRatio"] or r not in item["max"]
            }
        if defaulted:
            each["defaultRequest"], each["default"] = self._stated(defaulted)
        return objects.resource("v1", "LimitRange", "bounds", {"limits": [each, whole]}, namespace=self.namespace)

    def _quota(self):
        hard = {
            f"{prefix}{r}": f"{int(self._total(r)[field] * self.replicas * self._slack())}{UNITS[r]}"
            for field, prefix in ((0, self.random.choice(["", "requests."])), (1, "limits."))
            for r in self._some()
        }
        scopes = self.random.choice([[], [], ["NotBestEffort"], ["NotTerminating"], ["Terminating"]])
        quota = objects.resource(
            "v1", "ResourceQuota", "team", {"hard": hard, "scopes": scopes}, namespace=self.namespace
        )
        return quota | {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}}

    def patched(self, bounds):
        """The pod's spec after advice that knows of these bounds."""
        spec, draw = {"replicas": self.replicas, "template": {"spec": self.spec}}, random.Random(self.namespace)
        given = [objects.resource("apps/v1", "StatefulSet", "app", spec, namespace=self.namespace), *bounds]
        index = WorkloadIndex(DECODERS[each["kind"]](json.dumps(each).encode()) for each in given)
        (workload,), history = index.workloads.values(), UsageHistory()
        days = draw.choice([2, 40])
        for role in (role for role in self.roles if role != "init"):
            cpu, memory = (self.sizes[role][r][0] * draw.choice([0.05, 0.5, 0.9, 1.5, 4]) for r in UNITS)
            for time in (NOW - days * DAY, NOW):
                history.record(
                    [sample(time, cpu=f"{cpu:.0f}m", memory=int(memory * MIB), workload=workload.ref, name=role)]
                )
        if "init" in self.roles and draw.random() < 0.7:
            request, limit = (amount * MIB for amount in self.sizes["init"]["memory"])
            history.record_kills([Kill(workload.ref, "init", "app-0", NOW, request, limit)], NOW)
        policies = {role: ContainerPolicy(requests_only=draw.random() < 0.2) for role in self.roles}
        vpas, strategy = [Vpa(name="app", target=workload.ref, policies=policies)], draw.choice([*STRATEGIES.values()])
        results = recommend(vpas, history, index, lambda _: (), strategy, NOW)
        (review,) = reviews(results, history, index, {workload.ref: workload.template})
        patch, patched = review.template and patch_for(workload.ref, review.template), copy.deepcopy(self.spec)
        for field, changes in patch["spec"]["template"]["spec"].items() if patch else ():
            for change in changes:
                (entry,) = (each for each in patched[field] if each["name"] == change["name"])
                for key, amounts in change.get("resources", {}).items():
                    entry["resources"].setdefault(key, {}).update(amounts)
        return patched


def refusal(api, case, spec, name="trial", dry_run="All"):
    pod = objects.resource("v1", "Pod", name, spec, namespace=case.namespace)
    try:
        api.call("POST", collection_path(pod), pod, **({"dryRun": dry_run} if dry_run else {}))
    except ApiError as error:
        return str(error)
    return None


def test_every_replica_of_a_patched_template_is_admitted(api_server):
    api, cases = api_server.api, [Case(seed) for seed in range(CASES)]
    for case in cases:
        api.create(objects.resource("v1", "Namespace", case.namespace))
        limit_range, quota = case.bounds
        api.create(limit_range)
        api.set_status(api.create(quota), quota["status"])
    # Admission reads from caches, which have caught up once they hold this last change.
    api.create(objects.resource("v1", "Namespace", "last"))
    closed, last = {"hard": {"pods": "0"}}, Case("last")
    last.namespace = "last"
    api.set_status(
        api.create(objects.resource("v1", "ResourceQuota", "q", closed, namespace="last")),
        closed | {"used": {"pods": "0"}},
    )
    eventually(lambda: "exceeded quota" in (refusal(api, last, last.spec) or ""), "quotas to be enforced")

    changed = needed_bounds = 0
    for case in cases:
        assert refusal(api, case, case.spec) is None
        needed_bounds += refusal(api, case, case.patched([])) is not None
        patched = case.patched(case.bounds)
        changed += patched != case.spec
        # A dry run uses up no quota, so all but the last replica are real.
        for index in range(1, case.replicas):
            assert refusal(api, case, patched, f"app-{index}", dry_run=None) is None
        assert refusal(api, case, patched) is None
    assert changed > CASES * 0.7
    assert needed_bounds > CASES * 0.4
