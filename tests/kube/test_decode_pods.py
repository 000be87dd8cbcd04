"""Pods and templates, by the rules of kube-scheduler and the API server's defaulting."""

import gc
import json
import math
import tracemalloc
import weakref

import pytest

from trimtab.kube.decode import Decoder
from trimtab.kube.decode.amounts import LARGEST_AMOUNT
from trimtab.model.cluster.pods import HostPort, Owner, PodRules, PodTerm, SoftRules, Spread, Toleration
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.quantity import GIB, MIB

IN_ZONE_A = {"key": "zone", "operator": "In", "values": ["a"]}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CA = "cluster-autoscaler.kubernetes.io"


def pod_json(metadata=None, status=None, **spec):
    whole = {"metadata": {"name": "web-1", **(metadata or {})}, "spec": spec, "status": status or {}}
    return json.dumps(whole).encode()


def decode(metadata=None, status=None, **spec):
    return Decoder().decode("Pod", pod_json(metadata, status, **spec))


def asking(cpu, name="main", **more):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}, **more}


def sidecar(cpu, **more):
    return asking(cpu, "sidecar", restartPolicy="Always", **more)


def owned_by(kind):
    return {"ownerReferences": [{"kind": "Widget", "name": "other"}, {"kind": kind, "name": "web", "controller": True}]}


REQUESTS = {
    "containers add up": ({"containers": [asking("250m"), asking(1)]}, {"cpu": 1250}),
    "zeros are left out": ({"containers": [asking("0")]}, {}),
    "a large init container wins": (
        {"initContainers": [asking(3), asking(2)], "containers": [asking(1)]},
        {"cpu": 3000},
    ),
    "a small one does not": ({"initContainers": [asking(1)], "containers": [asking(2)]}, {"cpu": 2000}),
    "sidecars run beside containers": ({"initContainers": [sidecar(1)], "containers": [asking(2)]}, {"cpu": 3000}),
    "and beside later init containers": ({"initContainers": [sidecar(1), asking(3)]}, {"cpu": 4000}),
    "but not beside earlier ones": ({"initContainers": [asking(3), sidecar(1)]}, {"cpu": 3000}),
    "each resource has its own peak": (
        {
            "initContainers": [{"resources": {"requests": {"cpu": 1, "memory": "2Gi"}}}],
            "containers": [{"resources": {"requests": {"cpu": 2, "memory": "1Gi"}}}],
        },
        {"cpu": 2000, "memory": 2 * GIB},
    ),
    "overhead comes on top": ({"containers": [asking(1)], "overhead": {"cpu": "250m"}}, {"cpu": 1250}),
    "a missing request takes its limit": (
        {"containers": [{"resources": {"requests": {"cpu": 0}, "limits": {"cpu": 2, "example.com/gpu": 1}}}]},
        {"example.com/gpu": 1},
    ),
    "the total is rounded, not each part": (
        {"containers": [{"resources": {"requests": {"memory": "1500m"}}}] * 2},
        {"memory": 3},
    ),
    "pod-level requests replace what they name": (
        {
            "resources": {"requests": {"cpu": 4, "hugepages-2Mi": "4Mi", "example.com/gpu": 9}},
            "containers": [{"resources": {"requests": {"cpu": 1, "memory": "1Mi"}}}],
            "overhead": {"cpu": 1},
        },
        {"cpu": 5000, "memory": MIB, "hugepages-2Mi": 4 * MIB},
    ),
    "a pod-level limit stands in only where containers ask for nothing": (
        {"resources": {"limits": {"cpu": 4, "memory": "1Gi"}}, "containers": [asking(1)]},
        {"cpu": 1000, "memory": GIB},
    ),
    "an absurd request cannot overflow": ({"containers": [asking("9E")]}, {"cpu": LARGEST_AMOUNT}),
}


@pytest.mark.parametrize(("spec", "expected"), REQUESTS.values(), ids=REQUESTS)
def test_requests(spec, expected):
    assert decode(**spec).shape.requests == expected


def granted(actual, allocated, name="main"):
    return {"name": name, "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}


INFEASIBLE = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]}
DEFERRED = {"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred"}]}
RESIZES = {
    "shrinking holds the old amount": ({}, {"containerStatuses": [granted(3, 2)]}, 3000),
    "the allocation counts": ({}, {"containerStatuses": [granted(1, 4)]}, 4000),
    "a deferred rise counts": ({}, {"containerStatuses": [granted(1, 1)], **DEFERRED}, 2000),
    "an infeasible one does not": ({}, {"containerStatuses": [granted(1, 1)], **INFEASIBLE}, 1000),
    "an allocation alone is not read": ({}, {"containerStatuses": [granted(5, 5) | {"resources": None}]}, 2000),
    "sidecars resize": ({"initContainers": [sidecar(1)]}, {"initContainerStatuses": [granted(3, 3, "sidecar")]}, 5000),
    "init containers do not": (
        {"initContainers": [asking(1, "init")]},
        {"initContainerStatuses": [granted(9, 9, "init")]},
        2000,
    ),
    "the pod's own level": ({"resources": {"requests": {"cpu": 3}}}, granted(5, 4), 5000),
    "an unplaced pod has only its spec": ({"nodeName": ""}, {"containerStatuses": [granted(3, 3)]}, 2000),
}


@pytest.mark.parametrize(("spec", "status", "expected"), RESIZES.values(), ids=RESIZES)
def test_resizing_a_pod_that_asks_for_two_cpus(spec, status, expected):
    assert (
        decode(status=status, **{"nodeName": "n1", "containers": [asking(2)], **spec}).shape.requests["cpu"] == expected
    )


def term(**fields):
    return {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}, **fields}


WEB = Requirement("app", "In", ("web",))
SHAPES = {
    "host ports, of containers and sidecars": (
        {
            "initContainers": [asking(1, ports=[{"hostPort": 1}]), sidecar(1, ports=[{"hostPort": 2}])],
            "containers": [{"ports": [{"containerPort": 3}, {"hostPort": 4, "protocol": "UDP", "hostIP": "::1"}]}],
        },
        {"host_ports": (HostPort(2), HostPort(4, "UDP", "::1"))},
    ),
    "the host's network makes every port a host port": (
        {"hostNetwork": True, "containers": [{"ports": [{"containerPort": 53}]}]},
        {"host_ports": (HostPort(53),)},
    ),
    "tolerations": (
        {"tolerations": [{"key": "a", "operator": "", "value": "b"}, {"operator": "Exists", "tolerationSeconds": 1}]},
        {"tolerations": (Toleration("a", "Equal", "b"), Toleration(operator="Exists"))},
    ),
    "preferences are no constraint": (
        {
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}},
            "topologySpreadConstraints": [term(whenUnsatisfiable="ScheduleAnyway")],
        },
        {"node_affinity": None, "spread": ()},
    ),
    "preferences are kept, with their weights": (
        {
            "affinity": {
                "nodeAffinity": {PREFERRED: [{"weight": 5, "preference": {"matchExpressions": [IN_ZONE_A]}}]},
                "podAffinity": {PREFERRED: [{"weight": 7, "podAffinityTerm": {"topologyKey": "rack"}}]},
                "podAntiAffinity": {PREFERRED: [{"weight": 9, "podAffinityTerm": {"topologyKey": "row", "new": 1}}]},
            },
            "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"}],
        },
        {
            "soft": SoftRules(
                ((5, NodeTerm((Requirement("zone", "In", ("a",)),))),),
                ((7, PodTerm("rack", None, ("shop",))), (-9, PodTerm("row", None, ("shop",)))),
                (Spread("zone", None, 2),),
            ),
            "unmodelled": None,
        },
    ),
    "no terms is not no affinity": (
        {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": None}}}},
        {"node_affinity": ()},
    ),
    "a term defaults to its own namespace": (
        {"affinity": {"podAntiAffinity": {REQUIRED: [term()]}}},
        {"anti_affinity": (PodTerm("zone", Selector((WEB,)), ("shop",)),), "affinity": ()},
    ),
    "an empty namespace selector is all, and a null label selector none": (
        {"affinity": {"podAffinity": {REQUIRED: [term(namespaceSelector={}, labelSelector=None)]}}},
        {"affinity": (PodTerm("zone", None, (), Selector()),)},
    ),
    "label keys are merged, and absent ones skipped": (
        {"affinity": {"podAffinity": {REQUIRED: [term(matchLabelKeys=["rev", "absent"], mismatchLabelKeys=["team"])]}}},
        {
            "affinity": (
                PodTerm(
                    "zone",
                    Selector((WEB, Requirement("rev", "In", ("7",)), Requirement("team", "NotIn", ("a",)))),
                    ("shop",),
                ),
            )
        },
    ),
    "spread": (
        {
            "topologySpreadConstraints": [
                term(maxSkew=2, minDomains=3, matchLabelKeys=["rev"]),
                term(nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor"),
            ]
        },
        {
            "spread": (
                Spread("zone", Selector((WEB, Requirement("rev", "In", ("7",)))), 2, 3),
                Spread("zone", Selector((WEB,)), honor_affinity=False, honor_taints=True),
            )
        },
    ),
    "a built-in priority class": ({"priorityClassName": "system-node-critical"}, {"priority": 2_000_001_000}),
    "a priority": ({"priority": -20, "priorityClassName": "spare"}, {"priority": -20}),
    "the default scheduler": ({"schedulerName": "default-scheduler"}, {"unmodelled": None}),
    "another scheduler": ({"schedulerName": "volcano"}, {"unmodelled": "uses the scheduler volcano"}),
    "DRA": (
        {"resourceClaims": [{"name": "gpu"}]},
        {"unmodelled": "has DRA resource claims that name no claim or template"},
    ),
}


@pytest.mark.parametrize(("spec", "expected"), SHAPES.values(), ids=SHAPES)
def test_shapes_of_templates(spec, expected):
    shape, _ = Decoder().template("shop", {"metadata": {"labels": {"rev": "7", "team": "a"}}, "spec": spec})
    assert {field: getattr(shape, field) for field in expected} == expected


def test_a_stored_pod_keeps_the_label_keys_that_were_merged_when_it_was_created():
    merged = term(matchLabelKeys=["rev"], labelSelector={"matchLabels": {"rev": "7"}})
    relabelled = decode({"uid": "u", "labels": {"rev": "8"}}, affinity={"podAffinity": {REQUIRED: [merged]}})
    assert relabelled.shape.affinity[0].selector == Selector.of({"rev": "7"})


@pytest.mark.parametrize("host_network", [False, True])
def test_a_daemon_template_tolerates_what_its_controller_adds(host_network):
    shape, rules = Decoder().template("shop", {"spec": {"hostNetwork": host_network}}, daemon=True)
    tolerated = {toleration.key.removeprefix("node.kubernetes.io/") for toleration in shape.tolerations}
    usual = {"not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"}
    assert tolerated == usual | ({"network-unavailable"} if host_network else set())
    assert rules.daemon


ANNOTATIONS = {
    "safe to evict": ({f"{CA}/safe-to-evict": "on-completion"}, PodRules(safe_to_evict="on-completion")),
    "only the exact words count": ({f"{CA}/safe-to-evict": "True"}, PodRules()),
    "a daemon by annotation": ({f"{CA}/daemonset-pod": "true"}, PodRules(daemon=True)),
    "daemon eviction": ({f"{CA}/enable-ds-eviction": "true"}, PodRules(evict_daemon=True)),
    "any other word forbids it": ({f"{CA}/enable-ds-eviction": "yes"}, PodRules(evict_daemon=False)),
    "a mirror, whatever the value": ({"kubernetes.io/config.mirror": ""}, PodRules(mirror=True)),
    "do not disrupt": ({"karpenter.sh/do-not-disrupt": "true"}, PodRules(do_not_disrupt=math.inf)),
    "for a while": ({"karpenter.sh/do-not-disrupt": "1h"}, PodRules(do_not_disrupt=3600)),
    "a negative while": ({"karpenter.sh/do-not-disrupt": "-1h"}, PodRules()),
    "a delay": ({f"{CA}/pod-scale-up-delay": "90s"}, PodRules(scale_up_delay=90)),
    "a cost": ({"controller.kubernetes.io/pod-deletion-cost": "-5"}, PodRules(deletion_cost=-5)),
    "nonsense": ({f"{CA}/pod-scale-up-delay": "soon", "controller.kubernetes.io/pod-deletion-cost": "1e3"}, PodRules()),
}


@pytest.mark.parametrize(("annotations", "expected"), ANNOTATIONS.values(), ids=ANNOTATIONS)
def test_annotations(annotations, expected):
    assert decode({"annotations": annotations}).rules == expected


def test_volumes():
    volumes = [
        {"name": "cache", "emptyDir": {}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "ram", "emptyDir": {"medium": "Memory"}},
        {"name": "logs", "hostPath": {"path": "/var/log"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "db"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}},
        {"name": "settings", "configMap": {"name": "settings"}},
    ]
    # Cluster Autoscaler does not trim the list, so " logs" names no volume.
    pod = decode({"annotations": {f"{CA}/safe-to-evict-local-volumes": "tmp, logs"}}, volumes=volumes)
    assert pod.rules.local_volumes == ("cache", "logs")
    assert (pod.claims, pod.ephemeral_claims) == (("db", "web-1-scratch"), ("web-1-scratch",))


def scheduled(reason):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


def test_state():
    times = {"creationTimestamp": "1970-01-01T00:01:00Z", "deletionTimestamp": "1970-01-01T00:03:00Z"}
    ready = {
        "phase": "Running",
        "startTime": "1970-01-01T00:02:00Z",
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    pod = decode(times | owned_by("Job"), ready, nodeName="n1", terminationGracePeriodSeconds=0)
    assert (pod.key, pod.node, pod.running, pod.ready, pod.unschedulable) == ("default/web-1", "n1", True, True, False)
    assert (pod.created, pod.started, pod.deleted) == (60, 120, 180)
    assert pod.rules == PodRules(owner=Owner("Job", "web"), grace_seconds=0)

    waiting = decode(status=scheduled("Unschedulable") | {"nominatedNodeName": "n2"})
    assert (waiting.unschedulable, waiting.running, waiting.node, waiting.nominated_node) == (True, False, None, "n2")
    gated = decode(status=scheduled("SchedulingGated"), schedulingGates=[{"name": "quota"}])
    assert (gated.gated, gated.unschedulable) == (True, False)
    assert decode(status={"phase": "Succeeded"}) is decode(status={"phase": "Failed"}) is None


def test_a_null_is_an_absent_field():
    nulls = dict.fromkeys(["labels", "annotations", "creationTimestamp", "ownerReferences"])
    containers = [{"resources": {"requests": None, "limits": None}, "ports": None}]
    assert decode(nulls, {"conditions": None}, containers=containers, volumes=None, tolerations=[None]) == decode(
        containers=[{}]
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (
            {"containers": [asking(1), asking("2 cores")]},
            r"not a quantity.*\$\.spec\.containers\[1\]\.resources\.requests\.cpu",
        ),
        ({"overhead": {"cpu": "-1"}}, r"negative.*\$\.spec\.overhead\.cpu"),
        ({"tolerations": [{"value": True}]}, r"Expected `str`.*\$\.spec\.tolerations\[0\]\.value"),
    ],
)
def test_an_error_gives_the_path_of_the_field(spec, message):
    with pytest.raises(ValueError, match=message):
        decode(**spec)


def test_replicas_share_their_shape_and_rules():
    decoder = Decoder()

    def replica(number, container):
        token = [{"name": f"kube-api-access-{number}", "projected": {}}]
        metadata = {"name": f"web-{number}", "uid": str(number), **owned_by("ReplicaSet")}
        return decoder.decode("Pod", pod_json(metadata, nodeName=f"n{number}", containers=[container], volumes=token))

    first, second, rewritten = replica(1, asking("1")), replica(2, asking("1")), replica(3, asking("1000m", "other"))
    assert first.shape is second.shape is rewritten.shape
    assert first.rules is second.rules
    assert replica(4, asking("2")).shape != first.shape


def test_a_daemon_pod_is_pinned_to_its_node_only_until_it_is_bound():
    def pinned(node, kind="DaemonSet", **spec):
        fields = [{"key": "metadata.name", "operator": "In", "values": [node]}]
        affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": fields}]}}}
        return decode(owned_by(kind), affinity=affinity, **spec).shape.node_affinity

    pin = (NodeTerm(fields=(Requirement("metadata.name", "In", ("n1",)),)),)
    assert pinned("n1", nodeName="n1") is None
    assert pinned("n1") == pinned("n1", "Job", nodeName="n1") == pin


def test_the_decoder_keeps_nothing_of_a_pod_that_has_gone():
    decoder = Decoder()
    pod = decoder.decode("Pod", pod_json(owned_by("Job")))
    references = [weakref.ref(pod.shape), weakref.ref(pod.rules)]
    del pod
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.slow
def test_endless_spellings_of_one_living_shape_take_bounded_memory():
    decoder = Decoder()
    living = decoder.decode("Pod", pod_json(containers=[asking(1)]))
    tracemalloc.start()
    try:
        for number in range(5000):
            assert decoder.decode("Pod", pod_json(containers=[asking(1, f"{number:01000}")])).shape is living.shape
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * MIB
