"""A MIG's own options, from the `autoscaling_options` variable of its kube-env."""

from functools import lru_cache

import structlog

from trimtab.plugin import GroupOptions, with_option

log = structlog.get_logger()

METADATA_KEY = "autoscaling_options"


# Cached so that a bad value is one warning, not one a cycle.
@lru_cache(maxsize=4096)
def parse_options(group: str, text: str) -> GroupOptions:
    options = GroupOptions()
    for part in filter(str.strip, text.split(",")):
        name, _, value = map(str.strip, part.partition("="))
        try:
            options = with_option(options, name, value)
        except ValueError as error:
            log.warning("Ignoring an autoscaling option", group=group, option=name, error=str(error))
    return options
