"""Whether an instance is what its group would launch today. Drift costs a node, so any doubt counts against it."""

from collections.abc import Sequence

from trimtab_aws.api.asg import Asg, AsgInstance, Source, TemplateVersion
from trimtab_aws.templates.launch_specs import LaunchSpec


def drift_of(
    member: AsgInstance, first_listed: float, asg: Asg, specs: Sequence[tuple[LaunchSpec, float]]
) -> str | None:
    """`specs` has, for each of the group's choices, its specification and the time as of which that is right."""
    if not member.source or any(first_listed > read_at for _, read_at in specs):
        # It may come from a version that is newer than the one that `$Latest` meant when it was read.
        return None
    if not any(_may_be_same(member.source, spec.source) for spec, _ in specs):
        return f"it was launched from {_named(member.source)}; its group now uses {_named(specs[0][0].source)}"
    listed = {choice.instance_type for choice in asg.choices}
    if "" not in listed and member.instance_type and member.instance_type not in listed:
        return f"its type, {member.instance_type}, is no longer in its group's mixed-instances policy"
    return None


def _may_be_same(had: Source, wanted: Source) -> bool:
    if isinstance(had, str) or isinstance(wanted, str):
        return had == wanted
    same_template = had.id == wanted.id if had.id else had.name == wanted.name
    return same_template and (had.version == wanted.version or not had.pinned)


def _named(source: Source) -> str:
    return str(source) if isinstance(source, TemplateVersion) else f"launch configuration {source}"
