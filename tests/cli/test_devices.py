"""DRA through the commands that read files."""

import json
import subprocess
import sys

import pytest

from tests.support import devices, dumps, objects
from tests.support.devices import allocated, claim, claim_template, gpus, resource_slice, wanted
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from trimtab.plugin.devices import likely_devices
from trimtab.plugin.manager import Plugins
from trimtab_aws import hooks as aws
from trimtab_gce import hooks as gce

CLAIMS = [{"name": "gpu", "resourceClaimTemplateName": "any"}]


def trainer(name, **spec):
    return objects.pod(name, resourceClaims=CLAIMS, **spec)


def cluster():
    """One node, whose two GPUs are both taken, and three pods that wait for one each."""
    status = {"phase": "Running", "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "its"}]}
    template = claim_template("any", wanted())
    template["spec"]["spec"]["devices"]["config"] = [{"opaque": {"driver": "d", "parameters": {"key": "hunter2"}}}]
    return [
        objects.node("gpu-1", provider_id="test://1"),
        objects.node("plain-1", provider_id="test://2"),
        devices.device_class(),
        resource_slice("gpu-1", gpus(2, model="T4", ecc=False, index=0)),
        template,
        allocated(claim("its", wanted(2)), "gpu-1", ["gpu-0", "gpu-1"], "first"),
        trainer("first", nodeName="gpu-1") | {"status": status},
        *(trainer(f"waiting-{number}") for number in range(3)),
    ]


def test_a_capture_plans_as_its_dump_and_leaves_out_drivers_configuration(trimtab, plan, write):
    made, capture = plan(cluster()), trimtab("capture", "-f", write(cluster()))
    assert (len(made["add"]), len(made["placements"]), "hunter2" in capture) == (2, 3, False)
    assert json.loads(trimtab("plan", "-f", write(capture), "-o", "json")) == made


def test_a_capture_keeps_taint_rules_and_tolerations(trimtab, plan, write):
    tolerant = claim_template("tolerant", wanted(tolerations=[{"key": "unhealthy", "operator": "Exists"}]))
    waiting = objects.pod("tolerant", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "tolerant"}])
    made = plan(trimtab("capture", "-f", write([*cluster(), devices.taint_rule({}), tolerant, waiting])))
    assert (list(made["placements"]), len(made["unschedulable"])) == (["default/tolerant"], 3)


def test_nodes_that_differ_only_in_devices_are_not_inferred_to_be_one_group(plan):
    others = [objects.node(f"plain-{number}", provider_id=f"test://{number}") for number in (3, 4)]
    assert len(plan([*cluster(), *others])["add"]) == 2


def test_explain_says_what_each_node_lacks(trimtab, write):
    text = " ".join(trimtab("explain", "pod/default/waiting-0", "-f", write(cluster())).split())
    assert "has 0 free devices for request r0 (class gpu); the pod needs 1" in text
    assert "has no DRA devices" in text
    assert "one from any" in text
    assert "2 of 2 in use (gpu.example.com)" in trimtab("explain", "node/gpu-1", "-f", write(cluster()))
    assert "2 of gpu.example.com" in trimtab("explain", "group/inferred/4cpu-16gib/2", "-f", write(cluster()))


def test_objects_as_v1beta1_writes_them_give_the_same_plan_and_capture(trimtab, plan, write):
    def current():
        large = claim_template("any", wanted(2, devices.at_least("8Gi")))
        return [large if each["kind"] == "ResourceClaimTemplate" else each for each in cluster()]

    old = current()
    for each in old:
        spec = each.get("spec", {})
        if each["kind"] == "ResourceSlice":
            spec["devices"] = [{"name": device.pop("name"), "basic": device} for device in spec["devices"]]
        elif each["kind"].startswith("ResourceClaim"):
            for request in spec.get("spec", spec)["devices"]["requests"]:
                request |= request.pop("exactly")
    made = plan(old)
    assert (len(made["add"]), made) == (3, plan(current()))
    assert plan(trimtab("capture", "-f", write(old)))["placements"] == made["placements"]


@pytest.mark.parametrize(
    ("request_", "of_class", "bound"),
    [
        (wanted(2), [], 8),
        ([wanted(4), wanted(1)], [], 4),
        # Nothing shows that these need a driver's devices, so only their CPUs count.
        (wanted(2, of="either"), [f"device.driver == '{devices.DRIVER}' && false || true"], 0.2),
        (wanted(2, adminAccess=True), [], 0.2),
    ],
)
def test_the_lower_bound_counts_devices(plan, request_, of_class, bound):
    stated = {"trimtab.dev/devices": f"driver={devices.DRIVER},count=4"}
    either = objects.resource(devices.API, "DeviceClass", "either", {"selectors": devices.selectors(*of_class)})
    workload = dumps.replicas("train", [None] * 4, namespace="default", cpu="1", resourceClaims=CLAIMS)
    groups = [*dumps.group("plain"), *dumps.group("gpus", price=4, annotations=stated)]
    made = plan([*groups, *workload, devices.device_class(), either, claim_template("any", request_)])
    assert made["hourlyCost"]["lowerBound"] == pytest.approx(bound, rel=0.01)


def test_added_manifests_may_bring_their_templates(add):
    pair = claim_template("pair", wanted(2))
    del pair["metadata"]["namespace"]
    workload = objects.deployment("new", 3, resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "pair"}])
    assert add(workload, pair, cluster=cluster()[:-3])["added"]["nodes"] == 3


@pytest.mark.parametrize("switched_off", [True, False])
def test_without_dra_a_pod_is_placed_by_its_other_needs_and_the_plan_says_so(plan, switched_off):
    given = [each for each in cluster() if switched_off or each["apiVersion"] != devices.API]
    made = plan(given, f"--enable-dynamic-resource-allocation={not switched_off}".lower())
    assert (made["add"], len(made["placements"])) == ([], 3)
    assert any("has DRA resource claims" in each for each in made["assumptions"])
    assert any("add `kubectl get -A -o json deviceclasses" in each for each in made["assumptions"]) != switched_off


def test_a_bad_slice_is_refused_by_name(refusal, write):
    said = refusal("plan", "-f", write([*cluster(), resource_slice("other", gpus(1, "16 GB"))]))
    assert "ResourceSlice other-gpu.example.com: spec.devices[].capacity.memory.value: '16 GB' is not a" in said


@pytest.mark.slow
def test_a_simulation_of_a_dump_grows_and_shrinks_by_devices(trimtab, write):
    stated = {"trimtab.dev/devices": f"driver={devices.DRIVER},count=4"}
    workload = dumps.replicas("train", [None] * 4, namespace="default", resourceClaims=CLAIMS)
    groups = [*dumps.group("plain"), *dumps.group("gpus", price=4, annotations=stated)]
    given = write([*groups, *workload, devices.device_class(), claim_template("any", wanted(2))])
    changes = [{"at": at, "workloads": "default/train", "replicas": n} for at, n in (("20m", 6), ("40m", 0))]
    timeline = {"apiVersion": "trimtab.dev/v1alpha1", "kind": "Timeline", "duration": "2h", "changes": changes}
    [run] = json.loads(trimtab("simulate", "-f", given, "--timeline", write(json.dumps(timeline)), "-o", "json"))[
        "runs"
    ]
    used = {name: (each["added"], each["removed"]) for name, each in run["groups"].items() if each["added"]}
    assert (used, run["samples"][-1]["waiting"]) == ({"MachineSet/infra/gpus": (3, 3)}, 0)


def test_a_live_cluster_and_its_capture_give_one_plan_and_one_without_the_rights_says_so(api_server, trimtab, plan):
    for each in cluster():
        api_server.api.create(each)
        if "status" in each and each["kind"] != "Node":
            api_server.api.set_status(each, each["status"])
    for name in ("gpu-1", "plain-1"):
        api_server.api.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
    reader = ["--kubeconfig", api_server.user("reader", AUTOSCALER_RIGHTS)]
    live, captured = json.loads(trimtab("plan", "-o", "json", *reader)), plan(trimtab("capture", *reader))
    assert (len(live["add"]), captured["placements"]) == (2, live["placements"])

    lesser = [rule for rule in AUTOSCALER_RIGHTS if rule["apiGroups"] != ["resource.k8s.io"]]
    blind = ["--kubeconfig", api_server.user("blind", lesser)]
    for made in (json.loads(trimtab("plan", "-o", "json", *blind)), plan(trimtab("capture", *blind))):
        assert (made["add"], dumps.said(made, "ResourceSlices were not read")) == ([], True)

    trimtab("plan", "--kubeconfig", api_server.user("off", lesser), "--enable-dynamic-resource-allocation=false")
    assert not [each for each in api_server.requests_by("off") if "resource.k8s.io" in each["requestURI"]]


@pytest.mark.slow
def test_without_the_cel_runtime_a_plan_says_what_to_install_and_keeps_the_node(write):
    program = "import sys; sys.modules['cel_expr_python'] = None; from trimtab.cli.main import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", program, "plan", "-f", write(cluster()), "-o", "json"]
    made = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert (made["add"], "gpu-1" in made["kept"]) == ([], True)
    assert "cel-expr-python is not installed" in made["unschedulable"]["default/waiting-0"]


@pytest.mark.parametrize("hooks", [aws, gce])
def test_every_nvidia_gpu_in_a_catalog_has_a_model(hooks):
    plugins = Plugins([hooks])
    [catalog] = plugins.catalogs()
    found = {each.gpu_name: gpu for each in plugins.types_in(catalog).values() for gpu in likely_devices(each)}
    assert found
    assert [name for name, gpu in found.items() if f"{devices.NVIDIA}/productName" not in str(gpu)] == []
