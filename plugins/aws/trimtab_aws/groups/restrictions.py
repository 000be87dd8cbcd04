"""What about a group or an instance limits what trimtab may do, in words for users."""

from collections.abc import Iterator

from trimtab_aws.api.asg import Asg, AsgInstance


def why_not_grow(asg: Asg) -> str | None:
    return _why_not_resize(asg, "Launch")


def why_not_shrink(asg: Asg) -> str | None:
    return _why_not_resize(asg, "Terminate")


def _why_not_resize(asg: Asg, process: str) -> str | None:
    if asg.being_deleted:
        return "the Auto Scaling group is being deleted"
    if not asg.counts_instances:
        return f"its desired capacity is counted in {asg.unit}; set DesiredCapacityType to units"
    if process in asg.suspended:
        return f"its {process} process is suspended"
    return None


def why_not_remove(member: AsgInstance, asg: Asg) -> str | None:
    if member.set_aside:
        return f"its instance is in the state {member.lifecycle}"
    # Where every instance is protected, that only keeps AWS from choosing among them. Here someone chose this one.
    if member.protected and not asg.protects_new_members:
        return "its instance is protected from scale-in"
    return None


def why_not_lower_target(asg: Asg) -> str | None:
    """A launch can succeed between any read and the write. AWS then has one too many, and picks the victim itself.

    In an empty group that can only be the instance that has just been launched.
    """
    if not asg.in_capacity or asg.all_protected:
        return None
    return (
        "AWS could answer a lower desired capacity by terminating a busy instance, "
        "so each place is taken back when its instance comes, or when the group is empty"
    )


def caveats(asg: Asg) -> Iterator[str]:
    if asg.has_warm_pool:
        yield "instances in its warm pool are not counted, and are left alone if they register as nodes"
    if len({choice.weight for choice in asg.choices}) > 1:
        yield f"its types have different weights; a new node is asked for as {asg.step} units of capacity"
