"""Finding the management cluster, and the groups in it."""

import threading

import pytest
from structlog.testing import capture_logs

from tests.plugins.clusterapi.meddling import Meddling
from tests.support import objects
from tests.support.real.api import collection_path
from tests.support.waiting import eventually
from trimtab.kube.api import watch
from trimtab.plugin import DeniedError, InputError, ProviderConfig, ProviderContext
from trimtab_clusterapi import hooks

AUTHORITATIVE = "clusterapi-cloud-config-authoritative"


def names(provider):
    return [group.name.rpartition("/")[2] for group in provider.groups()]


# --kubeconfig, --cloud-config, whether that is authoritative, and whose credentials Cluster API is then reached with.
ARRANGEMENTS = {
    "no flags": ("", "", False, "in-cluster"),
    "cloud config": ("", "management", False, "management"),
    "kubeconfig": ("workload", "", False, "workload"),
    "kubeconfig and authoritative": ("workload", "", True, "in-cluster"),
    "both": ("workload", "management", False, "management"),
}


@pytest.mark.parametrize(
    ("kubeconfig", "cloud_config", "authoritative", "expected"), ARRANGEMENTS.values(), ids=ARRANGEMENTS
)
def test_the_five_arrangements(api_server, capi, open_client, kubeconfig, cloud_config, authoritative, expected):
    workers = capi.add("workers")
    files = {
        name: str(api_server.someone_with(capi.dialect.rights() if name == expected else []))
        for name in ("in-cluster", "workload", "management")
    }
    config = ProviderConfig(
        kubeconfig=files.get(kubeconfig, ""),
        cloud_config=files.get(cloud_config, ""),
        flags={AUTHORITATIVE: authoritative},
    )
    context = ProviderContext(config=config, kubernetes=lambda path: open_client(path or files["in-cluster"]))

    provider = hooks.trimtab_providers()[0].connect(context)
    provider.grow(*provider.groups(), 1)

    assert capi.replicas(workers) == 1


def test_a_flag_that_seems_to_narrow_the_search_is_warned_about(api_server, capi, open_client):
    config = ProviderConfig(nodes=("1:5:workers",), cluster_name="shop")
    context = ProviderContext(config=config, kubernetes=lambda _: open_client(api_server.kubeconfig))
    with capture_logs() as logs:
        hooks.trimtab_providers()[0].connect(context)
    assert [entry["event"].split()[0] for entry in logs if "no effect" in entry["event"]] == ["--nodes"]


def test_discovery_flags(api_server, capi, connect):
    for namespace in ("east", "west"):
        capi.api.create(objects.resource("v1", "Namespace", namespace))
    capi.add("a", namespace="east", cluster="one", labels={"tier": "web"})
    capi.add("b", namespace="east", cluster="two")
    capi.add("c", namespace="west", cluster="one", kind="MachineSet")
    capi.add("d", cluster="", labels={f"{capi.dialect.group}/cluster-name": "two"})
    cases = {
        (): "abcd",
        ("clusterapi:",): "abcd",
        ("clusterapi:namespace=east",): "ab",
        ("clusterapi:clusterName=two",): "bd",
        ("clusterapi:namespace=east,clusterName=one",): "a",
        ("clusterapi:clusterName=two,tier=web",): "",
        ("clusterapi:namespace=east,tier=web", "clusterapi:namespace=west"): "ac",
        ("clusterapi:namespace=west", "clusterapi:tier=web"): "ac",
    }
    assert {flags: "".join(sorted(names(connect(*flags)))) for flags in cases} == cases


def test_a_role_in_the_named_namespace_suffices(api_server, capi, connect):
    capi.add("workers")
    kubeconfig = api_server.user("namespaced", [])
    api_server.grant("namespaced", capi.dialect.rights(), "default")

    assert names(connect("clusterapi:namespace=default", kubeconfig=kubeconfig)) == ["workers"]
    with pytest.raises(DeniedError, match="list and watch machinedeployments"):
        connect(kubeconfig=kubeconfig).groups()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        (
            "CAPI_GROUP",
            "absent.example.com",
            "does not serve absent.example.com. If Cluster API runs in another cluster",
        ),
        ("CAPI_GROUP", "coordination.k8s.io", "lacks MachineSets or Machines"),
        ("CAPI_VERSION", "v1alpha4", "CAPI_VERSION is v1alpha4, but cluster.x-k8s.io is served as v1beta2"),
    ],
)
def test_a_cluster_without_cluster_api_stops_start_up(connect, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=message):
        connect()


def test_listing_makes_no_request_for_each_group_and_rebuilds_only_what_changed(capi, connect):
    for name in "abcdef":
        capi.api.create(capi.dialect.template(name, status={"capacity": {"cpu": "2"}}))
        last = capi.add(name, capacity={})
    meddling, changed = Meddling(), threading.Event()
    provider = connect(meddling=meddling, changed=changed.set)
    eventually(
        lambda: all("observedGeneration" in each.get("status", {}) for each in capi.api.items(collection_path(last)))
    )
    with capi.frozen():
        before = provider.groups()
        changed.clear()
        capi.api.patch(capi.dialect.template("f"), {"status": {"capacity": {"cpu": "8"}}})
        assert changed.wait(10)
        eventually(lambda: provider.groups()[-1].template.capacity == {"cpu": 8000})

        assert [group.template.capacity for group in before] == [{"cpu": 2000}] * 6
        before = provider.groups()
        capi.api.scale(last, 1)
        eventually(lambda: provider.groups()[-1].target == 1)
        assert [old is new for old, new in zip(before, provider.groups(), strict=True)] == [True] * 5 + [False]
    assert len(meddling.reads) == 5, "the nodes, and a group and a version, of Cluster API and of the templates"


def test_faults_are_warned_of_once_and_cost_no_other_group(capi, connect):
    bad = capi.add("bad", bounds=(3, 1))
    capi.add("good")
    provider = connect(rights=capi.dialect.rights()[1:])
    with capture_logs() as logs:
        assert names(provider) == ["good"]
        capi.api.patch(bad, {"metadata": {"labels": {"edited": "yes"}}})
        capi.add("later")
        eventually(lambda: names(provider) == ["good", "later"])

    assert provider.groups()[0].template.stated["cpu"] == 4000
    assert [log.get("kind") or log["group"] for log in logs if log["log_level"] == "warning"] == [
        "LoopbackMachineTemplate",
        "MachineDeployment/default/bad",
    ]


def test_groups_are_unknown_while_the_management_cluster_is_down(api_server, capi, connect, monkeypatch):
    monkeypatch.setattr(watch, "_STALE_AFTER", 1.5)
    capi.add("workers", 2)
    provider = connect()
    assert not provider.groups()[0].unknown

    api_server.stop_api_server()
    try:
        eventually(lambda: provider.groups()[0].unknown)
        assert len(provider.groups()[0].instances) == 2
    finally:
        api_server.start_api_server()
    eventually(lambda: not provider.groups()[0].unknown, timeout=60)
