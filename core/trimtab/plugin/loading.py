"""Finds installed plugins, and refuses one whose hooks would silently never run."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from importlib.metadata import entry_points

import pluggy

from trimtab.model.errors import TrimtabError
from trimtab.plugin import hookspecs

HOOKS = tuple(name for name in vars(hookspecs) if name.startswith("trimtab_"))


@dataclass(frozen=True, kw_only=True, eq=False)
class Plugin:
    name: str
    # The module or object that holds its hooks.
    holder: object
    # The distribution that it came in, and that distribution's version.
    package: str = ""
    version: str = ""

    def __str__(self) -> str:
        return f"plugin {self.name!r}" + (f" (from {self.package} {self.version})" if self.package else "")


def installed() -> list[Plugin]:
    found = []
    for entry in sorted(entry_points(group="trimtab"), key=lambda entry: (entry.name, entry.value)):
        package, version = (entry.dist.name, entry.dist.version) if entry.dist else ("", "")
        try:
            holder = entry.load()
        except Exception as error:
            raise TrimtabError(
                f"plugin {entry.name!r} (from {package} {version}) failed to import {entry.value}: "
                f"{type(error).__name__}: {error}. Repair or uninstall {package}."
            ) from error
        found.append(Plugin(name=entry.name, holder=holder, package=package, version=version))
    return found


def manager_for(plugin: Plugin) -> pluggy.PluginManager:
    """A manager of its own, so that no plugin's failure or place in the order affects another's hooks."""
    manager = pluggy.PluginManager("trimtab")
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(plugin.holder, plugin.name)
    except pluggy.PluginValidationError as error:
        raise TrimtabError(f"{plugin}: {' '.join(str(error).split())}") from error
    for attribute in dir(plugin.holder):
        options = manager.parse_hookimpl_opts(plugin.holder, attribute)
        if options is None:
            if attribute in HOOKS:
                raise TrimtabError(f"{plugin}: {attribute} would never run. Decorate it with @hookimpl.")
        elif (hook := options["specname"] or attribute) not in HOOKS and not options["optionalhook"]:
            raise TrimtabError(f"{plugin}: there is no hook named {hook}. {suggest(hook, HOOKS)}")
    return manager


def suggest(typed: str, names: Iterable[str]) -> str:
    known = sorted(names)
    if near := get_close_matches(typed.lower(), known, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(known[:10])}{', ..' if known[10:] else ''}." if known else "There is none."
