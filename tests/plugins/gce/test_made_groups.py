"""MIGs that trimtab makes, through Google's real libraries."""

import itertools
from dataclasses import replace

import pytest

from tests.plugins.gce.cloud import REGION, ROOT, A, B, C
from tests.plugins.gce.making import SOLD, MakingCompute
from tests.plugins.gce.server import RefusalError
from tests.support.waiting import eventually
from trimtab.plugin import DeniedError, GroupMaker, Made, ProviderError, RefusedError, Taint
from trimtab.testing import GroupMakerContract
from trimtab_gce.api.client import ComputeApi
from trimtab_gce.catalog.facts import shipped
from trimtab_gce.catalog.machines import instance_type
from trimtab_gce.templates.retyping import Retyping

TYPES = [instance_type(name, shipped().machines[name]) for name in SOLD]
LARGER = [each for each in TYPES if each.name == "n2d-standard-16"]


@pytest.fixture
def compute():
    with MakingCompute() as running:
        yield running


class TestContract(GroupMakerContract):
    instance_types = LARGER

    @pytest.fixture
    def provider(self, compute, connect):
        self.compute = compute
        return connect(compute.source(template=compute.image("v1", variables={"node_taints": "team=a:NoSchedule"})))

    def settle(self):
        with self.compute.lock:
            for mig in self.compute.migs.values():
                mig.settle()
        super().settle()


def look(provider, name, holds=lambda group: True):
    def found():
        return next((g for g in provider.groups() if g.name == name and not g.unknown and holds(g)), None)

    return eventually(found, every=0.02)


def make(provider, mig):
    source = look(provider, mig.url)
    offer = provider.offers(source, LARGER)[0]
    provider.make(offer, source)
    return next(group for group in provider.groups() if group.name == offer.name)


def upgrade(compute, provider, mig, made, name, *args, **options):
    mig.template = compute.image(name, *args, **options)
    source = look(provider, mig.url, lambda group: group.template.revision == name)
    assert look(provider, made.name).made.behind
    return source


def test_a_group_is_made_grown_shrunk_follows_and_is_deleted(compute, connect):
    variables = {"node_labels": "team=a,cloud.google.com/machine-family=e2", "kube_reserved": "cpu=80m,memory=2662Mi"}
    variables["node_taints"] = "team=a:NoSchedule"
    template = compute.image("v1", variables=variables, metadata={"trimtab-hourly-price": "1"}, fieldOfTomorrow=True)
    healing = [{"healthCheck": f"{ROOT}/global/healthChecks/kubelet", "initialDelaySec": 300}]
    copied = {"autoHealingPolicies": healing, "targetPools": [f"{ROOT}/regions/{REGION}/targetPools/web"]}
    overrides = {"properties": {"metadata": {"enable-oslogin": "TRUE"}, "labels": {"cost-center": "7"}}}
    web = compute.source(template=template, allInstancesConfig=overrides, updatePolicy={"type": "PROACTIVE"}, **copied)
    provider = connect(web)
    assert isinstance(provider, GroupMaker)

    made = make(provider, web)
    (offer,) = provider.offers(look(provider, web.url), LARGER)
    assert made.made == offer.made == Made(source=web.url, instance_type="n2d-standard-16", zone=A)
    assert (made.target, made.min_size, made.max_size, made.cluster, made.metadata) == (0, 0, 2000, "test", {})
    assert made.template == offer.template
    assert made.template.labels.items() >= {"team": "a", "cloud.google.com/machine-family": "n2d"}.items()
    assert made.template.taints == (Taint("team", "a", "NoSchedule"),)
    assert (made.template.reserved["cpu"], made.template.reserved["memory"] >> 20) == (110 + 100, 5612 + 100)
    mig = compute.mig_of(made)
    properties = compute.properties_of(mig)
    assert mig.extra.items() >= (copied | {"updatePolicy": {"type": "OPPORTUNISTIC"}}).items()
    assert (properties["fieldOfTomorrow"], properties["labels"]) == (True, {"cost-center": "7"})
    assert {"key": "enable-oslogin", "value": "TRUE"} in properties["metadata"]["items"]

    provider.grow(made, 1)
    mig.settle()
    with pytest.raises(ProviderError, match="not empty"):
        provider.delete(made)

    del web.extra["targetPools"]
    source = upgrade(compute, provider, web, made, "v2", variables={"node_labels": "team=b"})
    provider.follow(replace(made, max_size=3), source)
    made = next(group for group in provider.groups() if group.made)
    assert (made.made.behind, made.max_size, made.template.labels["team"], made.template.taints) == (None, 3, "b", ())
    assert ([bool(each.drift) for each in made.instances], made.rollout, mig.extra["targetPools"]) == ([True], None, [])
    provider.tidy()
    assert len(compute.made()[1]) == 2, "a VM still comes from the older template"

    provider.remove(made, made.instances[0].id)
    with pytest.raises(ProviderError, match="not empty"):
        provider.delete(made)
    mig.settle()
    provider.tidy()
    assert len(compute.made()[1]) == 1
    provider.delete(made)
    provider.delete(made)
    assert ([group.name for group in provider.groups()], compute.made(), compute.victims) == ([web.url], ([], []), [])
    assert len(compute.templates) == 2


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("then", ["finishes", "only deletes"])
def test_a_crash_after_any_call_leaks_nothing_and_makes_nothing_twice(compute, connect, monkeypatch, then):
    web, real_call = compute.source(), ComputeApi._call

    # A crash after a read leaves what the write before it left.
    for writes in itertools.count(1):
        left = itertools.count(writes - 1, -1)

        def dying(api, doing, permission, method, request, *rest, left=left):
            answer = real_call(api, doing, permission, method, request, *rest)
            if "request_id" in request and not next(left):
                raise Killed
            return answer

        monkeypatch.setattr(ComputeApi, "_call", dying)
        try:
            provider = connect(web)
            made = make(provider, web)
            name = f"v{writes}"
            provider.follow(made, upgrade(compute, provider, web, made, name, metadata={"image": name}))
            provider.delete(made)
            break
        except Killed:
            heir = connect(web)
        if then == "finishes":
            if (made := make(heir, web)).made.behind:
                heir.follow(made, look(heir, web.url))
            heir.tidy()
            assert list(map(len, compute.made())) == [1, 1]
            wanted = compute.properties_of(web) | {"machineType": "n2d-standard-16", "labels": {}}
            assert compute.properties_of(compute.mig_of(made)) == wanted
        for group in heir.groups():
            if group.made:
                heir.delete(group)
        heir.tidy()
        assert compute.made() == ([], []), f"after {writes} writes"
    assert writes == 8


def test_lost_answers_make_nothing_twice(compute, connect):
    web = compute.source()
    provider = connect(web, refresh="1h")
    look(provider, web.url)
    for collection in ("instanceTemplates$", "instanceGroupManagers$"):
        compute.fail(collection, "lose", times=1)
    make(provider, web)
    assert list(map(len, compute.made())) == [1, 1]


def boot_disk(kind):
    return {"disks": [{"boot": True, "initializeParams": {"diskSizeGb": "100", "diskType": kind}}]}


GVNIC = {"networkInterfaces": [{"nicType": "GVNIC"}]}
OLDER = "e2-standard-4 e2-highcpu-8 n2-highmem-2 n2d-standard-16"


@pytest.mark.parametrize(
    ("own", "properties", "expected"),
    [
        ("e2-standard-4", GVNIC, OLDER),
        ("e2-standard-4", boot_disk("pd-balanced"), OLDER),
        ("e2-standard-4", boot_disk("pd-balanced") | GVNIC, f"{OLDER} c3-standard-4"),
        ("n2-highmem-2", {"scheduling": {"onHostMaintenance": "TERMINATE"}}, "n2-highmem-2 n2d-standard-16"),
        ("c3-standard-4", boot_disk("hyperdisk-balanced"), "c3-standard-4"),
        ("n4-standard-4", {}, "c3-standard-4 n4-standard-4 c4-highcpu-8"),
        ("t2a-standard-4", {}, "t2a-standard-4"),
        ("g2-standard-4", {}, "g2-standard-4"),
    ],
)
def test_which_types_can_boot(compute, connect, own, properties, expected):
    web = compute.source(template=compute.image("v1", own, **properties))
    provider = connect(web)
    assert [each.made.instance_type for each in provider.offers(look(provider, web.url), TYPES)] == expected.split()


def test_a_regional_source_gives_zonal_groups_that_the_next_process_finds(compute, connect):
    web = compute.source(location=REGION, template=compute.image("v1", scope=f"regions/{REGION}"))
    compute.unsold.add(("n2d-standard-16", A))
    provider = connect(web)
    assert [each.template.zones for each in provider.offers(look(provider, web.url), LARGER)] == [(B,), (C,)]
    made = make(provider, web)
    assert (compute.mig_of(made).location, [group.name for group in connect(web).groups() if group.made]) == (
        B,
        [made.name],
    )


def test_sources_that_cannot_be_copied_are_refused_with_the_reason(compute, connect):
    scratch = {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}}
    templates = {
        "GKE node pool": {"variables": {"node_labels": "cloud.google.com/gke-nodepool=apps"}},
        "by minCpuPlatform": {"minCpuPlatform": "Intel Ice Lake"},
        "by local SSDs": {"disks": [{"boot": True}, scratch]},
        "by guestAccelerators": {"guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1}]},
        "by a reservation": {"reservationAffinity": {"consumeReservationType": "SPECIFIC_RESERVATION"}},
        "by confidentialInstanceConfig": {"confidentialInstanceConfig": {"enableConfidentialCompute": True}},
        "by advancedMachineFeatures": {"advancedMachineFeatures": {"threadsPerCore": 1}},
        "by a disk of type pd-extreme": boot_disk("pd-extreme"),
        "set --cluster-name": {"metadata": {"cluster-name": ""}},
    }
    sources = {
        reason: compute.source(f"web-{number}", template=compute.image(f"v{number}", **options))
        for number, (reason, options) in enumerate(templates.items())
    }
    sources["stateful policy"] = compute.source(statefulPolicy={"preservedState": {"disks": {"data": {}}}})
    provider = connect(*sources.values())
    for reason, mig in sources.items():
        with pytest.raises(RefusedError, match=reason):
            provider.offers(look(provider, mig.url), TYPES)


def test_a_type_that_cannot_boot_from_the_new_template_does_not_follow(compute, connect):
    web = compute.source()
    provider = connect(web)
    made = make(provider, web)
    with pytest.raises(RefusedError, match="cannot boot"):
        provider.follow(made, upgrade(compute, provider, web, made, "arm", "t2a-standard-4"))
    assert len(compute.made()[1]) == 1


def test_what_lacks_the_mark_is_never_changed_or_deleted(compute, connect):
    web = compute.source()
    provider = connect(web)
    source = look(provider, web.url)
    (offer,) = provider.offers(source, LARGER)
    name = offer.name.rpartition("/")[2]
    compute.source(name)
    with pytest.raises(RefusedError, match="trimtab did not make it"):
        provider.make(offer, source)
    for refused in (lambda: provider.follow(offer, source), lambda: provider.delete(offer)):
        with pytest.raises(ProviderError, match="lacks trimtab's mark"):
            refused()
    del compute.migs[A, name]

    made = make(provider, web)
    mig = compute.mig_of(made)
    copy = compute.source("copy", template=mig.template, description=mig.extra["description"])
    with pytest.raises(ProviderError, match="lacks trimtab's mark"):
        provider.delete(replace(made, name=copy.url))
    provider.delete(made)
    provider.tidy()
    assert [each.partition("-")[0] for each in map(str, compute.made()[1])] == ["trimtab"], "the copy still uses it"
    assert f"global/instanceTemplates/{name}-v1" in compute.templates


@pytest.mark.parametrize("named", [True, False])
def test_a_made_group_stays_with_its_installation_until_another_takes_its_source(compute, connect, named):
    web, spare = compute.source("k8s-web"), compute.source("spare", C)

    def with_web(installation):
        found = {} if named else {"discover": ("mig:namePrefix=k8s-,max=9",)}
        return connect(spare, *([web] if named else []), installation=installation, **found)

    def lists(provider):
        return any(group.made for group in provider.groups())

    name = make(with_web("ours"), web).name
    assert [lists(connect(spare, installation=each)) for each in ("ours", "theirs", "")] == [True, False, False]
    heir = with_web("theirs")
    assert look(heir, name).made.behind
    heir.follow(look(heir, name), look(heir, web.url))
    assert look(heir, name).made.behind is None
    assert [lists(connect(spare, installation=each)) for each in ("ours", "theirs")] == [False, True]
    del compute.migs[A, web.name]
    assert [lists(with_web(each)) for each in ("ours", "theirs")] == [named, True]


def test_tidying_spares_the_template_that_another_installation_is_about_to_use(compute, connect):
    web = compute.source()
    made = make(connect(web), web)
    del compute.migs[A, made.name.rpartition("/")[2]]
    connect(web, installation="theirs").tidy()
    assert len(compute.made()[1]) == 1
    connect(web).tidy()
    assert compute.made() == ([], [])


def test_a_source_whose_region_does_not_answer_is_not_taken_for_deleted(compute, connect):
    web = compute.source("k8s-web", location=REGION, template=compute.image("v1", scope=f"regions/{REGION}"))
    flags = {"discover": ("mig:namePrefix=k8s-,max=9",), "regional": True}
    name = make(connect(**flags), web).name
    compute.fail(f"regions/{REGION}/instanceGroupManagers$", RefusalError(403, "forbidden"))
    provider = connect(**flags)
    made = eventually(lambda: next((g for g in provider.groups() if g.name == name and g.template.zones), None))
    assert web.url not in {group.name for group in provider.groups()}
    assert "whether its source exists" in made.unknown


def test_unused_it_costs_one_call_at_the_start_and_may_be_denied(compute, connect):
    web = compute.source()
    compute.fail("aggregated", RefusalError(403, "forbidden"))
    provider = connect(web)
    eventually(lambda: provider.groups() and len(compute.calls("zones/.*/instanceGroupManagers$")) > 3, every=0.01)
    assert [(group.name, group.unknown) for group in provider.groups()] == [(web.url, None)]
    assert len(compute.calls("aggregated|instanceTemplates$|machineTypes$")) == 1


def test_a_missing_right_is_named_and_the_source_still_grows(compute, connect):
    web = compute.source()
    provider = connect(web)
    compute.fail("instanceTemplates$", RefusalError(403, "forbidden"))
    with pytest.raises(DeniedError, match=r"permission compute\.instanceTemplates\.create"):
        make(provider, web)
    provider.grow(look(provider, web.url), 1)
    assert (len(web.vms), compute.made()) == (1, ([], []))


def test_what_describes_the_type_is_rewritten_and_the_users_own_amounts_stay():
    known = shipped().machines
    retyping = Retyping("e2-standard-4", known["e2-standard-4"], "n2d-standard-16", known["n2d-standard-16"])

    def metadata(family, level, disks, cpu, memory):
        labels = f"{disks}cloud.google.com/machine-family={family},cloud.google.com/gke-cpu-scaling-level={level}"
        return {
            "kube-env": f"AUTOSCALER_ENV_VARS: kube_reserved=cpu={cpu},memory=1Gi;node_labels={labels}\n"
            f"KUBELET_ARGS: --node-labels={labels} --system-reserved=cpu=80m --kube-reserved=memory={memory},cpu=500m",
            "kube-labels": labels,
            "kubelet-config": f"kubeReserved:\n  cpu: {cpu}\n  memory: '{memory}'\nsystemReserved:\n  cpu: 80m\n",
            "startup-script": "echo cloud.google.com/machine-family=e2",
        }

    before = metadata("e2", 4, "disk-type.gke.io/pd-ssd=true,", "80m", "2652Mi")
    assert retyping.applied(before) == metadata("n2d", 16, "", "110m", "5612Mi")
