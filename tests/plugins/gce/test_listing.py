"""What the provider reports of groups, through the real client library."""

import threading
import time
from collections import Counter

import pytest
from structlog.testing import capture_logs

from tests.plugins.gce.cloud import REGION, STOCKOUT, ZONES, A, B, C, kube_env
from tests.plugins.gce.reading import listed, seen
from tests.plugins.gce.server import RefusalError
from tests.support.waiting import consistently, eventually
from trimtab.plugin import InstanceState


def names(provider):
    return {group.name.rpartition("/")[2]: (group.min_size, group.max_size) for group in provider.groups()}


def test_the_first_listing_is_complete_and_sends_no_credentials(compute, connect):
    mig = compute.mig("web", size=2)
    (group,) = connect(mig).groups()
    assert (group.name, group.provider, group.target, group.unknown) == (mig.url, "gce", 2, None)
    assert [(i.provider_id, i.zone, i.state) for i in group.instances] == [
        (f"gce://acme/{A}/web-0000", A, InstanceState.RUNNING),
        (f"gce://acme/{A}/web-0001", A, InstanceState.RUNNING),
    ]
    assert group.template.instance_type == "e2-standard-4"
    assert {request.authorization for request in compute.requests} == {None}


def test_discovery_by_prefix_follows_groups_as_they_come_and_go(compute, connect):
    named, _ = compute.mig("k8s-named"), compute.mig("k8s-old")
    for name, location in [("k8s-", A), ("other", A), ("k8s-far", B), ("gpu-1", A)]:
        compute.mig(name, location)
    provider = connect(named, discover=("mig:namePrefix=k8s-,min=1,max=5", "mig:namePrefix=gpu,max=2"))
    assert names(provider) == {"k8s-named": (0, 2000), "k8s-old": (1, 5), "gpu-1": (0, 2)}
    compute.mig("k8s-new")
    del compute.migs[A, "k8s-old"]
    eventually(lambda: names(provider).keys() == {"k8s-named", "k8s-new", "gpu-1"})


def test_regional_discovery_searches_every_zone_and_the_region(compute, connect):
    for location in (*ZONES, REGION):
        compute.mig(f"k8s-{location}", location)
    groups = connect(discover=("mig:namePrefix=k8s,max=5",), regional=True).groups()
    assert {group.template.zones for group in groups} == {(A,), (B,), (C,), ZONES}


def test_groups_and_instances_are_paged(compute, connect):
    compute.page_size = 2
    for number in range(5):
        compute.mig(f"k8s-{number}", size=number + 1)
    groups = connect(discover=("mig:namePrefix=k8s,max=9",)).groups()
    assert [len(group.instances) for group in groups] == [1, 2, 3, 4, 5]


def test_groups_at_rest_cost_one_call_a_zone(compute, connect):
    provider = connect(*(compute.mig(f"web-{number}", size=1) for number in range(20)))
    eventually(lambda: not any(group.unknown for group in provider.groups()))
    compute.requests.clear()
    eventually(lambda: provider.groups() and len(compute.requests) >= 5, every=0.02)
    assert {request.path.rpartition("/")[2] for request in compute.requests} == {"instanceGroupManagers"}


def test_a_zone_is_not_read_more_often_than_the_flag_allows(compute, connect):
    provider = connect(compute.mig("web"), refresh="1h")
    consistently(lambda: provider.groups() and len(compute.calls("zones/.*Managers$")) == 1, seconds=0.2, every=0.02)


def test_a_change_is_announced(compute, connect):
    mig, changed = compute.mig("web"), threading.Event()
    provider = connect(mig, changed=changed.set)
    provider.groups()
    changed.clear()
    mig.resize(1)
    provider.groups()
    assert changed.wait(10)
    assert listed(provider, mig).target == 1


def test_pitfall_6_a_hanging_zone_makes_only_its_own_groups_unknown_and_holds_up_nothing(compute, connect):
    a, b, c = (compute.mig("web", zone, size=1) for zone in ZONES)
    # With no deadline to end the hang, any call below that waited for zone a would never return.
    patient, provider = connect(a, b, c, timeout="1h"), connect(a, b, c, timeout="1s")
    before = seen(provider, a)
    seen(patient, a)
    compute.fail(f"/zones/{A}/", "hang")

    eventually(lambda: patient.groups() and compute.calls(f"{A}/instanceGroupManagers$")[2:])
    patient.grow(listed(patient, b), 2)
    c.resize(2)
    assert [seen(patient, b).target, seen(patient, c, lambda group: group.target > 1).target] == [3, 2]

    lost = seen(provider, a, lambda group: group.unknown)
    assert A in lost.unknown
    assert (lost.target, lost.instances) == (before.target, before.instances)
    assert [seen(provider, b).unknown, seen(provider, c).unknown] == [None, None]
    compute.heal()
    assert seen(provider, a) == before


def test_a_zone_that_hangs_from_the_start_is_unknown_not_missing(compute, connect):
    compute.fail(f"/zones/{A}/", "hang")
    hung, well = connect(compute.mig("web", A), compute.mig("web", B), timeout="1h").groups()
    assert (hung.unknown, well.unknown) == (f"Compute Engine has not answered yet in {A}", None)


UNSEARCHED = {
    "denied": (f"/zones/{A}/instanceGroupManagers", RefusalError(403, "forbidden"), f"zones/{A}", B),
    "down": (f"/zones/{B}/", RefusalError(503, "backendError"), f"zones/{B}", A),
    "hanging": (f"/zones/{B}/", "hang", f"zones/{B}", A),
    "no list of zones": (f"/regions/{REGION}$", RefusalError(403, "forbidden"), f"regions/{REGION}", A),
}


@pytest.mark.parametrize(("path", "failure", "where", "well"), UNSEARCHED.values(), ids=UNSEARCHED)
def test_a_place_that_discovery_has_never_read_is_unknown_not_empty(compute, connect, path, failure, where, well):
    migs = {zone: compute.mig(f"k8s-{zone}", zone) for zone in (A, B)}
    compute.fail(path, failure)
    provider = connect(discover=("mig:namePrefix=k8s-,max=9",), regional=True, timeout="1h")
    seen(provider, migs[well])
    (stand_in,) = eventually(lambda: [g for g in provider.groups() if g.name.endswith(f"/{where}/instanceGroups/*")])
    assert stand_in.unknown
    assert stand_in.assumptions == (f"groups in projects/acme/{where} may be missing: {stand_in.unknown}",)
    if failure != "hang":
        compute.heal()
        eventually(lambda: names(provider).keys() == {f"k8s-{A}", f"k8s-{B}"})


def test_an_overdue_reading_is_unknown_even_before_any_call_fails(compute, connect, monkeypatch):
    mig = compute.mig("web")
    provider = connect(mig, timeout="1h")
    seen(provider, mig)
    compute.fail("Managers$", "hang")
    assert not listed(provider, mig).unknown
    clock = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: clock() + 4 * 3600)
    assert "slow to answer" in listed(provider, mig).unknown


def test_one_unreadable_group_leaves_its_neighbours_alone_and_is_logged_once(compute, connect):
    denied, well = compute.mig("denied"), compute.mig("well")
    compute.fail("denied-v1", RefusalError(403, "forbidden"))
    provider = connect(denied, well)
    with capture_logs() as logs:
        eventually(lambda: provider.groups() and len(compute.calls("denied-v1")) > 2, every=0.02)
    assert "compute.instanceTemplates.get" in listed(provider, denied).unknown
    assert not listed(provider, well).unknown
    assert sum(log["log_level"] == "warning" and denied.url in log.values() for log in logs) == 1


def test_a_named_group_that_does_not_exist_says_so(compute, connect):
    mig = compute.mig("typo")
    compute.migs.clear()
    assert "no managed instance group typo; correct or remove its --nodes flag" in listed(connect(mig), mig).unknown


@pytest.mark.parametrize(("status", "reason"), [(429, "rateLimitExceeded"), (403, "rateLimitExceeded"), (503, "down")])
def test_a_passing_refusal_is_retried(compute, connect, status, reason):
    mig = compute.mig("web", size=1)
    compute.fail("listManagedInstances", RefusalError(status, reason), times=1)
    assert len(listed(connect(mig, refresh="1h"), mig).instances) == 1


def test_a_lasting_outage_is_not_retried_for_long(compute, connect):
    mig = compute.mig("web")
    compute.fail("Managers$", RefusalError(503, "backendError", "Try again later."))
    assert "Try again later." in listed(connect(mig, refresh="1h"), mig).unknown
    # The zone, and the search for made groups.
    eventually(lambda: list(Counter(request.path for request in compute.requests).values()) == [3, 3], every=0.02)


def test_a_stockout_shows_on_the_instance(compute, connect):
    mig = compute.mig("web")
    provider = connect(mig)
    provider.grow(seen(provider, mig), 1)
    mig.launch_error = STOCKOUT
    mig.settle()
    (instance,) = seen(provider, mig, lambda group: group.instances[0].failure).instances
    assert (instance.state, instance.failure.no_capacity) == (InstanceState.CREATING, True)
    assert instance.failure.message == STOCKOUT["message"]


@pytest.mark.parametrize(("policy", "rolling"), [("OPPORTUNISTIC", False), ("PROACTIVE", True)])
def test_a_new_template_is_drift_and_a_rollout_if_gce_acts_on_it(compute, connect, policy, rolling):
    mig = compute.mig("web", size=1, updatePolicy={"type": policy})
    provider = connect(mig)
    before = seen(provider, mig)
    assert (before.instances[0].drift, before.rollout) == (None, None)
    mig.template = compute.template("web-v2", "n2-custom-8-16384", scope=f"regions/{REGION}")
    after = seen(provider, mig, lambda group: group.instances[0].drift)
    assert after.instances[0].drift == "its instance template is web-v1, not web-v2"
    assert (after.template.instance_type, bool(after.rollout)) == ("n2-custom-8-16384", rolling)


def test_a_canary_is_not_drift_nor_the_next_node(compute, connect):
    mig = compute.mig("web", size=2)
    canary = mig.vms["web-0000"].template = compute.template("canary", "n2-custom-8-16384")
    mig.extra["versions"] = [
        {"instanceTemplate": canary, "targetSize": {"fixed": 1, "calculated": 1}},
        {"instanceTemplate": mig.template.replace("www.", "compute."), "targetSize": {"calculated": 1}},
    ]
    group = seen(connect(mig), mig)
    assert [instance.drift for instance in group.instances] == [None, None]
    assert group.template.instance_type == "e2-standard-4"


def test_a_template_named_by_its_projects_number_is_not_drift(compute, connect):
    mig = compute.mig("web", size=1)
    mig.vms["web-0000"].template = mig.template.replace("/acme/", "/123456789/")
    assert seen(connect(mig), mig).instances[0].drift is None


def test_standby_vms_are_never_candidates_for_deletion(compute, connect):
    mig = compute.mig("web", size=3, targetSize=1, targetSuspendedSize=1, targetStoppedSize=1)
    mig.vms["web-0001"].status, mig.vms["web-0002"].status = "SUSPENDED", "TERMINATED"
    group = seen(connect(mig), mig)
    assert (group.target, [bool(instance.protected) for instance in group.instances]) == (2, [False, True])


def test_a_flexible_group_is_planned_as_its_smallest_type(compute, connect):
    selections = {"any": {"machineTypes": ["e2-standard-4", "n2-custom-8-8192"]}}
    mig = compute.mig("web", size=1, instanceFlexibilityPolicy={"instanceSelections": selections})
    mig.vms["web-0000"].extra = {"propertiesFromFlexibilityPolicy": {"machineType": "n2-custom-8-8192"}}
    group = seen(connect(mig), mig)
    resources = group.template.instance_type.resources
    assert (resources["cpu"], resources["memory"]) == (4000, 8 * 2**30)
    assert group.instances[0].instance_type == "n2-custom-8-8192"


def test_a_flexible_group_is_planned_as_its_first_rank(compute, connect):
    selections = {
        "fallback": {"machineTypes": ["e2-standard-4"], "rank": 2},
        "wanted": {"machineTypes": ["n2-custom-32-131072", "n2-custom-16-65536"], "rank": 1},
    }
    mig = compute.mig("web", instanceFlexibilityPolicy={"instanceSelections": selections})
    template = seen(connect(mig), mig).template
    assert (template.instance_type, template.mixed) == ("n2-custom-16-65536", True)


def test_a_group_names_the_cluster_that_it_joins(compute, connect):
    ways = [
        {"metadata": {"cluster-name": "prod"}},
        {"env": "CLUSTER_NAME: prod\n"},
        {"labels": {"goog-k8s-cluster-name": "prod"}},
        {"labels": {"capg-cluster-prod": "owned"}},
        {},
    ]
    migs = [compute.mig(f"g{n}", template=compute.template(f"t{n}", **way)) for n, way in enumerate(ways)]
    provider = connect(*migs)
    assert [seen(provider, mig).cluster for mig in migs] == ["prod"] * 4 + [""]


def test_the_groups_own_metadata_beats_its_templates(compute, connect):
    overrides = {"properties": {"metadata": {"kube-env": kube_env(node_labels="team=data")}}}
    mig = compute.mig("web", allInstancesConfig=overrides)
    assert seen(connect(mig), mig).template.labels["team"] == "data"


def test_machine_types_come_from_the_api_then_the_catalog(compute, connect):
    compute.machine_types["x9-future-2"] = {"guestCpus": 2, "memoryMb": 4096, "architecture": "ARM64"}
    new, old, unheard_of = (
        compute.mig(name, template=compute.template(name, name)) for name in ("x9-future-2", "n2-standard-8", "z0-no-1")
    )
    provider = connect(new, old, unheard_of)
    live = seen(provider, new).template.instance_type
    assert (live.resources["cpu"], live.architecture, live.hourly_price) == (2000, "arm64", None)
    assert seen(provider, old).template.instance_type == "n2-standard-8"
    assert "the catalog lacks the machine type z0-no-1" in listed(provider, unheard_of).unknown


def test_a_bad_kube_env_names_the_template_and_the_variable(compute, connect):
    mig = compute.mig("web", template=compute.template("broken", env=kube_env(node_taints="gpu")))
    assert listed(connect(mig), mig).unknown.startswith("instance template broken: kube-env: node_taints: write 'gpu'")
