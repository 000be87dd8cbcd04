"""Which objects are groups, and what state their Machines are in."""

import pytest
from structlog.testing import capture_logs

from tests.plugins.clusterapi.reading import CAPI, group, groups, merged, running
from tests.support.cluster_api.objects import REVISION, Dialect
from trimtab.plugin import Instance, InstanceState, LaunchFailure

CREATING, RUNNING, DELETING = InstanceState.CREATING, InstanceState.RUNNING, InstanceState.DELETING
VERSIONS = pytest.mark.parametrize("dialect", [Dialect(version="v1beta1"), CAPI], ids=lambda each: each.version)
MARKED = {"annotations": {CAPI.mark: "trimtab.dev/v1 2026-01-01T00:00:00Z"}}
DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z"}


def test_each_kind_is_a_group_but_a_deployments_own_set_is_not():
    deployment = CAPI.scalable("a", bounds=(1, 5))
    found = groups(
        deployment,
        CAPI.machine_set(deployment, 0),
        CAPI.scalable("b", kind="MachineSet", namespace="other", bounds=(2, 2)),
        CAPI.scalable("c", kind="MachinePool"),
        CAPI.scalable("not-annotated", bounds=None),
        CAPI.scalable("maximum-of-zero", bounds=(0, 0)),
        merged(CAPI.scalable("being-deleted"), {"metadata": DELETED}),
    )
    assert [(each.name, each.min_size, each.max_size) for each in found] == [
        ("MachineDeployment/default/a", 1, 5),
        ("MachinePool/default/c", 0, 10),
        ("MachineSet/other/b", 2, 2),
    ]


BAD = {
    "negative": ({"bounds": (-1, 3)}, "min-size: '-1' is not a count"),
    "fraction": ({"bounds": (0, 2.5)}, "max-size: '2.5' is not a count"),
    "inverted": ({"bounds": (4, 3)}, "max-size: the maximum is 3; set it to at least 4"),
    "no maximum": ({"bounds": (1, "")}, "max-size: the maximum is 0"),
    "quantity": ({"capacity": {"memory": "16GB"}}, "memory: '16GB' is not a quantity"),
    "negative quantity": ({"capacity": {"cpu": "-4"}}, "cpu: '-4' is negative"),
    "pods": ({"capacity": {"maxPods": "many"}}, "maxPods: 'many' is not a count"),
    "labels": ({"capacity": {"labels": "a=b,c"}}, "labels: write 'c' like key=value"),
    "volumes": ({"capacity": {"csi-driver": "ebs=lots"}}, "csi-driver: 'lots' is not a count"),
}


@pytest.mark.parametrize(("options", "message"), BAD.values(), ids=BAD)
def test_a_bad_annotation_skips_that_group_alone_and_names_it(options, message):
    with capture_logs() as logs:
        bad, good = groups(CAPI.scalable("bad", **options), CAPI.scalable("good"))
    assert (message in bad.unknown, good.unknown) == (True, None)
    (warning,) = logs
    assert (warning["log_level"], warning["group"]) == ("warning", "MachineDeployment/default/bad")
    assert message in warning["error"]


# Replicas, the metadata of Machines a, b and c, and their states.
STATES = {
    "at rest": (3, [{}, {}, {}], [RUNNING, RUNNING, RUNNING]),
    "marked only": (3, [{}, MARKED, {}], [RUNNING, RUNNING, RUNNING]),
    "marked and decremented for": (2, [{}, MARKED, {}], [RUNNING, DELETING, RUNNING]),
    "two marks, two decrements": (1, [MARKED, MARKED, {}], [DELETING, DELETING, RUNNING]),
    "two marks, one decrement: either may stay": (2, [MARKED, MARKED, {}], [RUNNING, RUNNING, RUNNING]),
    "the decrement was another Machine's": (2, [DELETED, MARKED, {}], [DELETING, RUNNING, RUNNING]),
    "lowered with no mark": (2, [{}, {}, {}], [RUNNING, RUNNING, RUNNING]),
    "deleted directly": (3, [{}, {}, DELETED], [RUNNING, RUNNING, DELETING]),
}


@pytest.mark.parametrize(("replicas", "metadata", "expected"), STATES.values(), ids=STATES)
def test_a_machine_is_deleting_once_it_is_sure_to_go(replicas, metadata, expected):
    owner = CAPI.scalable("workers", replicas, kind="MachineSet")
    machines = [running(owner, name, **own) for name, own in zip("abc", metadata, strict=True)]
    assert [instance.state for instance in group(owner, *machines).instances] == expected


@VERSIONS
def test_a_machine_keeps_its_id_through_its_life(dialect):
    owner = dialect.scalable("workers", 1, kind="MachineSet")
    new, joined = dialect.machine(owner, "m"), running(owner, "m", dialect)
    failure = {"status": dialect.failure("no quota", "CreateError")}
    known = {"provider_id": "cloud:///zone/m", "node_name": "node-m"}
    life = [
        (new, Instance(id="default/m", state=CREATING)),
        (
            merged(new, failure),
            Instance(id="default/m", state=CREATING, failure=LaunchFailure(message="no quota", code="CreateError")),
        ),
        (
            merged(new, {"spec": joined["spec"]}),
            Instance(id="default/m", state=CREATING, provider_id="cloud:///zone/m"),
        ),
        (joined, Instance(id="default/m", **known)),
        (merged(joined, failure), Instance(id="default/m", **known)),
        (merged(joined, {"metadata": DELETED}), Instance(id="default/m", state=DELETING, **known)),
    ]
    assert [group(owner, machine).instances for machine, _ in life] == [(instance,) for _, instance in life]


def test_machines_are_found_by_owner_within_their_namespace():
    here, there = (CAPI.scalable("workers", 2, namespace=namespace) for namespace in ("here", "there"))
    seen, not_seen_yet = CAPI.machine_set(here, 1), CAPI.machine_set(here, 1, revision=2)
    other = CAPI.machine_set(there, 2)
    found = groups(here, there, seen, other, running(seen, "a"), running(not_seen_yet, "b"), running(other, "c"))
    assert [[instance.id for instance in each.instances] for each in found] == [["here/a", "here/b"], ["there/c"]]


# Changes to the older set (revision 9, empty), to the Machine of revision 10, and to the MachineDeployment.
def rollouts(dialect):
    return {
        "finished": ({}, {}, {}, False),
        "the old set wants replicas": ({"spec": {"replicas": 1}}, {}, {}, True),
        "the old set still has replicas": ({"status": {"replicas": 1}}, {}, {}, True),
        "the old set has no revision": ({"metadata": {"annotations": {REVISION: ""}}}, {}, {}, False),
        "rolled back to the old set": ({"metadata": {"annotations": {REVISION: "11"}}}, {}, {}, True),
        "a Machine is not up to date": ({}, {"status": dialect.conditions(UpToDate=False)}, {}, True),
        "reported as rolling": ({}, {}, {"status": dialect.conditions(RollingOut=True)}, True),
        "reported as not rolling": ({}, {}, {"status": dialect.conditions(RollingOut=False)}, False),
    }


@VERSIONS
@pytest.mark.parametrize("case", rollouts(CAPI))
def test_rollouts(dialect, case):
    of_old_set, of_machine, of_deployment, expected = rollouts(dialect)[case]
    deployment = dialect.scalable("workers", 1)
    old, new = dialect.machine_set(deployment, 0, revision=9), dialect.machine_set(deployment, 1, revision=10)
    found = group(
        merged(deployment, of_deployment), merged(old, of_old_set), new, merged(running(new, "m", dialect), of_machine)
    )
    assert bool(found.rollout) is expected
    assert not found.cannot_grow


PAUSES = {
    "by annotation": {"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}},
    "with its Cluster": {"status": CAPI.conditions(Paused=True)},
    "scaled by its cloud": {"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": "eks"}}},
    "with no replicas to change": {"spec": {"replicas": None}},
}


@pytest.mark.parametrize("pause", PAUSES.values(), ids=PAUSES)
def test_a_paused_group_is_listed_but_left_alone(pause):
    found = group(merged(CAPI.scalable("workers"), pause))
    assert found.cannot_grow
    assert found.cannot_shrink == found.cannot_grow


def test_a_pool_can_shrink_only_if_every_instance_has_a_machine():
    scale_set = "azure:///subscriptions/s/virtualMachineScaleSets/{}/virtualMachines/0"
    ids = ["cloud://a", scale_set.format("x")]
    azure = {"spec": {"infrastructureRef": {"kind": "AzureMachinePool"}}}
    pool = merged(CAPI.scalable("pool", 2, kind="MachinePool"), {"spec": {"providerIDList": ids, "template": azure}})
    same, another = (merged(running(pool, "b"), {"spec": {"providerID": scale_set.format(name)}}) for name in "Xy")

    bare = group(pool)
    assert bare.instances == tuple(Instance(id=each, provider_id=each) for each in ids)
    assert "no Machines" in bare.cannot_shrink
    assert "no Machines" in group(pool, running(pool, "a"), another).cannot_shrink
    whole = group(pool, running(pool, "a"), same)
    assert ([instance.id for instance in whole.instances], whole.cannot_shrink) == (["default/a", "default/b"], None)


# What a Machine's record says of a group that is now at generation 5, with 2 replicas.
DECREMENTS = {
    "not made yet": ("MachineSet-workers 5 2", False),
    "made": ("MachineSet-workers 4 3", True),
    "another writer came first": ("MachineSet-workers 4 1", False),
    "made, and the group has grown since": ("MachineSet-workers 3 2", True),
    "the group was moved or restored": ("another-uid 5 2", True),
    "unreadable": ("yes", True),
}


@pytest.mark.parametrize(("record", "kept"), DECREMENTS.values(), ids=DECREMENTS)
def test_a_machine_is_kept_unless_it_is_sure_that_the_replicas_were_never_lowered_for_it(record, kept):
    owner = merged(CAPI.scalable("workers", 2, kind="MachineSet"), {"metadata": {"generation": 5}})
    a, b = (running(owner, name, annotations={"trimtab.dev/decrement": record}) for name in "ab")
    one, both = group(owner, a, running(owner, "b")), group(owner, a, b)
    assert ([bool(instance.protected) for instance in one.instances], one.cannot_shrink) == ([kept, False], None)
    assert bool(both.cannot_shrink) is kept
