"""What GKE and Compute Engine do to a group by themselves, and how trimtab keeps out of the way."""

import pytest

from tests.plugins.gce.cloud import PROJECT, ROOT, A, B, kube_env
from tests.plugins.gce.reading import seen
from tests.plugins.gce.server import RefusalError

BLUE, GREEN = "gke-prod-web-0a1b2c3d-grp", "gke-prod-web-9f8e7d6c-grp"


def template(compute, name, image="gke-1-33", pool="web", labels="team=a", cluster="prod"):
    env = kube_env(node_labels=f"cloud.google.com/gke-nodepool={pool},{labels}" if pool else labels)
    disks = [{"boot": True, "initializeParams": {"diskSizeGb": "100", "sourceImage": image}}]
    return compute.template(name, env=env, disks=disks, metadata={"cluster-name": cluster, "kube-labels": labels})


def test_a_surge_upgrade_stops_removals_until_the_last_old_vm_has_gone(compute, connect):
    mig = compute.mig(BLUE, size=2, template=template(compute, "v1"))
    provider = connect(mig)
    assert seen(provider, mig).rollout is None

    mig.template = template(compute, "v2", "gke-1-34")
    group = seen(provider, mig, lambda group: group.rollout)
    assert (group.rollout, group.cannot_grow) == ("GKE is upgrading its VMs to the instance template v2", None)

    for vm in mig.vms.values():
        vm.template = mig.template
    seen(provider, mig, lambda group: not group.rollout)


@pytest.mark.parametrize(
    ("pool", "change"), [("web", {"labels": "team=b"}), ("", {"image": "new"})], ids=["labels alone", "not GKE"]
)
def test_a_new_template_that_gke_will_not_roll_out_is_no_upgrade(compute, connect, pool, change):
    mig = compute.mig(BLUE, size=1, template=template(compute, "v1", pool=pool))
    mig.template = template(compute, "v2", pool=pool, **change)
    group = seen(connect(mig), mig)
    assert group.instances[0].drift
    assert group.rollout is None


def test_an_upgrade_that_cannot_be_ruled_out_counts(compute, connect):
    mig = compute.mig(BLUE, size=1, template=template(compute, "v1"))
    mig.template = template(compute, "v2", labels="team=b")
    compute.fail("instanceTemplates/v1", RefusalError(403, "forbidden"))
    assert "compute.instanceTemplates.get" in seen(connect(mig), mig).rollout


@pytest.mark.parametrize("green_is_managed", [True, False])
def test_a_blue_green_upgrade_keeps_both_sides_and_grows_the_new_one(compute, connect, green_is_managed):
    blue = compute.mig(
        BLUE, size=1, template=template(compute, "v1"), creationTimestamp="2026-01-01T09:00:00.000-08:00"
    )
    provider = connect(discover=("mig:namePrefix=gke-prod,min=0,max=9",)) if green_is_managed else connect(blue)
    assert seen(provider, blue).rollout is None

    newer = template(compute, "v2", "gke-1-34")
    green = compute.mig(GREEN, size=1, template=newer, creationTimestamp="2026-06-01T09:00:00.000-07:00")
    assert bool(seen(provider, blue, lambda group: group.rollout).cannot_grow) == green_is_managed
    if green_is_managed:
        group = seen(provider, green)
        assert (BLUE in group.rollout, group.cannot_grow) == (True, None)

    with compute.lock:
        del compute.migs[A, GREEN]
    seen(provider, blue, lambda group: not (group.rollout or group.cannot_grow))


def test_other_pools_clusters_and_zones_with_like_names_are_no_upgrade(compute, connect):
    mig = compute.mig(BLUE, template=template(compute, "v1"))
    compute.mig("gke-prod-web-11111111-grp", template=template(compute, "pool", pool="web-large"))
    compute.mig("gke-prod-web-22222222-grp", template=template(compute, "cluster", cluster="prod-2"))
    compute.mig(GREEN, B, template=mig.template)
    assert seen(connect(mig), mig).rollout is None


@pytest.mark.parametrize(("mode", "barred"), [("ON", (True, True)), ("OFF", (False, False)), (None, (False, True))])
def test_compute_engines_own_autoscaler(compute, connect, mode, barred):
    mig = compute.mig("web", status={"isStable": True, "autoscaler": f"{ROOT}/zones/{A}/autoscalers/web"})
    if mode:
        path = f"/compute/v1/projects/{PROJECT}/zones/{A}/autoscalers/web"
        compute.documents[path] = [{"autoscalingPolicy": {"mode": mode}}]
    group = seen(connect(mig), mig)
    assert (bool(group.cannot_grow), bool(group.cannot_shrink)) == barred


def test_a_new_template_of_the_same_image_is_a_new_revision(compute, connect):
    mig = compute.mig(BLUE, template=template(compute, "v1"))
    provider = connect(mig)
    first = seen(provider, mig).template
    mig.template = template(compute, "v2", labels="team=b")
    second = seen(provider, mig, lambda group: group.template != first).template
    assert (first.revision, second.revision, second.image) == ("v1", "v2", first.image)


HEALING = {"autoHealingPolicies": [{"healthCheck": f"{ROOT}/global/healthChecks/kubelet"}]}
REPAIRERS = {
    "a plain group": ("", {}, None),
    "a delay but no health check": ("", {"autoHealingPolicies": [{"initialDelaySec": 300}]}, None),
    "autohealing": ("", HEALING, "its group's autohealing"),
    "GKE": ("web", {}, "GKE's node auto-repair"),
}


@pytest.mark.parametrize(("pool", "extra", "repairer"), REPAIRERS.values(), ids=REPAIRERS)
def test_what_the_platform_repairs_is_left_to_it(compute, connect, pool, extra, repairer):
    mig = compute.mig(BLUE, size=1, template=template(compute, "v1", pool=pool), **extra)
    assert seen(connect(mig), mig).repaired_by == repairer
