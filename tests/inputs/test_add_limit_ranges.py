"""`plan --add` in a namespace whose LimitRanges give containers their requests."""

import pytest

from tests.support import objects
from tests.support.dumps import group, replicas, said


def limit_range(name="defaults", namespace="shop", kind="Container", **amounts):
    limit = {"type": kind} | {key: {"cpu": cpu} for key, cpu in amounts.items()}
    return objects.resource("v1", "LimitRange", name, {"limits": [limit]}, namespace=namespace)


def web(containers=({"name": "main"},), **spec):
    deployment = objects.deployment("web", 4, namespace="shop")
    deployment["spec"]["template"]["spec"] |= {"containers": list(containers), **spec}
    return deployment


def sized(**resources):
    return [{"name": "main", "resources": {key: {"cpu": cpu} for key, cpu in resources.items()}}]


# A node has room for one pod of 3 CPUs, or four of 500m. Replicas take two nodes at least.
NODES_FOR_FOUR_PODS = {
    "the default request": (web(), [limit_range(defaultRequest="3", default="4")], 4),
    "the default limit, with no default request": (web(), [limit_range(default="3", max="4")], 4),
    "the maximum, with no default": (web(), [limit_range(max="3", min="500m")], 4),
    "the minimum alone": (web(), [limit_range(min="3")], 4),
    "the largest of several": (web(), [limit_range(default="3"), limit_range("other", default="500m")], 4),
    "each container gets it": (web([{"name": "a"}, {"name": "b"}]), [limit_range(default="1500m")], 4),
    "init containers too": (web(sized(requests="500m"), initContainers=[{"name": "i"}]), [limit_range(default="3")], 4),
    "a request stands": (web(sized(requests="500m")), [limit_range(default="3")], 2),
    "a limit beats the default": (web(sized(limits="500m")), [limit_range(default="3")], 2),
    "another namespace's": (web(), [limit_range(namespace="other", default="3")], 2),
    "a bound on whole pods is no default": (web(), [limit_range(kind="Pod", max="3")], 2),
}


@pytest.mark.parametrize(("workload", "limit_ranges", "nodes"), NODES_FOR_FOUR_PODS.values(), ids=NODES_FOR_FOUR_PODS)
def test_defaults_count_from_the_cluster_or_the_manifests(add, workload, limit_ranges, nodes):
    assert add(workload, cluster=[*group("small"), *limit_ranges])["added"]["nodes"] == nodes
    assert add(workload, *limit_ranges, cluster=group("small"))["added"]["nodes"] == nodes


@pytest.mark.parametrize("amount", ["defaultRequest", "default", "max", "min"])
def test_defaults_survive_a_capture_and_annotations_do_not(add, trimtab, write, amount):
    defaults = limit_range(**{amount: "3"})
    defaults["metadata"]["annotations"] = {"token": "hunter2"}
    capture = trimtab("capture", "-f", write([*group("small"), defaults]))
    assert add(web(), cluster=capture)["added"]["nodes"] == 4
    assert "hunter2" not in capture


def test_the_manifests_limit_range_replaces_its_namesake_and_is_named(add):
    made = add(web(), limit_range(default="500m"), cluster=[*group("small"), limit_range(default="3")])
    assert made["added"]["nodes"] == 2
    assert said(made, "gets a LimitRange's defaults")
    assert not said(made, "no resources")


def test_pods_that_got_the_defaults_stay_when_their_template_is_out_of_sight(add):
    _, *pods = replicas("web", ["a", "b", "c", "d"], cpu="3", memory="0")
    made = add(web(), cluster=[*group("small", ["a", "b", "c", "d"]), *pods, limit_range(default="3")])
    assert said(made, "4 of its 4 pods stay")
