"""Which of a user's groups trimtab may make others like, and of which types."""

from dataclasses import dataclass

# Keys among the backoffs, which no group's name can be. They hold back made groups that have never had a node.
EVERY_UNTRIED = "(untried groups)"


def untried_of_type(instance_type: str) -> str:
    return f"(untried groups of {instance_type})"


@dataclass(frozen=True, kw_only=True)
class Provisioning:
    # Globs on the names of the sources.
    groups: tuple[str, ...] = ("*",)
    # Globs. None stands for the catalog's usual types.
    instance_types: tuple[str, ...] | None = None
    # For all its sources together.
    max_groups: int = 40
