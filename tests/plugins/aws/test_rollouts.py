"""EKS's upgrades and instance refreshes, seen with no more than Cluster Autoscaler's permissions."""

import pytest

from tests.plugins.aws.cloud import EKS_TAGS, refuse

ACTIVITIES = "DescribeScalingActivities"
REFRESH = "At 2027-01-15T08:00:00Z an instance was taken out of service in response to an instance refresh."
MINUTE = 60


def replace_one(cloud, cause=""):
    cloud.groups["web"]["Instances"][0]["LifecycleState"] = "Terminating"
    cloud.record_activity("web", "Successful", description="Terminating EC2 instance", Cause=cause)
    cloud.settle()


@pytest.mark.parametrize("withheld", ["eks:DescribeNodegroup", f"autoscaling:{ACTIVITIES}"])
def test_a_rollout_that_cannot_be_read_is_inferred_for_as_long_as_it_moves(cloud, listed, withheld):
    cloud.allowed -= {withheld}
    asg = cloud.add_group("web", 3, tags=EKS_TAGS if withheld.startswith("eks") else {})
    assert listed().rollout is None
    asg["LaunchTemplate"] = cloud.add_version("web")
    assert withheld in listed(after=600 * MINUTE).rollout
    replace_one(cloud)
    assert listed(after=25 * MINUTE).rollout
    assert listed(after=25 * MINUTE).rollout
    assert listed(after=6 * MINUTE).rollout is None


def test_an_upgrade_is_inferred_after_a_restart_and_ends_with_its_last_old_instance(cloud, listed):
    cloud.allowed -= {"eks:DescribeNodegroup"}
    asg = cloud.add_group("web", 1, tags=EKS_TAGS)
    asg["LaunchTemplate"] = cloud.add_version("web")
    assert listed().rollout
    replace_one(cloud)
    assert listed(after=15).rollout is None


def test_trimtabs_own_removals_are_no_sign_of_a_rollout_and_cost_no_call(cloud, provider, listed):
    cloud.allowed -= {"eks:DescribeNodegroup"}
    asg = cloud.add_group("web", 3, tags=EKS_TAGS)
    asg["LaunchTemplate"] = cloud.add_version("web")
    listed()
    provider.remove(listed(after=31 * MINUTE), cloud.ids("web")[0])
    cloud.settle()
    assert (listed(after=2).rollout, listed(after=MINUTE).rollout, len(cloud.requests(ACTIVITIES))) == (None, None, 1)


@pytest.mark.parametrize(("outdated", "lasts"), [(False, 30), (True, 90)])
def test_an_instance_refresh_holds_removals_until_it_has_long_been_quiet(cloud, listed, outdated, lasts):
    asg = cloud.add_group("web", 3)
    if outdated:
        asg["LaunchTemplate"] = cloud.add_version("web")
    assert listed().rollout is None
    replace_one(cloud, REFRESH)
    assert "instance refresh" in listed(after=15).rollout
    assert listed(after=(lasts - 1) * MINUTE).rollout
    assert listed(after=MINUTE).rollout is None


def test_a_refresh_that_began_before_trimtab_is_seen(cloud, listed):
    cloud.add_group("web", 3)
    cloud.record_activity("web", "InProgress", ago=600 * MINUTE, Cause=REFRESH)
    assert listed().rollout
    assert listed(after=120 * MINUTE).rollout


def test_a_refresh_whose_activity_shows_late_is_seen(cloud, listed):
    cloud.add_group("web", 3)
    listed()
    replace_one(cloud, "an instance was taken out of service in response to an EC2 health check")
    assert listed(after=15).rollout is None
    cloud.record_activity("web", "Successful", Cause=REFRESH)
    assert listed(after=30).rollout


def test_activities_that_could_not_be_read_rule_nothing_out(cloud, listed):
    cloud.add_group("web", 1)
    cloud.before[ACTIVITIES] = refuse("Throttling", times=1)
    assert "Throttling" in listed().rollout
    assert listed(after=5).rollout is None


@pytest.mark.parametrize("withheld", ["eks:DescribeNodegroup", f"autoscaling:{ACTIVITIES}"])
def test_trimtab_replacing_every_outdated_instance_is_never_taken_for_a_rollout(cloud, provider, listed, withheld):
    cloud.allowed -= {withheld}
    asg = cloud.add_group("web", 3, tags=EKS_TAGS if withheld.startswith("eks") else {})
    asg["LaunchTemplate"] = cloud.add_version("web")
    listed()
    group = listed(after=31 * MINUTE)
    for outdated in [instance.id for instance in group.instances if instance.drift]:
        provider.grow(group, 1)
        cloud.settle()
        group = listed(after=MINUTE)
        assert group.rollout is None
        provider.remove(group, outdated)
        cloud.settle()
        listed(after=2)
        group = listed(after=MINUTE)
        assert group.rollout is None
    assert [instance.drift for instance in group.instances] == [None] * 3


def test_an_update_that_eks_no_longer_confirms_is_inferred_from_the_instances(cloud, listed):
    cloud.nodegroups["apps"] = {"status": "UPDATING"}
    cloud.add_group("web", 3, tags=EKS_TAGS)
    assert listed().rollout
    cloud.allowed -= {"eks:DescribeNodegroup"}
    assert listed(after=10 * MINUTE).rollout
    assert listed(after=21 * MINUTE).rollout is None


@pytest.mark.parametrize(("enabled", "repairer"), [(True, "EKS node repair"), (False, None)])
def test_what_eks_repairs_is_left_to_it(cloud, listed, enabled, repairer):
    cloud.nodegroups["apps"] = {"nodeRepairConfig": {"enabled": enabled}}
    cloud.add_group("web", 1, tags=EKS_TAGS)
    assert listed().repaired_by == repairer
