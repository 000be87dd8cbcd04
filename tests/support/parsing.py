"""Parses a command line of `trimtab run` with one made-up provider installed."""

import shlex

from trimtab.cli.commands.registry import COMMANDS
from trimtab.cli.parsing import parse_options
from trimtab.plugin import Flag, ProviderFactory, hookimpl
from trimtab.plugin.manager import Plugins

HEADER = "apiVersion: trimtab.dev/v1alpha1\nkind: Config\n"


class Racks:
    @hookimpl
    def trimtab_providers(self):
        flags = (
            Flag(name="racks-hall", help="Which hall.", default="east"),
            Flag(name="regional", help="All.", default=False),
        )
        return [ProviderFactory(name="racks", connect=lambda context: None, flags=flags)]


def parse(line="", *, drop_in=False, **environment):
    words = shlex.split(line)
    return parse_options(COMMANDS["run"], words, environment, drop_in=drop_in, load_plugins=lambda: Plugins([Racks()]))
