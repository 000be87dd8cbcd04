"""`plan --add` for a workload that the cluster runs already."""

import pytest

from tests.support import objects
from tests.support.dumps import autoscaler, group, replicas, said

NODES = ["a", "b", "c"]
# Each pod fills a node.
WEB = [*group("small", NODES), *replicas("web", NODES, cpu="3")]
DEDICATED = {"key": "dedicated", "operator": "Exists"}
NOT_READY = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}


def web(count=3, cpu="3", **template):
    return objects.deployment("web", count, namespace="shop", cpu=cpu, **template)


def homeless(obj):
    return obj | {"metadata": {"name": obj["metadata"]["name"]}}


def admitted(template, **spec):
    """The cluster, with pods that differ from their ReplicaSet's template."""
    controller, *pods = replicas("web", NODES, **template)
    return [*group("small", NODES), controller, *(pod | {"spec": pod["spec"] | spec} for pod in pods)]


def test_a_manifest_with_no_namespace_is_told_of_its_namesake_and_can_be_sent_there(add):
    astray = add(homeless(web()), cluster=WEB)
    assert astray["added"]["nodes"] == 3
    assert said(astray, "--add-namespace=shop")
    assert add(homeless(web()), cluster=WEB, flags=["--add-namespace=shop"]) == add(web(), cluster=WEB)


def test_a_stated_namespace_stands(add):
    made = add(objects.deployment("web", 1, namespace="test"), cluster=WEB, flags=["--add-namespace=shop"])
    assert made["added"]["pods"] == {"Deployment test/web": ["test/web-1"]}
    assert not said(made, "--add-namespace")


def test_claims_and_hpas_go_to_that_namespace_too(add):
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    claim = objects.resource("v1", "PersistentVolumeClaim", "data", {})
    manifests = map(homeless, (web(1, volumes=[volume]), claim, autoscaler("web", 2)))
    made = add(*manifests, cluster=group("small"), flags=["--add-namespace=shop"])
    assert made["placements"].keys() == {"shop/web-1", "shop/web-2"}


@pytest.mark.parametrize(
    ("manifest", "cpu", "nodes"),
    [(web(3, "1300m"), 3 * 3100, 0), (web(5, "1200m"), 2 * 3000, 2)],
    ids=["size", "count"],
)
def test_new_pods_get_the_sidecar_that_running_ones_have(add, manifest, cpu, nodes):
    main, proxy = (objects.pod_template("web", cpu=each)["spec"]["containers"][0] for each in ("1200m", "1800m"))
    made = add(manifest, cluster=admitted({"cpu": "1200m"}, containers=[main, proxy | {"name": "proxy"}]))
    assert (made["added"]["cpuMillis"], made["added"]["nodes"]) == (cpu, nodes)
    assert said(made, "1.8 CPUs, 128 MiB of memory a pod over its template")


def container(name, cpu):
    return {"name": name, "resources": {"requests": {"cpu": cpu} if cpu else {}}}


# The CPUs of `main` in the template, in the pods and in the manifest; and then of a new pod, less its sidecar.
ADJUSTED = {
    "a default that the manifest now states": (None, "1", "1", 1000),
    "a default that it still leaves to admission": (None, "1", None, 1000),
    "a resize that it adopts": ("100m", "1", "950m", 950),
    "a resize that it knows nothing of": ("100m", "1", "100m", 1000),
    "a resize downwards that it adopts": ("2", "1", "1", 1000),
}


@pytest.mark.parametrize("sidecar", [0, 500])
@pytest.mark.parametrize(("old", "running", "new", "expected"), ADJUSTED.values(), ids=ADJUSTED)
def test_a_changed_request_replaces_a_default_or_a_resize(add, old, running, new, expected, sidecar):
    injected = [container("proxy", f"{sidecar}m")] if sidecar else []
    cluster = admitted({"containers": [container("main", old)]}, containers=[container("main", running), *injected])
    made = add(web(4, containers=[container("main", new)]), cluster=cluster)["added"]
    assert made["cpuMillis"] == len(made["pods"]["Deployment shop/web"]) * (expected + sidecar) > 0


def test_a_sidecar_that_the_manifest_takes_over_counts_once(add):
    both = [container("main", "1"), container("proxy", "500m")]
    made = add(web(containers=both), cluster=admitted({"containers": both[:1]}, containers=both))
    assert made["added"]["cpuMillis"] == 3 * 1500


def test_a_daemon_that_outgrows_its_nodes_frees_no_room(add):
    cluster = [*WEB, *replicas("agent", NODES, kind="DaemonSet", cpu="1"), *replicas("job", [None], cpu="1")]
    made = add(objects.daemon_set("agent", namespace="shop", cpu="2"), cluster=cluster)
    assert (len(made["add"]), made["added"]["nodes"]) == (1, 0)
    assert said(made, "does not fit on 3 of its 3 nodes")


def test_without_the_template_a_sidecar_is_said_not_to_count(add):
    assert said(add(web(cpu="2"), cluster=[obj for obj in WEB if obj["kind"] != "ReplicaSet"]), "no template in sight")


SCALED = {
    "the running count stands": (1, (1, 9), 0),
    "even if more are asked for": (8, (1, 9), 0),
    "a higher minimum": (1, (5, 9), 2),
    "a lower maximum": (3, (1, 2), -1),
    "zero turns the HPA off": (0, (1, 9), -3),
}


@pytest.mark.parametrize("in_cluster", [False, True])
@pytest.mark.parametrize(("stated", "bounds", "nodes"), SCALED.values(), ids=SCALED)
def test_an_hpa_decides_the_count(add, in_cluster, stated, bounds, nodes):
    hpa = autoscaler("web", *bounds, namespace="shop")
    made = add(web(stated), cluster=[*WEB, hpa]) if in_cluster else add(web(stated), hpa, cluster=WEB)
    assert made["added"]["nodes"] == nodes
    assert said(made, "has an HPA") == (stated > 0)


def test_the_manifests_hpa_replaces_the_clusters(add):
    old, new = (autoscaler("web", least, namespace="shop") for least in (6, 4))
    assert add(web(), new, cluster=[*WEB, old])["added"]["nodes"] == 1


def test_a_saving_from_fewer_replicas_assumes_no_hpa(add):
    assert said(add(web(1), cluster=WEB), "assumed that no HPA scales it")


def tainted(cluster):
    taints = [{"key": "dedicated", "effect": "NoSchedule"}]
    return [obj | {"spec": obj["spec"] | {"taints": taints}} if obj["kind"] == "Node" else obj for obj in cluster]


def test_pods_that_lose_a_toleration_lose_their_place(add):
    cluster = tainted(admitted({"cpu": "3", "tolerations": [DEDICATED]}))
    assert len(add(web(), cluster=cluster)["unschedulable"]) == 3
    assert add(web(tolerations=[DEDICATED]), cluster=cluster)["added"]["pods"] == {"Deployment shop/web": []}


def test_a_toleration_from_admission_is_no_change_and_reaches_new_pods(add):
    made = add(web(4), cluster=tainted(admitted({"cpu": "3"}, tolerations=[DEDICATED])))
    assert (made["added"]["nodes"], made["unschedulable"]) == (1, {})


def test_kubernetes_own_tolerations_are_no_change_even_without_the_template(add):
    cluster = [obj for obj in admitted({"cpu": "3"}, tolerations=[NOT_READY]) if obj["kind"] != "ReplicaSet"]
    assert add(web(), cluster=cluster)["added"]["cpuMillis"] == 0


@pytest.mark.parametrize("kinds", ["Deployment ReplicaSet Pod", "Deployment Pod", "ReplicaSet Pod", "Pod"])
def test_what_kubectl_lists_of_a_workload_counts_once(add, kinds):
    deployment = web() | {"metadata": web()["metadata"] | {"uid": "web"}}
    controller, *pods = replicas("web", NODES, cpu="3")
    controller["metadata"]["ownerReferences"] = objects.owned_by(deployment)
    listed = [obj for obj in (deployment, controller, *pods) if obj["kind"] in kinds.split()]
    assert add(*listed, cluster=WEB)["added"]["cpuMillis"] == 0
    assert add(*listed, cluster=group("small"))["added"]["cpuMillis"] == 9000
