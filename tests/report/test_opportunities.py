"""The cost at rest, the opportunities and the worth of each fix, as `plan` gives them."""

import json
import re
from pathlib import Path

import pytest

from tests.support import devices, objects
from tests.support.batch import buffer_object, request_object, template_object
from tests.support.dumps import NOT_SAFE, ZONE, group, replicas, strict_budget
from trimtab.planning.forecast import ladder, resting, sampling

SAMPLE = Path(__file__).parents[2] / "docs" / "samples" / "cluster.json"


@pytest.fixture(autouse=True)
def _as_users_have_it(monkeypatch):
    monkeypatch.delenv("TRIMTAB_OPPORTUNITIES")


def names(count):
    return [f"n{number:02}" for number in range(count)]


def thinly_spread(count, *, cpu="1", **bounds):
    """A workload of its own on each node, at $0.20 for 4 CPUs."""
    apps = (replicas(f"app-{name}", [name], cpu=cpu) for name in names(count))
    return [*group("small", names(count), **bounds), *(each for app in apps for each in app)]


def on_eks(**template):
    """Three m5.2xlarge nodes, nearly full of CPU and with little use for their memory."""
    labels = {
        "eks.amazonaws.com/nodegroup": "main",
        "node.kubernetes.io/instance-type": "m5.2xlarge",
        ZONE: "us-east-1a",
    }
    nodes = [objects.node(n, cpu="7910m", memory="29Gi", labels=labels, provider_id=f"aws:///{n}") for n in names(3)]
    return [*nodes, *replicas("web", names(3) * 2, cpu="3500m", memory="1Gi", **template)]


def rungs(made):
    return {each["kind"]: each for each in made["opportunities"]}


def by_subject(made):
    return {each["subject"]: each for each in made["blockers"]}


def config(policy):
    return json.dumps({"apiVersion": "trimtab.dev/v1alpha1", "kind": "Config", "disruption": [policy]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "flags"),
    [("atRest", ()), ("consolidation", ("--consolidate",)), ("instanceTypes", ("--consolidate", "--provision"))],
)
def test_the_promise_is_within_a_twentieth_of_what_simulate_reaches(trimtab, kind, flags):
    made = json.loads(trimtab("plan", "-f", SAMPLE, "-o", "json"))
    promised = {"atRest": made["atRest"], **rungs(made)}[kind]["hourlyCost"]
    [run] = json.loads(trimtab("simulate", "-f", SAMPLE, "-o", "json", *flags))["runs"]
    before = made["hourlyCost"]["before"]
    assert before - promised == pytest.approx(before - run["samples"][-1]["hourlyCost"], rel=0.05)


def test_rest_comes_after_as_many_rounds_as_the_limits_make_it_take(plan):
    made = plan(thinly_spread(8))
    assert made["hourlyCost"]["after"] == 1.4
    assert (made["atRest"]["hourlyCost"], made["atRest"]["nodes"], made["atRest"]["cutShort"]) == (0.4, 2, False)
    assert by_subject(made)["--max-drain-parallelism=1"]["hourlySaving"] == 0


@pytest.mark.parametrize(
    ("budget", "cost"), [({"nodes": "0"}, 1.6), ({"nodes": "0", "schedule": "0 9 * * *", "duration": "8h"}, 0.4)]
)
def test_a_freeze_passes_but_a_ban_does_not(plan, write, budget, cost):
    made = plan(thinly_spread(8), "--config", write(config({"budgets": [budget]})))
    assert (made["remove"], made["atRest"]["hourlyCost"], made["opportunities"]) == ([], cost, [])


def test_taking_the_advice_gives_the_figure(plan):
    dump = [*thinly_spread(4, cpu="2500m"), *group("large", cpu=12, price=0.5)]
    [offered] = plan(dump)["opportunities"]
    assert (offered["kind"], offered["how"], offered["hourlyCost"]) == ("consolidation", "run with --consolidate", 0.5)
    taken = plan(dump, "--consolidate")
    assert (taken["atRest"]["hourlyCost"], taken["opportunities"]) == (0.5, [])


def test_the_advice_names_the_config_where_the_flag_would_do_nothing(plan, write):
    dump = [*thinly_spread(4, cpu="2500m"), *group("large", cpu=12, price=0.5)]
    [offered] = plan(dump, "--config", write(config({"consolidationPolicy": "WhenEmpty"})))["opportunities"]
    assert "consolidationPolicy: WhenEmptyOrUnderutilized" in offered["how"]
    assert "--consolidate" not in offered["how"]


def test_other_types_arm_and_spot_come_from_a_dump_alone_and_are_not_acted_on(plan):
    made = plan(on_eks())
    assert [each["kind"] for each in made["opportunities"]] == ["spot", "architecture", "instanceTypes"]
    assert (made["add"], made["remove"], made["atRest"]["hourlyCost"]) == ([], [], 1.152)
    assert all(re.match(r"c\d[ai]", name) for name in rungs(made)["instanceTypes"]["picks"])
    assert all(re.match(r"c\dg", name) for name in rungs(made)["architecture"]["picks"])
    assert "--consolidate --provision" in rungs(made)["instanceTypes"]["how"]


@pytest.mark.parametrize(
    ("template", "unsuited"),
    [({"nodeSelector": {"kubernetes.io/arch": "amd64"}}, "architecture"), ({"kind": "StatefulSet"}, "spot")],
)
def test_pods_are_kept_off_what_does_not_suit_them(plan, template, unsuited):
    assert rungs(plan(on_eks(**template))).keys() == {"instanceTypes", "architecture", "spot"} - {unsuited}


def test_what_was_not_tried_is_not_said_to_save_nothing(trimtab, write):
    assert "no catalog offers machines like these" in trimtab("plan", "-f", write(thinly_spread(2)))
    node = on_eks()[0]
    node["status"]["images"] = [{"names": ["pause"]}]
    assert "No change was tried, since the files hold no pods" in trimtab("plan", "-f", write([node]))


def test_the_flag_leaves_them_out(plan):
    assert not plan(on_eks(), "--opportunities=false").keys() & {"atRest", "opportunities"}


def test_text_and_html_lead_with_the_ladder(trimtab, write):
    path = write(on_eks())
    text, page = trimtab("plan", "-f", path), trimtab("plan", "-f", path, "-o", "html")
    assert text.startswith("Cost: $841 a month now, $841 at rest, and down to $")
    assert "<h1>$841 a month now, $841 at rest, and down to $" in page
    in_order = [
        "With other types",
        "--provision",
        "With Arm",
        "images for arm64",
        "With spot",
        "stateless",
        "no changes",
    ]
    for shown in (text, page.partition("<main>")[2]):
        assert re.search(".*".join(in_order), " ".join(shown.split()))


def test_a_node_is_listed_under_every_obstacle_and_only_a_fix_that_frees_it_saves(plan, trimtab, write):
    dump = [
        *group("small", ["roomy", "twice", "once"]),
        *replicas("web", ["roomy"], cpu="2100m"),
        *replicas("db", ["twice"], cpu="500m"),
        *strict_budget("db"),
        *replicas("notes", ["twice", "once"], cpu="300m", annotations=NOT_SAFE),
    ]
    found = by_subject(plan(dump))
    assert {subject: (each["nodes"], each["hourlySaving"], each["nodesFreed"]) for subject, each in found.items()} == {
        "Deployment shop/notes": (["once", "twice"], 0.2, 1),
        "PodDisruptionBudget shop/db": (["twice"], 0, 0),
    }
    assert "nothing is saved, since Deployment shop/notes keeps it too" in trimtab("plan", "-f", write(dump))
    assert trimtab("explain", "node/twice", "-f", write(dump)).count("Fix: ") == 2


def test_obstacles_that_save_nothing_one_by_one_are_priced_together(plan):
    stuck = [*replicas("db", ["b"], annotations=NOT_SAFE), *strict_budget("db")]
    made = plan([*group("small", ["a", "b"]), *replicas("web", ["a"], cpu="3", annotations=NOT_SAFE), *stuck])
    assert [each["hourlySaving"] for each in made["blockers"]] == [0, 0]
    assert (made["atRest"]["hourlyCost"], made["withoutObstacles"]["hourlyCost"]) == (0.4, 0.2)


def test_a_fix_saves_nothing_if_the_room_is_needed(plan):
    dump = [*group("small", ["a", "b"]), *replicas("web", ["a"], cpu="3"), *replicas("db", ["b"], cpu="2")]
    [blocker] = plan([*dump, *strict_budget("db")])["blockers"]
    assert (blocker["hourlyCost"], blocker["hourlySaving"]) == (0.2, 0)


def test_a_minimum_size_is_worth_what_lies_below_it(plan):
    assert by_subject(plan(thinly_spread(8, least=5)))["The minimum size of group MachineSet/infra/small"][
        "hourlySaving"
    ] == pytest.approx(0.6)


def test_no_fix_makes_an_operators_pod_evictable(plan):
    manager = objects.resource("storage.example/v1", "VolumeManager", "a", uid="a")
    pod = objects.pod("manager", namespace="shop", nodeName="a", volumes=[{"name": "d", "hostPath": {"path": "/d"}}])
    pod["metadata"]["ownerReferences"] = objects.owned_by(manager)
    pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    found = plan([*group("small", ["a", "b"]), pod, *strict_budget("manager")])["blockers"]
    assert {each["cause"] for each in found} == {"NoController", "LocalStorage", "PodDisruptionBudget", "LastReplica"}
    assert {each["fix"].partition(",")[0] for each in found} == {
        "retire the node as the operator of VolumeManager documents it"
    }


def test_a_large_cluster_is_scaled_up_from_a_sample_and_says_so(plan, trimtab, write, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_NODES", 16)
    dump = thinly_spread(48, most=50)
    rest = plan(dump)["atRest"]
    assert rest["hourlyCost"] == pytest.approx(12 * 0.2, rel=0.2)
    assert rest["sampledNodes"] == 16
    assert "scaled up from a sample of 16 nodes" in trimtab("plan", "-f", write(dump))


def test_a_figure_that_is_cut_short_says_so(plan, trimtab, write, monkeypatch):
    monkeypatch.setattr(resting, "_MOST_WORK", 1)
    assert plan(thinly_spread(8))["atRest"]["cutShort"]
    assert "cut short" in trimtab("plan", "-f", write(thinly_spread(8)))


ROOM = {
    "buffer": [template_object("big", cpu="3500m"), buffer_object("spare", podTemplateRef={"name": "big"}, replicas=6)],
    "request": [template_object("big", cpu="3500m"), request_object("job", {"big": 6})],
}


@pytest.mark.parametrize("kind", ROOM)
def test_a_sample_keeps_only_its_share_of_spare_room(plan, monkeypatch, kind):
    monkeypatch.setattr(sampling, "_MOST_NODES", 18)
    rest = plan([*thinly_spread(48, most=80), *ROOM[kind]])["atRest"]
    assert rest["sampledNodes"] == 18
    assert rest["hourlyCost"] == pytest.approx((12 + 6) * 0.2, rel=0.2)


@pytest.mark.parametrize("kind", ROOM)
def test_room_for_pods_of_a_template_is_not_promised_on_spot(plan, kind):
    assert rungs(plan([*on_eks(kind="StatefulSet"), *ROOM[kind]])).keys() == {"instanceTypes", "architecture"}


@pytest.mark.parametrize(("most", "cost", "waiting"), [(4, 0.8, 0), (3, 0.2, 3)])
def test_a_gang_is_paid_for_whole_or_not_at_all(plan, most, cost, waiting):
    members = [objects.pod(f"train-{number}", cpu="3500m") for number in range(3)]
    for pod in members:
        pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "train"
    gang = objects.resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", {"minMember": 3}, namespace="default")
    made = plan([*thinly_spread(1, most=most), gang, *members])
    assert (made["atRest"]["hourlyCost"], len(made["unschedulable"]), made["opportunities"]) == (cost, waiting, [])


def test_pods_that_claim_devices_do_not_share_them_at_rest(plan):
    """Each node has two GPUs, and CPUs enough for all six pods."""
    claims = [{"name": "gpu", "resourceClaimTemplateName": "any"}]
    dump = [
        *group("gpu", ["a"]),
        devices.device_class(),
        devices.resource_slice("a", devices.gpus(2)),
        devices.claim_template("any", devices.wanted()),
    ]
    for number in range(6):
        dump += replicas(f"app-{number}", [None], namespace="default", cpu="100m", resourceClaims=claims)
    made = plan(dump, "--consolidate")
    assert (made["unschedulable"], made["atRest"]["nodes"], made["withoutObstacles"]) == ({}, 3, None)


def test_a_forecast_that_fails_leaves_the_plan_and_says_so(plan, monkeypatch):
    monkeypatch.setattr(ladder, "come_to_rest", lambda *_: 1 / 0)
    made = plan(thinly_spread(8))
    assert (len(made["remove"]), "atRest" in made) == (1, False)
    assert "working them out failed: ZeroDivisionError" in made["assumptions"][0]
