"""From files to a snapshot: which objects count, which groups they make, and what is said to be assumed."""

import json

import pytest

from tests.support import objects
from tests.support.dumps import ZONE, group, replicas, shop
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.model.quantity import CPU

TYPE = "node.kubernetes.io/instance-type"


def at_version(obj, version):
    return obj | {"metadata": obj["metadata"] | {"resourceVersion": version}}


def test_the_order_of_objects_and_their_repeats_change_nothing(plan):
    assert plan(shop()[::-1] + shop()) == plan(shop())


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_copies_the_newer_counts(write, order):
    copies = [at_version(objects.node("a", cpu="2"), "99"), at_version(objects.node("a", cpu="8"), "100")]
    assert Dump.read([write(copies[::order])]).cluster().nodes["a"].allocatable[CPU] == 8000


def test_a_custom_resource_is_not_taken_for_the_built_in_kind_of_its_name(write):
    dump = Dump.read([write([objects.node("a"), objects.resource("storage.example/v1", "Node", "a", {"taints": 3})])])
    assert dump.cluster().nodes["a"].allocatable[CPU] == 4000
    assert [node["apiVersion"] for node in dump.for_plugins()["Node"]] == ["v1"]


def test_a_typed_list_lends_its_api_version_to_a_budget(write):
    items = [{"metadata": {"name": "old"}, "spec": {"selector": {}}}]
    path = write(json.dumps({"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudgetList", "items": items}))
    assert Dump.read([path]).cluster().disruption_budgets["default/old"].selector is None


def test_a_pod_that_the_scheduler_has_not_judged_is_pending_unless_gated(plan):
    gated = objects.pod("gated", schedulingGates=[{"name": "wait"}])
    assert plan([*group("small"), objects.pod("fresh"), gated])["placements"] == {"default/fresh": "new-1"}


def test_leftover_workers_are_grouped_by_type_size_zone_and_taints(plan):
    def node(name, zone="a", **more):
        return objects.node(name, labels={TYPE: "box", ZONE: zone}, **more)

    made = plan(
        [
            node("plain"),
            node("a-little-less-memory", memory="15800Mi"),
            node("not-ready", taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}]),
            node("elsewhere", zone="b"),
            node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
            objects.node("unlabelled"),
            objects.node("master", labels={"node-role.kubernetes.io/control-plane": ""}),
        ]
    )
    assert {each["name"]: each["nodes"]["before"] for each in made["groups"]} == {
        "inferred/box/a": 3,
        "inferred/box/a/2": 1,
        "inferred/box/b": 1,
        "inferred/4cpu-16gib": 1,
    }
    assert "master" in made["kept"]
    assert any("no plugin recognised" in assumption for assumption in made["assumptions"])


def pools():
    names = {"web-1": "web", "web-2": "web", "jobs-1": "jobs"}
    return [
        objects.node(name, labels={"pool": pool, "host": name, "serial": name[::-1]}) for name, pool in names.items()
    ]


IN_JOBS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["jobs"]}]}]}
SELECTIONS = {
    "selector": {"nodeSelector": {"pool": "jobs"}},
    "affinity": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": IN_JOBS}}},
}


@pytest.mark.parametrize("selection", SELECTIONS.values(), ids=SELECTIONS)
def test_a_label_that_pods_select_on_parts_two_pools(plan, add, selection):
    pending = plan([*pools(), *replicas("job", [None] * 3, cpu="3", **selection)])
    added = add(objects.deployment("job", 3, cpu="3", **selection), cluster=pools())
    for made in (pending, added):
        assert (len(made["groups"]), len(made["add"]), made["unschedulable"]) == (2, 2, {})


@pytest.mark.parametrize("selection", [SELECTIONS["selector"], {}])
def test_a_capture_says_when_manifests_would_have_parted_its_groups(trimtab, write, add, selection):
    captured = json.loads(trimtab("capture", "-f", write(pools())))["items"]
    made = add(objects.deployment("job", 3, cpu="3", **selection), cluster=captured)
    assert any("give -f the dump instead" in each for each in made["assumptions"]) == bool(selection)


def test_other_labels_and_those_that_name_a_node_part_nothing(plan):
    assert len(plan([*pools(), objects.pod("pinned", nodeSelector={"host": "web-1"})])["groups"]) == 1


@pytest.mark.parametrize(
    ("words", "kind"),
    [(["plan", "--config"], "Config"), (["simulate", "--timeline"], "Timeline"), (["hpa"], "ScalingPolicy")],
)
def test_a_file_with_no_header_is_told_its_own(refusal, write, words, kind):
    path = write("duration: 1h")
    assert f"`kind: {kind}`" in refusal(*words, *[path] * (len(words) - 1), "-f", path)


def test_beside_declared_groups_a_stray_node_is_left_alone(plan):
    made = plan([*group("small", ["member"]), objects.node("stray")])
    assert [removal["name"] for removal in made["remove"]] == ["member"]


def test_nodes_that_have_run_pods_are_not_removed_because_the_pods_were_left_out(plan, trimtab, write):
    dump = group("small", ["a"])
    dump[-1]["status"]["images"] = [{"names": ["pause"]}]
    assert "only look empty" in plan(dump)["kept"]["a"]
    assert plan(dump)["blockers"][0]["fix"].startswith("dump them too")
    no_pods = write('{"kind": "PodList", "items": []}')
    assert [removal["name"] for removal in plan(dump, "-f", no_pods)["remove"]] == ["a"]


def without(kind):
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    whole = [*shop(), *replicas("logs", ["busy"], kind="DaemonSet", namespace="ops", volumes=[claim])]
    whole += [objects.resource("v1", "PersistentVolumeClaim", "data", namespace="ops")]
    whole += [objects.resource("storage.k8s.io/v1", "StorageClass", "disk") | {"provisioner": "disk"}]
    whole += [objects.resource("storage.k8s.io/v1", "CSINode", "busy")]
    return [obj for obj in whole if obj["kind"] != kind]


@pytest.mark.parametrize(
    "kind",
    ["PodDisruptionBudget", "ReplicaSet", "DaemonSet", "PersistentVolumeClaim", "StorageClass", "CSINode", "Pod"],
)
def test_a_missing_kind_is_named_with_the_command_that_gets_it(plan, kind):
    said = plan(without(kind))["assumptions"]
    assert [each for each in said if each.startswith(f"no {kind}")]
    assert [each for each in said if DUMP_COMMAND in each]


def test_a_dump_of_only_the_namespaces_that_cluster_info_covers_by_default_says_so(plan):
    pods = [*replicas("web", ["a"], namespace="default"), *replicas("dns", ["a"], namespace="kube-system")]
    said = plan([*group("small", ["a"]), *pods])["assumptions"]
    assert "every running pod is in the namespace default or kube-system" in said[0]


def test_a_whole_dump_needs_no_assumption(plan):
    assert plan(without("nothing"))["assumptions"] == []


def test_a_missing_owner_kind_does_not_make_its_pods_ownerless(plan):
    cart = objects.deployment("cart", 1, namespace="shop")
    assert "light" in [removal["name"] for removal in plan([*without("ReplicaSet"), cart])["remove"]]
    assert "the Deployment was not read" in plan(without("ReplicaSet"))["kept"]["light"]


REFUSED = {
    "a bad quantity": ([objects.pod("a", memory="1GB")], "Pod default/a: spec.containers[0].resources.requests.memory"),
    "an unquoted label": ([objects.node("a", labels={"spot": True})], "Node a: metadata.labels[...]: Expected `str"),
    "a kind in lower case": ([objects.resource("v1", "node", "a")], "no kind 'node'. Did you mean Node?"),
    "a misspelt kind": ([objects.resource("apps/v1", "Deploymnet", "a")], "Did you mean Deployment?"),
    "a custom kind's twin": ([*group("a"), group("b")[0] | {"kind": "machineset"}], "Did you mean MachineSet?"),
    "a kind with a stop": ([group("a")[0] | {"kind": "MachineSet."}], "Write it in plain letters"),
    "an empty file": ("", "holds no objects, and no nodes, pods or node groups. Dump the cluster with `kubectl"),
    "manifests": ([objects.deployment("web", 1)], "give them to --add"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_file_the_object_and_the_field(refusal, write, content, cause):
    path = write(content)
    message = refusal("plan", "-f", path)
    assert message.startswith(f"trimtab: {path}: ")
    assert cause in message


def test_an_empty_cluster_gets_an_empty_plan(plan):
    made = plan([])
    assert (made["add"], made["remove"], made["hourlyCost"]["after"]) == ([], [], 0)
