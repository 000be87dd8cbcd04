"""Policies and discounts that reach no group, as after a slip in a glob."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from trimtab.model.groups import Group
from trimtab.model.settings import Settings, matches_any
from trimtab.model.wording import some_of


def unmatched_globs(settings: Settings, groups: Sequence[Group]) -> Iterator[str]:
    names = sorted(group.name for group in groups)
    if not names:
        return
    for index, policy in enumerate(settings.policies):
        for glob in policy.groups:
            if not any(fnmatchcase(name, glob) for name in names):
                yield f"the glob {glob!r} of disruption[{index}] matches no group; the groups are {some_of(names)}"
    for index, discount in enumerate(settings.discounts):
        chosen = [group for group in groups if matches_any(group.name, discount.groups)]
        types = sorted({name for group in chosen for name in (group.instance_type, *group.prices_by_type)})
        unused = f"the discount in discounts[{index}] applies to nothing"
        if not chosen:
            yield f"{unused}: no group matches {some_of(discount.groups)}; the groups are {some_of(names)}"
        elif not any(matches_any(name, discount.instance_types) for name in types):
            known = some_of([name or "unknown" for name in types])
            yield f"{unused}: no instance type matches {some_of(discount.instance_types)}; its groups have {known}"
