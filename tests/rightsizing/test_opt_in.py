"""Which workloads a label opts in."""

import json

import pytest

from tests.support import objects, rightsizing
from tests.support.sized import WEB, vpa
from trimtab.model.cluster.objects import Namespace
from trimtab.rightsizing.controllers.opt_in import OptIn
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import OPT_IN, Ref, SizedWorkload, made_vpa_name
from trimtab.rightsizing.sources.access import Complaints
from trimtab.rightsizing.sources.kinds import DECODERS


def changes(label, *found, known=True):
    namespaces = {"default": Namespace(name="default", labels={OPT_IN: label} if label else {})} if known else {}
    listed = OptIn(None, "default", Complaints(), dry_run=True).changes(WorkloadIndex(found), namespaces)
    return [(change.workload.name, change.mode) for change in listed]


@pytest.mark.parametrize(
    ("namespace", "workload", "mode"),
    [
        ("enabled", None, "InPlaceOrRecreate"),
        ("initial", None, "Initial"),
        ("enabled", "Off", "Off"),
        (None, "enabled", "InPlaceOrRecreate"),
        ("enabled", "disabeld", "Off"),
        ("enabled", "", "Off"),
        ("enabled", "disabled", None),
        (None, None, None),
    ],
)
def test_a_workloads_label_beats_its_namespaces_and_a_misspelt_one_changes_no_pod(namespace, workload, mode):
    assert changes(namespace, SizedWorkload(WEB, opt_in=workload)) == ([("web", mode)] if mode else [])


@pytest.mark.parametrize("field", ["labels", "annotations"])
@pytest.mark.parametrize("on_template", [False, True])
def test_an_opt_out_counts_wherever_it_was_put(field, on_template):
    deployment = objects.deployment("web", 2)
    (deployment["spec"]["template"] if on_template else deployment)["metadata"][field] = {OPT_IN: False}
    assert changes("enabled", DECODERS["Deployment"](json.dumps(deployment).encode())) == []


def test_a_cron_jobs_pods_are_sized_only_at_birth_and_revisions_and_runs_get_no_vpa():
    kinds = ("CronJob", "Job", "ReplicaSet")
    assert changes("enabled", *(SizedWorkload(Ref("default", kind, kind)) for kind in kinds)) == [
        ("CronJob", "Initial")
    ]


def test_only_a_vpa_that_trimtab_made_is_changed():
    web, ours = SizedWorkload(WEB), vpa(name="ours", made=True, mode="InPlaceOrRecreate")
    assert changes("enabled", web, ours) == []
    assert (
        changes("enabled", ours) == changes(None, web, ours) == changes("enabled", web, ours, vpa()) == [("web", None)]
    )
    assert changes(None, web, ours, known=False) == []
    assert changes(None, web, vpa()) == changes(None, web, vpa(made=True, recommender="another")) == []


@pytest.mark.parametrize(("name", "made"), [("trimtab-deployment-web", True), ("a-copy", False)])
def test_a_copy_of_a_made_vpa_is_the_users(name, made):
    given = rightsizing.vpa(name, targetRef=rightsizing.target("web"))
    given["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "trimtab"}
    assert DECODERS["VerticalPodAutoscaler"](json.dumps(given).encode()).made == made


def test_long_names_stay_distinct_and_leave_room_for_a_checkpoints():
    names = {made_vpa_name("Deployment", "a" * 250 + last) for last in "bc"}
    assert [len(f"{name}-{'c' * 63}") <= 253 for name in names] == [True, True]
