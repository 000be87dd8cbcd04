"""`trimtab plugins`: what is installed, and which hooks each implements."""

from trimtab.config.flag import FlagSpec
from trimtab.config.options import Options
from trimtab.plugin.loading import Plugin
from trimtab.plugin.manager import Plugins
from trimtab.report.page import Page

FLAGS: tuple[FlagSpec, ...] = ()


def main(options: Options) -> int:
    page = Page()
    for plugin in options.plugins.installed:
        page.heading(f"{plugin.name} ({plugin.package} {plugin.version})")
        page.table(_rows(options.plugins, plugin))
    print(page)
    return 0


def _rows(plugins: Plugins, plugin: Plugin) -> list[tuple[str, str]]:
    supplied = plugins.supplied_by(plugin)
    rows = [(what, ", ".join(names)) for what, names in supplied.items() if names]
    rows += [("" if position else "hooks", hook) for position, hook in enumerate(plugins.hooks_of(plugin))]
    for provider in supplied["providers"]:
        keys = plugins.annotation_keys(provider).items()
        rows += [("" if position else "keys", f"{key} ({purpose})") for position, (purpose, key) in enumerate(keys)]
    return rows or [("hooks", "none")]
