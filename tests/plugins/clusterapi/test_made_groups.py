"""MachineDeployments that trimtab makes, on a real API server and with only the documented rights."""

import itertools
from dataclasses import replace

import pytest

from tests.plugins.clusterapi.meddling import Killed, Meddling
from tests.plugins.clusterapi.sources import ZONE, CloudyClusterApi, making_rights
from tests.support.cluster_api.objects import CAPACITY
from tests.support.real.api import NODES
from tests.support.real.kubelets import Kubelets
from tests.support.waiting import consistently, eventually
from trimtab.plugin import DeniedError, GroupMaker, Made, ProviderError, RefusedError, Taint
from trimtab.testing import GroupMakerContract
from trimtab_aws.catalog.ec2 import built_in_types
from trimtab_clusterapi import hooks, provider
from trimtab_clusterapi.templates.booting import boot_rule

WEB = "MachineDeployment/default/web"
TYPES = [built_in_types()[name] for name in ("c6i.2xlarge", "m6i.large", "m4.large", "m6i.metal", "c6i.large")]


@pytest.fixture
def capi(api_server, dialect, monkeypatch):
    monkeypatch.setattr(provider, "HEAD_START_SECONDS", 0.05)
    api_server.api.delete(NODES)
    with Kubelets(api_server.api) as kubelets, CloudyClusterApi(api_server.api, kubelets, dialect) as controllers:
        yield controllers


@pytest.fixture
def start(connect, dialect):
    return lambda *flags, **options: connect(*flags, **{"rights": making_rights(dialect), **options})


class TestContract(GroupMakerContract):
    instance_types = TYPES

    @pytest.fixture
    def provider(self, capi, start):
        capi.source(capacity={"taints": "team=a:NoSchedule"})
        return start()


def listed(maker, name=WEB):
    return next((group for group in maker.groups() if group.name == name), None)


def make(maker, source=WEB):
    offer = maker.offers(listed(maker, source), TYPES)[0]
    maker.make(offer, listed(maker, source))
    return listed(maker, offer.name)


def test_a_group_is_made_grown_shrunk_follows_and_is_deleted(capi, start):
    stated = {"cpu": "2", "memory": "7Gi", "taints": "team=a:NoSchedule", "ephemeral-disk": "50Gi"}
    stated["labels"] = "team=a,node.kubernetes.io/instance-type=m6i.large"
    source = capi.source(
        capacity=stated,
        machine={"ami": {"id": "ami-1"}, "spotMarketOptions": {}},
        labels={"app.kubernetes.io/instance": "prod", "cluster.x-k8s.io/watch-filter": "a"},
        annotations={"trimtab.dev/hourly-price": "1", "argocd.argoproj.io/tracking-id": "prod"},
    )
    maker = start()
    assert isinstance(maker, GroupMaker)
    offers = maker.offers(listed(maker), TYPES)
    assert [offer.made.instance_type for offer in offers] == ["c6i.2xlarge", "m6i.large", "c6i.large"]

    made = make(maker)
    assert (made.name, made.made) == (offers[0].name, Made(source=WEB, instance_type="c6i.2xlarge", zone=ZONE))
    assert (made.target, made.min_size, made.max_size, made.cluster) == (0, 0, 10, "default/test")
    template = made.template
    assert (template.instance_type, template.spot, template.zones) == ("c6i.2xlarge", True, (ZONE,))
    assert (template.labels["team"], template.taints) == ("a", (Taint("team", "a", "NoSchedule"),))
    assert template.stated == offers[0].template.stated == {"pods": 110, "ephemeral-storage": 50 * 2**30}
    own = capi.deployment(made)["metadata"]
    assert own["labels"]["cluster.x-k8s.io/watch-filter"] == "a"
    assert not [
        key for key in {**own["labels"], **own["annotations"]} if "argo" in key or "app." in key or "price" in key
    ]

    maker.grow(made, 1)
    capi.wait_for(capi.deployment(made), 1)
    assert capi.machines(source) == []
    with pytest.raises(ProviderError, match="not empty"):
        maker.delete(made)

    capi.new_image(source, "web-2", ami={"id": "ami-2"})
    capi.api.patch(source, {"metadata": {"annotations": {f"{CAPACITY}/labels": "team=b", f"{CAPACITY}/taints": None}}})
    eventually(lambda: listed(maker).template.labels.get("team") == "b" and listed(maker, made.name).made.behind)
    eventually(lambda: listed(maker).template.instance_type)
    assert listed(maker, made.name).made.rolls
    maker.follow(replace(listed(maker, made.name), max_size=3), listed(maker))
    made = listed(maker, made.name)
    assert (made.made.behind, made.max_size, made.target) == (None, 3, 1)
    assert (made.template.labels["team"], made.template.taints) == ("b", ())
    assert capi.machine_of(capi.deployment(made)) == {"instanceType": "c6i.2xlarge", "ami": {"id": "ami-2"}}
    maker.tidy()
    assert len(capi.made()[1]) == 2, "a MachineSet still uses the older template"

    maker.remove(made, made.instances[0].id)
    capi.wait_for(capi.deployment(made), 0)
    maker.delete(made)
    maker.delete(made)
    assert (listed(maker, made.name), capi.made()) == (None, ([], []))
    assert capi.machine_of(capi.api.get(source))["instanceType"] == "m6i.large"


def test_a_group_is_not_listed_between_its_two_writes(capi, start):
    capi.source()
    meddling, witness, midway = Meddling(), start(), []
    maker = start(meddling=meddling)

    def look():
        eventually(lambda: len(witness.groups()) == 2)
        consistently(lambda: len(maker.groups()) == 1, seconds=0.2, every=0.02)
        midway.extend(group.made.behind for group in witness.groups() if group.made)

    meddling.actions["after_mark"] = look
    assert (make(maker).made.behind, midway) == (None, ["its machine template is missing"])


class Dying(Meddling):
    """Is killed once this many writes have been made."""

    def __init__(self, writes):
        super().__init__()
        self.left = writes

    def write(self, method, path, body=None):
        reply = self._client.write(method, path, body)
        self.left -= 1
        if not self.left:
            raise Killed
        return reply


@pytest.mark.parametrize("then", ["finishes", "only deletes"])
def test_a_crash_after_any_write_leaks_nothing_and_makes_nothing_twice(capi, start, then):
    source, images = capi.source(), itertools.count()

    def follow(maker, group):
        maker.follow(group, listed(maker))

    def upgrade(maker, group):
        name = f"web-{next(images)}"
        capi.new_image(source, name, ami={"id": name})
        eventually(lambda: listed(maker, group.name).made.behind)
        follow(maker, group)

    heir = start()
    offer = heir.offers(listed(heir), TYPES)[0]
    for writes in itertools.count(1):
        maker = start(meddling=Dying(writes))
        try:
            made = make(maker)
            upgrade(maker, made)
            maker.delete(made)
            break
        except Killed:
            heir = start()
        if then == "finishes":
            heir.make(offer, listed(heir))
            if listed(heir, offer.name).made.behind:
                follow(heir, offer)
            wanted = capi.machine_of(capi.api.get(source)) | {"instanceType": "c6i.2xlarge"}
            assert capi.machine_of(capi.deployment(offer)) == wanted
            assert len(capi.made()[0]) == 1
        if left := listed(heir, offer.name):
            heir.delete(left)
        assert capi.made() == ([], []), f"after {writes} writes"
    assert writes > 7


def test_a_made_group_stays_with_its_installation_until_another_takes_its_source(capi, start):
    source = capi.source(labels={"pool": "a"})
    capi.source("other", labels={"pool": "b"})
    name = make(start("clusterapi:pool=a")).name

    def listed_by(pool, *installations):
        return [bool(listed(start(f"clusterapi:pool={pool}", installation=each), name)) for each in installations]

    assert listed_by("b", "ours", "theirs", "") == [True, False, False]
    heir = start("clusterapi:pool=a", installation="theirs")
    assert listed(heir, name).made.behind
    heir.follow(listed(heir, name), listed(heir))
    capi.api.delete(source)
    assert listed_by("a", "ours", "theirs") == [False, True]


def test_a_source_with_a_mistyped_annotation_is_not_taken_for_deleted(capi, start, dialect):
    source, maker = capi.source(), start()
    name, maximum = make(maker).name, f"{dialect.group}/cluster-api-autoscaler-node-group-max-size"
    capi.api.patch(source, {"metadata": {"annotations": {maximum: "1O"}}})
    eventually(lambda: not listed(maker))
    assert "cannot be read" in listed(maker, name).unknown
    capi.api.delete(source)
    eventually(lambda: not listed(maker, name).unknown)


def test_tidying_takes_only_our_own_unused_templates(capi, start):
    capi.source(labels={"pool": "a"})
    other = capi.source("other", labels={"pool": "b"})
    ours = start("clusterapi:pool=a")
    made = make(ours)
    (template,) = capi.made()[1]
    capi.api.delete(capi.deployment(made))
    eventually(lambda: not capi.api.items(capi.dialect.path("MachineSet"), labelSelector=_of(made)))
    theirs = start("clusterapi:pool=b", installation="theirs")
    theirs.tidy()
    reference = {"spec": {"template": {"spec": {"infrastructureRef": {"name": template}}}}}
    capi.api.patch(other, reference)
    start("clusterapi:pool=a").tidy()
    assert capi.made() == ([], [template])
    capi.api.delete(other)
    eventually(lambda: ours.tidy() or capi.made() == ([], []))


def _of(group):
    return f"cluster.x-k8s.io/deployment-name={group.name.rpartition('/')[2]}"


def test_what_lacks_the_mark_is_never_changed_or_deleted(capi, start):
    capi.source()
    maker = start()
    offer = maker.offers(listed(maker), TYPES)[0]
    squatter = capi.source(offer.name.rpartition("/")[2])
    with pytest.raises(RefusedError, match="trimtab did not make it"):
        maker.make(offer, listed(maker))
    with pytest.raises(ProviderError, match="lacks trimtab's mark"):
        maker.follow(offer, listed(maker))
    for group in (offer, listed(maker)):
        with pytest.raises(ProviderError, match="lacks trimtab's mark"):
            maker.delete(group)
    capi.api.delete(squatter)

    marks = capi.deployment(make(maker))["metadata"]
    capi.source("copy", labels=marks["labels"], annotations=marks["annotations"])
    assert eventually(lambda: listed(maker, "MachineDeployment/default/copy")).made is None


def test_a_group_that_is_scaled_just_before_its_deletion_stays(capi, start):
    capi.source()
    meddling = Meddling()
    maker = start(meddling=meddling)
    made = make(maker)
    with capi.frozen():
        meddling.actions["after_mark"] = lambda: capi.api.scale(capi.deployment(made), 1)
        with pytest.raises(ProviderError, match="not empty"):
            maker.delete(made)
        eventually(lambda: listed(maker, made.name).made.behind == "its machine template is missing")
        maker.follow(made, listed(maker))
    capi.wait_for(capi.deployment(made), 1)


def test_sources_that_cannot_be_copied_are_refused_with_the_reason(capi, start):
    reasons = {
        "ClusterClass": capi.source("classy", labels={"topology.cluster.x-k8s.io/owned": ""}),
        "only a MachineDeployment": capi.source("set", kind="MachineSet"),
        "AzureMachineTemplate; only AWS": capi.source("azure", template_kind="AzureMachineTemplate"),
        "placementGroupName ties": capi.source("placed", machine={"placementGroupName": "hpc"}),
        "is OnDelete": capi.source("manual"),
        "strategy is OnDelete": capi.source("manual-too"),
    }
    manual = {"strategy": {"type": "OnDelete"}}
    capi.api.patch(reasons["is OnDelete"], {"spec": manual})
    capi.api.patch(reasons["strategy is OnDelete"], {"spec": {"rollout": manual}})
    maker = start()
    for reason, source in reasons.items():
        with pytest.raises(RefusedError, match=reason):
            maker.offers(listed(maker, f"{source['kind']}/default/{source['metadata']['name']}"), TYPES)


def test_a_type_that_cannot_boot_from_the_new_template_does_not_follow(capi, start):
    source = capi.source()
    maker = start()
    made = make(maker)
    capi.new_image(source, "xen", instanceType="m4.large")
    eventually(lambda: listed(maker, made.name).made.behind)
    assert not listed(maker, made.name).made.rolls, "it is empty"
    with pytest.raises(RefusedError, match=r"c6i\.2xlarge cannot boot"):
        maker.follow(made, listed(maker))


def test_missing_rights_are_named_and_the_source_still_grows(capi, start, dialect):
    source, meddling = capi.source(), Meddling()
    maker = start(rights=making_rights(dialect, writes=""), meddling=meddling)
    maker.groups()
    reads = len(meddling.reads)
    maker.groups()
    maker.tidy()
    assert (meddling.reads[reads:], meddling.writes) == ([], [])
    with pytest.raises(DeniedError, match="create machinedeployments in default"):
        make(maker)
    maker.grow(listed(maker), 1)
    capi.wait_for(source, 1)


@pytest.mark.parametrize(("stated", "limits"), [("29", [58, 29, 29]), ("20", [20, 20, 20]), ("80", [80, 80, 80])])
def test_the_pod_limit_is_the_sources_unless_that_is_just_what_its_type_can_address(capi, start, stated, limits):
    capi.source(capacity={"maxPods": stated})
    maker = start()
    assert [offer.template.stated["pods"] for offer in maker.offers(listed(maker), TYPES)] == limits
    made = make(maker)
    maker.follow(made, listed(maker))
    assert listed(maker, made.name).template.stated["pods"] == limits[0]


def test_a_made_group_is_recognised_in_a_dump(capi, start):
    capi.source()
    made = make(start())
    dump = {"MachineDeployment": capi.api.items(capi.dialect.path("MachineDeployment"))}
    assert {group.name: group.made for group in hooks.trimtab_groups_from_objects(dump)} == {
        WEB: None,
        made.name: made.made,
    }


@pytest.mark.parametrize(
    ("kind", "machine", "booting", "others"),
    [
        (
            "AWS",
            {"instanceType": "m5.large"},
            "c7a.xlarge t3.small m7i-flex.large m6id.large",
            "m4.large c5.metal mac1.metal",
        ),
        ("AWS", {"instanceType": "m6id.large"}, "c5ad.large i4i.large i3en.large", "m6i.large i3.large"),
        ("AWS", {"instanceType": "m4.large", "tenancy": "default"}, "r4.large t2.small", "m5.large t3.small"),
        ("GCP", {"instanceType": "n2-standard-4"}, "e2-highcpu-8 n2d-highmem-2", "c3-standard-4 n4-standard-4"),
        ("GCP", {"instanceType": "e2-medium", "rootDeviceType": "pd-ssd"}, "n2-standard-2", "c3-standard-4"),
        (
            "GCP",
            {"instanceType": "c3-standard-4", "rootDeviceType": "hyperdisk-balanced"},
            "c3d-highcpu-8",
            "n2-standard-2 n4-standard-4 c3-standard-4-lssd c3-highcpu-192-metal",
        ),
        ("GCP", {"instanceType": "n4-standard-4", "rootDeviceType": "hyperdisk-balanced"}, "c4-highcpu-2", "e2-small"),
    ],
)
def test_which_types_can_boot(kind, machine, booting, others):
    can_boot = boot_rule(f"{kind}MachineTemplate", machine)
    assert list(filter(can_boot, f"{booting} {others}".split())) == booting.split()


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("AWS", "cpuOptions", {"confidentialCompute": "AMDEncryptedVirtualizationNestedPaging"}),
        ("AWS", "capacityReservationId", "cr-1"),
        ("AWS", "networkInterfaceType", "efa"),
        ("AWS", "tenancy", "host"),
        ("AWS", "marketType", "CapacityBlock"),
        ("GCP", "guestAccelerators", [{"type": "nvidia-tesla-t4", "count": 1}]),
        ("GCP", "confidentialCompute", "Enabled"),
        ("GCP", "reservationAffinity", {"consumeReservationType": "SPECIFIC_RESERVATION"}),
        ("GCP", "additionalDisks", [{"deviceType": "local-ssd"}]),
    ],
)
def test_a_template_that_is_tied_to_its_type_is_refused(kind, field, value):
    with pytest.raises(RefusedError, match=f"({field}|local-ssd) ties it"):
        boot_rule(f"{kind}MachineTemplate", {"instanceType": "any", field: value})
