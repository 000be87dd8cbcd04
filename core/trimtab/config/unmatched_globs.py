"""Policies, provisioning and discounts that reach no group, as after a slip in a glob."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from trimtab.model.groups import Group
from trimtab.model.settings import Settings, matches_any
from trimtab.model.wording import some_of


def unmatched_globs(settings: Settings, groups: Sequence[Group]) -> Iterator[str]:
    names = sorted(group.name for group in groups if not group.listed.made)
    if not names:
        return
    entries = {f"disruption[{index}]": policy.groups for index, policy in enumerate(settings.policies)}
    entries |= {f"provisioning[{index}]": rule.groups for index, rule in enumerate(settings.provisioning)}
    for entry, globs in entries.items():
        for glob in globs:
            if not any(fnmatchcase(name, glob) for name in names):
                yield f"the glob {glob!r} of {entry} matches no group; the groups are {some_of(names)}"
    for index, discount in enumerate(settings.discounts):
        chosen = [group for group in groups if matches_any(group.listed.ruled_by, discount.groups)]
        types = sorted({name for group in chosen for name in (group.instance_type, *group.prices_by_type)})
        unused = f"the discount in discounts[{index}] applies to nothing"
        if not chosen:
            yield f"{unused}: no group matches {some_of(discount.groups)}; the groups are {some_of(names)}"
        elif not settings.provisioning and not any(matches_any(name, discount.instance_types) for name in types):
            known = some_of([name or "unknown" for name in types])
            yield f"{unused}: no instance type matches {some_of(discount.instance_types)}; its groups have {known}"
