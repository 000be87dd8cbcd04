"""What the removal of a node would lose. Every plan is made from a capture too, and must come out the same."""

import copy
import json

import pytest

from tests.support.dumps import ZONE, group, replicas, said
from tests.support.objects import resource

HOST = "kubernetes.io/hostname"
STORAGE = "storage.k8s.io/v1"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
DISPOSABLE = {"trimtab.dev/disposable": "true"}
PAIR = [*group("g", ["busy", "idle"]), *replicas("base", ["busy"], cpu="2100m")]
# These clusters have one node to move to, so replicas can only go there together.
MAY_GATHER = "--protect-workloads=false"
EXPIRY = """
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption: [{groups: ["*"], expireAfter: 1h, terminationGracePeriod: 1h, budgets: [{nodes: "100%"}]}]
"""
GENTLE_EXPIRY = EXPIRY.replace(" terminationGracePeriod: 1h,", "")


@pytest.fixture
def plan(plan, trimtab, write):
    def both(objects, *flags):
        direct = plan(objects, *flags)
        captured = write(trimtab("capture", "-f", write(objects)))
        again = json.loads(trimtab("plan", "-f", captured, "-o", "json", *flags))
        assert all(again[part] == direct[part] for part in ("add", "remove", "kept", "placements"))
        return direct

    return both


def removed(plan):
    return [each["name"] for each in plan["remove"]]


def assert_outcome(plan, kept_for):
    assert ("idle" in removed(plan)) == (kept_for is None), plan["kept"]
    assert kept_for is None or kept_for in plan["kept"]["idle"]


def among(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


def job(nodes=("idle",), status=None, annotations=None, **spec):
    head, *pods = replicas("work", nodes, kind="Job", annotations=annotations)
    head |= {"apiVersion": "batch/v1", "status": status or {}}
    head["spec"] |= {"completions": 10, **spec}
    for pod in pods:
        pod["status"] = pod["status"] | {"startTime": "2026-03-02T09:00:00Z"}
    return [head, *pods]


def policy(*rules):
    return {"podFailurePolicy": {"rules": list(rules)}}


def on_disruption(action):
    return {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}


def on_exit(action, operator, *codes):
    return {"action": action, "onExitCodes": {"operator": operator, "values": list(codes)}}


STARTED = {"startTime": "2026-03-02T09:00:00Z"}
FAILED_ONCE = {"batch.kubernetes.io/job-index-failure-count": "1"}
JOBS = {
    "the default limit": (job(), None),
    "no retries": (job(backoffLimit=0), "backoffLimit"),
    "no retries, but safe": (job(backoffLimit=0, annotations=SAFE), None),
    "one retry left": (job(status={"failed": 5}), None),
    "retries used up": (job(status={"failed": 6}), "backoffLimit"),
    "a failure not yet counted": (job(status={"failed": 5, "uncountedTerminatedPods": {"failed": ["u"]}}), "backoff"),
    "more pods than retries": (job(["idle"] * 3, backoffLimit=2), "backoffLimit"),
    "disruption is ignored": (job(backoffLimit=0, **policy(on_disruption("Ignore"))), None),
    "disruption is fatal": (job(**policy(on_disruption("FailJob"))), "FailJob"),
    "the first rule decides": (job(**policy(on_disruption("Ignore"), on_exit("FailJob", "NotIn", 42))), None),
    "being killed is fatal": (job(**policy(on_exit("FailJob", "NotIn", 42), on_disruption("Ignore"))), "FailJob"),
    "another exit code is fatal": (job(**policy(on_exit("FailJob", "In", 42))), None),
    "an index with a retry": (job(backoffLimitPerIndex=1, status={"failed": 9}), None),
    "an index with none": (job(backoffLimitPerIndex=1, annotations=FAILED_ONCE), "backoffLimitPerIndex"),
    "time to catch up": (job(activeDeadlineSeconds=3 * 3600, status=STARTED), None),
    "no time to catch up": (job(activeDeadlineSeconds=5400, status=STARTED), "activeDeadlineSeconds"),
    "a work queue that is done": (job(completions=None, status={"succeeded": 1}), "succeeded"),
    "ending": (job(status={"conditions": [{"type": "FailureTarget", "status": "True"}]}), "is ending"),
}


@pytest.mark.parametrize(("objects", "kept_for"), JOBS.values(), ids=JOBS)
def test_a_jobs_pod_leaves_an_expired_node_only_if_the_job_would_go_on(plan, write, objects, kept_for):
    assert_outcome(plan([*PAIR, *objects], "--config", write(GENTLE_EXPIRY)), kept_for)


@pytest.mark.parametrize("limit", [1, 2])
def test_nodes_share_a_jobs_retries(plan, write, limit):
    cluster = [*group("g", ["a", "b"]), *job(["a", "b"], backoffLimit=limit)]
    assert len(removed(plan(cluster, "--config", write(GENTLE_EXPIRY)))) == limit


def edited(kind="StatefulSet", pod=None, metadata=None, **template):
    """One pod on the idle node, and a controller whose template has come to differ from it. The pod may be down."""
    head, running = copy.deepcopy(replicas("app", ["idle"], kind=kind, annotations=None if metadata else SAFE))
    head["spec"]["template"]["spec"] |= template
    head["metadata"] |= metadata or {}
    running["spec"] |= pod or {}
    return [head, running]


def affinity(*node):
    return {"nodeAffinity": {REQUIRED: among(HOST, *node)}}


def near(kind, app):
    return {kind: {REQUIRED: [{"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}]}}


TEMPLATES = {
    "unchanged": (edited(), None),
    "names this node": (edited(nodeName="idle"), "nodeName"),
    "names a node with room": (edited(nodeName="busy"), None),
    "names a node that is gone": (edited(nodeName="gone"), "fits on no other"),
    "selects this node": (edited(nodeSelector={HOST: "idle"}), "fits on no other"),
    "selects another now": (edited(pod={"nodeSelector": {HOST: "idle"}}, nodeSelector={HOST: "busy"}), None),
    "has affinity for this node": (edited(affinity=affinity("idle")), "fits on no other"),
    "has affinity for another now": (edited(pod={"affinity": affinity("idle")}, affinity=affinity("busy")), None),
    "shuns the other's pod": (edited(affinity=near("podAntiAffinity", "base")), "fits on no other"),
    "has a field that is not known": (edited(placementHints={"rack": "r1"}), "spec.placementHints"),
    "is being deleted": (edited(metadata={"deletionTimestamp": "2026-03-02T09:00:00Z"}), "being deleted"),
}


@pytest.mark.parametrize(("objects", "kept_for"), TEMPLATES.values(), ids=TEMPLATES)
def test_a_replacement_comes_from_the_template(plan, objects, kept_for):
    assert_outcome(plan([*PAIR, *objects]), kept_for)


@pytest.mark.parametrize(("kind", "kept_for"), [("StatefulSet", "fits on no other"), ("ReplicaSet", None)])
def test_a_toleration_that_the_template_lacks_lasts_only_if_admission_must_have_added_it(plan, kind, kept_for):
    cluster = copy.deepcopy(PAIR)
    for node in (each for each in cluster if each["kind"] == "Node"):
        node["spec"]["taints"] = [{"key": "team", "effect": "NoSchedule"}]
    tolerant = edited(kind, pod={"tolerations": [{"key": "team", "operator": "Exists"}]})
    assert_outcome(plan([*cluster, *tolerant]), kept_for)


def volume(where=None, *, phase="Bound", modes=("ReadWriteOnce",), annotations=None, of_class=None, claim=None, **spec):
    spec = {"storageClassName": "fast", "accessModes": list(modes)} | spec
    spec |= {"nodeAffinity": {"required": where}} if where else {}
    bound = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}} | (claim or {})
    wanted = {"volumeName": "pv", "accessModes": list(modes)}
    return [
        resource(STORAGE, "StorageClass", "fast", annotations=of_class or {}) | {"provisioner": "disks"},
        resource("v1", "PersistentVolumeClaim", "data", wanted, namespace="shop", **bound),
        resource(
            "v1",
            "PersistentVolume",
            "pv",
            spec | {"claimRef": {"namespace": "shop", "name": "data"}},
            annotations=annotations or {},
        )
        | {"status": {"phase": phase}},
    ]


def made_on(node):
    return {"annotations": {"pv.kubernetes.io/bind-completed": "yes", "volume.kubernetes.io/selected-node": node}}


HERE = among(HOST, "idle")
CSI = {"csi": {"driver": "disks", "volumeHandle": "v"}}
MOUNT = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
OF_A_POD = {"ownerReferences": [{"kind": "Pod", "name": "done", "controller": True}]}
BY_NAME = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["idle"]}]}]}
VOLUMES = {
    "bound": (volume(HERE, local={"path": "/d"}), "local volume pv"),
    "a driver's": (volume(HERE, **CSI), "local volume pv"),
    "by the node's name": (volume(BY_NAME, **CSI), "local volume pv"),
    "on another node": (volume(among(HOST, "busy"), local={"path": "/d"}), None),
    "zonal": (volume(among(ZONE, "a"), **CSI), None),
    "never used": (volume(HERE, phase="Available"), None),
    "released and retained": (volume(HERE, phase="Released"), "local volume pv"),
    "released for deletion": (volume(HERE, phase="Released", persistentVolumeReclaimPolicy="Delete"), None),
    "disposable": (volume(HERE, annotations=DISPOSABLE), None),
    "of a disposable class": (volume(HERE, of_class=DISPOSABLE), None),
    "an exception": (volume(HERE, of_class=DISPOSABLE, annotations={"trimtab.dev/disposable": "false"}), "local"),
    "ephemeral": (volume(HERE, claim=OF_A_POD), None),
    "a host path in use": ([*volume(hostPath={"path": "/d"}), *replicas("db", ["idle"], **MOUNT)], "local volume"),
    "a host path made here": (volume(hostPath={"path": "/d"}, claim=made_on("idle")), "local volume"),
    "a host path made elsewhere": (volume(hostPath={"path": "/d"}, claim=made_on("busy")), None),
    "a network disk made for a pod here": (volume(claim=made_on("idle"), **CSI), None),
    "a daemon's": ([*volume(HERE), *replicas("agent", ["idle"], kind="DaemonSet", **MOUNT)], "local volume"),
}


@pytest.mark.parametrize(("objects", "kept_for"), VOLUMES.values(), ids=VOLUMES)
def test_a_node_stays_for_the_data_on_its_disks(plan, objects, kept_for):
    assert_outcome(plan([*PAIR, *objects]), kept_for)


LOCAL = {"local": {"path": "/d"}}
# The label, its values on the idle node and on the others, and the volume's source.
TOPOLOGIES = {
    "named for a node": ("lvm.example/nodeid", ["x7"], CSI, True),
    "an id that a node took over": ("lvm.example/nodeid", ["x7", "x7", "x8"], CSI, True),
    "an id under any name": ("disks.example/instance", ["x7", "x8", "x9"], CSI, True),
    "an id that only this node has": ("disks.example/machine", ["x7"], CSI, True),
    "a zone that has one node": ("disks.example/zone", ["x7", "x8", "x9"], CSI, False),
    "the zone under any name": ("disks.example/where", ["a"], CSI, False),
    "a pool that has one node": ("disks.example/pool", ["x7", "x8", "x8", "x8"], CSI, False),
    "a switch on one node": ("disks.example/enabled", ["true"], CSI, False),
    "on all nodes": ("disks.example/enabled", ["true"] * 4, CSI, False),
    "on all nodes, and named for one": ("disks.example/node", ["x7"] * 4, CSI, False),
    "a path on all nodes": ("disks.example/enabled", ["true"] * 4, LOCAL, False),
    "a path on some nodes": ("disks.example/enabled", ["true"] * 2, LOCAL, True),
}


@pytest.mark.parametrize(("key", "values", "source", "stays"), TOPOLOGIES.values(), ids=TOPOLOGIES)
def test_a_label_makes_a_volume_local_if_it_tells_one_node_from_the_others(plan, key, values, source, stays):
    others = ["b1", "b2", "b3"]
    cluster = copy.deepcopy([*group("g", ["idle", *others]), *replicas("base", others, cpu="2100m")])
    for node, value in zip((each for each in cluster if each["kind"] == "Node"), values, strict=False):
        node["metadata"]["labels"][key] = value
    assert_outcome(plan([*cluster, *volume(among(key, values[0]), **source)]), "local volume" if stays else None)


@pytest.mark.parametrize("ready", ["True", "False"])
@pytest.mark.parametrize(("annotations", "kept_for"), [({}, "local volume"), (DISPOSABLE, None)])
def test_neither_expiry_nor_unreadiness_discards_data(plan, write, ready, annotations, kept_for):
    cluster = copy.deepcopy(PAIR)
    node = next(each for each in cluster if each["kind"] == "Node" and each["metadata"]["name"] == "idle")
    node["status"]["conditions"][0]["status"] = ready
    assert_outcome(plan([*cluster, *volume(HERE, annotations=annotations)], "--config", write(EXPIRY)), kept_for)


def sharers(node, cpu="100m", **reader):
    both = MOUNT | {"cpu": cpu, "annotations": SAFE}
    return [*replicas("writer", [node], **both), *replicas("reader", [node], **both, **reader)]


def driver(**spec):
    return resource(STORAGE, "CSIDriver", "disks", spec)


def readers(*nodes):
    mount = {"name": "data", "persistentVolumeClaim": {"claimName": "data", "readOnly": True}}
    return replicas("reader", nodes, volumes=[mount])


EITHER = ("ReadWriteOnce", "ReadOnlyMany")
SHARED = {
    "ReadWriteOnce": ([*volume(**CSI), *sharers("idle")], "could part them"),
    "ReadWriteMany": ([*volume(modes=["ReadWriteMany"], **CSI), *sharers("idle")], None),
    "never attached": ([*volume(**CSI), driver(attachRequired=False), *sharers("idle")], None),
    "written, though it could be read by many": ([*volume(modes=EITHER, **CSI), *sharers("idle")], "could part them"),
    "written by one": ([*volume(modes=EITHER, **CSI), *readers("idle"), *replicas("w", ["idle"], **MOUNT)], "part"),
    "only read": ([*volume(modes=EITHER, **CSI), *readers("idle", "idle")], None),
    "only read, but from one node": ([*volume(**CSI), *readers("idle", "idle")], "could part them"),
    "one user": ([*volume(**CSI), *replicas("writer", ["idle"], annotations=SAFE, **MOUNT)], None),
    "tied by affinity": ([*volume(**CSI), *sharers("idle", "1m", affinity=near("podAffinity", "writer"))], None),
}


@pytest.mark.parametrize(("objects", "kept_for"), SHARED.values(), ids=SHARED)
def test_pods_that_share_a_disk_are_not_parted(plan, objects, kept_for):
    assert_outcome(plan([*PAIR, *objects], MAY_GATHER), kept_for)


def pending(objects):
    waiting = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}
    return [each | waiting if each["kind"] == "Pod" else each for each in objects]


def test_pending_pods_that_share_a_disk_get_one_node_for_both(plan):
    groups = [*group("small", price=0.1), *group("large", cpu=8, price=0.5)]
    made = plan([*groups, *volume(**CSI), *pending(sharers(None, cpu="3"))])
    assert made["placements"] == {"shop/reader-0": "new-1", "shop/writer-0": "new-1"}


def unsized(nodes, resources):
    objects = replicas("jvm", nodes)
    objects[0]["spec"]["template"]["spec"]["containers"][0]["resources"] = resources
    return objects


SIZES = {
    "no requests": ({}, "equal share", False),
    "a limit and a request of zero": ({"requests": {"memory": "0"}, "limits": {"memory": "3Gi"}}, "its limit", False),
    "a small limit": ({"requests": {"memory": "0"}, "limits": {"memory": "100Mi"}}, "its limit", True),
    "only memory": ({"requests": {"memory": "100Mi"}}, "0.1 CPUs", True),
}


@pytest.mark.parametrize(("resources", "basis", "goes"), SIZES.values(), ids=SIZES)
def test_a_container_with_no_request_has_a_size_that_the_plan_states(plan, resources, basis, goes):
    groups = [*group("large", ["idle"], memory="64Gi"), *group("small", ["busy"], memory="4Gi")]
    made = plan([*groups, *replicas("base", ["busy"], cpu="2100m"), *unsized(["idle"] * 3, resources)], MAY_GATHER)
    assert_outcome(made, None if goes else "fits on no other")
    assert said(made, basis)


TINY = {"name": "proxy", "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}}}
BESIDE = {
    "a second container": {"containers": [{"name": "main"}, TINY]},
    "a sidecar": {"containers": [{"name": "main"}], "initContainers": [TINY | {"restartPolicy": "Always"}]},
    "an init container": {"containers": [{"name": "main"}], "initContainers": [TINY]},
    "overhead": {"containers": [{"name": "main"}], "overhead": {"memory": "16Mi"}},
}


@pytest.mark.parametrize("on_pods_too", [True, False])
@pytest.mark.parametrize("spec", BESIDE.values(), ids=BESIDE)
def test_a_tiny_request_beside_it_does_not_make_a_container_small(plan, spec, on_pods_too):
    head, *running = copy.deepcopy(unsized(["idle"] * 3, {}))
    for each in (head["spec"]["template"], *(running if on_pods_too else ())):
        each["spec"] |= spec
    groups = [*group("large", ["idle"], memory="64Gi"), *group("small", ["busy"], memory="4Gi")]
    assert_outcome(plan([*groups, *replicas("base", ["busy"], cpu="2100m"), head, *running]), "fits on no other")


def test_a_pod_that_requests_its_share_is_not_doubled_for_a_sidecar_with_no_request(plan):
    objects = copy.deepcopy(replicas("app", ["idle"] * 3, memory="2Gi", cpu="10m"))
    for each in (objects[0]["spec"]["template"], *objects[1:]):
        each["spec"]["containers"] = [*each["spec"]["containers"], {"name": "proxy"}]
    groups = [*group("large", ["idle"]), *group("small", ["busy"], memory="8Gi")]
    assert_outcome(plan([*groups, *replicas("base", ["busy"], cpu="2100m"), *objects], MAY_GATHER), None)


def test_a_few_pods_with_no_requests_still_move_to_a_node_like_theirs(plan):
    assert_outcome(plan([*PAIR, *unsized(["idle"] * 3, {})], MAY_GATHER), None)


@pytest.mark.parametrize(("policy", "bought"), [("Never", 3), ("PreemptLowerPriority", 2)])
def test_only_a_pod_that_preempts_has_the_room_of_expendable_pods(plan, policy, bought):
    filled = [*group("g", ["full"]), *replicas("filler", ["full"], cpu="3", priority=-100)]
    waiting = pending(replicas("report", [None] * 6, cpu="2", preemptionPolicy=policy))
    assert len(plan([*filled, *waiting])["add"]) == bought


def test_a_pod_that_never_preempts_is_not_moved_onto_expendable_pods(plan):
    filler = replicas("filler", ["busy"], cpu="1800m", priority=-100)
    assert_outcome(plan([*PAIR, *filler, *replicas("app", ["idle"], cpu="1")]), None)
    assert_outcome(plan([*PAIR, *filler, *replicas("app", ["idle"], cpu="1", preemptionPolicy="Never")]), "fits on no")


def csi_node(name, *drivers):
    return resource(STORAGE, "CSINode", name, {"drivers": [{"name": each} for each in drivers]})


@pytest.mark.parametrize(
    ("required", "on_busy", "kept_for"), [(True, [], "fits on no other"), (True, ["disks"], None), (False, [], None)]
)
def test_a_pod_moves_only_to_where_a_required_driver_is(plan, required, on_busy, kept_for):
    storage = [driver(preventPodSchedulingIfMissing=required), csi_node("idle", "disks"), csi_node("busy", *on_busy)]
    db = replicas("db", ["idle"], annotations=SAFE, **MOUNT)
    assert_outcome(plan([*PAIR, *storage, *volume(**CSI), *db]), kept_for)


def test_a_group_whose_nodes_lack_a_required_driver_is_not_grown(plan):
    groups = [*group("cheap", ["a"], price=0.1), *group("dear", ["b"]), *replicas("base", ["a", "b"], cpu="4")]
    storage = [driver(preventPodSchedulingIfMissing=True), csi_node("a"), csi_node("b", "disks"), *volume(**CSI)]
    made = plan([*groups, *storage, *pending(replicas("db", [None], **MOUNT))])
    assert [each["group"] for each in made["add"]] == ["MachineSet/infra/dear"]


FIELDS = {
    "a new field": ({"placementHints": {"token": "x"}}, "spec.placementHints"),
    "a gang": ({"workloadRef": {"name": "w", "podGroup": "g"}}, "spec.workloadRef"),
    "a new affinity": ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
    "in a container": ({"containers": [{"name": "main", "numa": 1}]}, "spec.containers.numa"),
    "in a toleration": ({"tolerations": [{"expression": "true"}]}, "spec.tolerations.expression"),
    "an inline disk": ({"volumes": [{"name": "d", "iscsi": {}}]}, "spec.volumes.iscsi"),
    "null": ({"placementHints": None}, None),
    "harmless": ({"hostname": "a", "tolerations": [{"operator": "Exists", "tolerationSeconds": 5}]}, None),
}


@pytest.mark.parametrize(("spec", "kept_for"), FIELDS.values(), ids=FIELDS)
def test_a_field_that_is_not_known_keeps_the_node_though_other_replicas_lack_it(plan, spec, kept_for):
    objects = replicas("app", ["busy", "idle"])
    objects[-1]["spec"] |= spec
    assert_outcome(plan([*PAIR, *objects], MAY_GATHER), kept_for)
