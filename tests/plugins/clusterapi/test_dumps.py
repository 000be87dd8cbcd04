"""Dumps are partial, and people edit them."""

import yaml
from structlog.testing import capture_logs

from tests.plugins.clusterapi.reading import CAPI, group, groups, merged
from tests.support.objects import node
from trimtab.plugin import Instance


def test_a_bare_empty_deployment_can_grow():
    found = group(CAPI.scalable("workers", annotations={"trimtab.dev/hourly-price": "0.2", "example.com/token": "x"}))
    assert (found.target, found.unknown, found.cannot_grow, found.assumptions) == (0, None, None, ())
    assert found.metadata["trimtab.dev/hourly-price"] == "0.2"
    assert "example.com/token" not in found.metadata


def test_replicas_whose_machines_were_left_out_are_not_taken_for_booting_nodes():
    assert "holds no Machines" in group(CAPI.scalable("workers", 3)).unknown


def test_a_machine_without_a_status_is_found_by_its_nodes_annotations():
    owner = CAPI.scalable("workers", 1, kind="MachineSet")
    ours, namesake = (
        node(
            f"node-in-{namespace}",
            annotations={f"{CAPI.group}/machine": "m", f"{CAPI.group}/cluster-namespace": namespace},
        )
        for namespace in ("default", "other")
    )
    assert group(owner, CAPI.machine(owner, "m"), ours, namesake).instances == (
        Instance(id="default/m", node_name="node-in-default"),
    )


def test_nulls_are_absent_fields_and_a_wrong_type_loses_only_its_object():
    nulls = {"metadata": {"creationTimestamp": None}, "spec": {"selector": {"matchLabels": None}}, "status": None}
    with capture_logs() as logs:
        found = group(merged(CAPI.scalable("good"), nulls), merged(CAPI.scalable("bad"), {"spec": {"replicas": "3"}}))
    assert found.name == "MachineDeployment/default/good"
    assert [(log["name"], "$.spec.replicas" in log["error"]) for log in logs] == [("bad", True)]


def test_bounds_are_assumed_only_where_no_group_has_any():
    plain = CAPI.scalable("plain", bounds=None)
    assert "0 to 100 nodes is assumed" in group(plain).assumptions[0]
    assert group(plain, CAPI.scalable("scaled")).name.endswith("/scaled")


def test_openshifts_machine_sets(shared):
    listing = yaml.load((shared / "data/dumps/openshift-aws/machines.yaml").read_text(), yaml.CSafeLoader)
    found = groups(*listing["items"])
    assert [(each.target, each.template.instance_type, each.template.zones) for each in found] == [
        (2, "m4.xlarge", ("us-east-1b",)),
        (1, "m4.xlarge", ("us-east-1c",)),
    ]
    assert [instance.node_name for instance in found[1].instances] == ["ip-10-0-254-204.ec2.internal"]


def test_a_machine_that_a_health_check_matches_is_left_to_it():
    owner = CAPI.scalable("workers", 3, kind="MachineSet")
    checked = {"status": {"conditions": [{"type": "HealthCheckSucceeded", "status": "True"}]}}
    exempt = {"metadata": {"annotations": {"cluster.x-k8s.io/skip-remediation": ""}}}
    a, b, c = (CAPI.machine(owner, name) for name in "abc")
    found = group(owner, a, merged(b, checked), merged(c, checked | exempt))
    assert [instance.repaired_by for instance in found.instances] == [None, "a MachineHealthCheck", None]
