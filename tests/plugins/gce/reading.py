"""The provider reads in the background, so tests wait for it to catch up."""

from tests.support.waiting import eventually


def listed(provider, mig):
    return next((group for group in provider.groups() if group.name == mig.url), None)


def seen(provider, mig, condition=lambda group: not group.unknown):
    """The group, once it is listed in a state that meets the condition."""
    return eventually(lambda: (group := listed(provider, mig)) and condition(group) and group, every=0.02)
