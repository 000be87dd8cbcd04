"""From a command's words and the environment to its options."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from trimtab.cli.commands.registry import Command
from trimtab.config.file import Config
from trimtab.config.flag import VARIABLE_PREFIX, FlagSpec, Section
from trimtab.config.flag_set import FlagSet
from trimtab.config.flags import CLUSTER
from trimtab.config.foreign_flags import IGNORED, REFUSED
from trimtab.config.options import Options, provider_sections
from trimtab.model.errors import InputError
from trimtab.plugin.manager import Plugins


def sections_of(command: Command, load_plugins: Callable[[], Plugins]) -> list[Section]:
    """Every flag that a command takes, in order of precedence."""
    shared = [section for section in command.shared if section not in (IGNORED, REFUSED)]
    providers = provider_sections(load_plugins()) if CLUSTER in shared else []
    return [Section("Flags", command.own_flags), *shared, *providers, *command.shared[len(shared) :]]


def _from_environment(flags: Sequence[FlagSpec], environment: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for flag in flags:
        # Templates often leave a variable set but empty.
        if variable := next((name for name in flag.all_variables if environment.get(name, "").strip()), None):
            typed = environment[variable].strip()
            lines = tuple(flag.read(line, variable) for line in (typed.splitlines() if flag.repeats else [typed]))
            values[flag.name] = lines if flag.repeats else lines[0]
    return values


def parse_options(
    command: Command,
    words: Sequence[str],
    environment: Mapping[str, str],
    *,
    drop_in: bool = False,
    load_plugins: Callable[[], Plugins] = Plugins.load,
) -> Options:
    """Raises InputError."""
    load_plugins = cache(load_plugins)
    flag_set = FlagSet(flag for section in sections_of(command, load_plugins) for flag in section.flags)
    typed, arguments = flag_set.split(words)
    # Cluster Autoscaler ignores stray words, and so reads `--scale-down-enabled false` as true.
    if arguments and not command.arguments and not drop_in:
        raise InputError(
            f"unexpected argument {arguments[0]!r}. A switch takes its value after =, as in --steer=false, "
            "and a flag that takes several values is repeated for each."
        )
    untyped = [flag for name, flag in flag_set.flags.items() if name not in typed]
    return Options(
        arguments=arguments,
        drop_in=drop_in,
        config=Config(),
        flag_set=flag_set,
        given=_from_environment(untyped, environment) | typed,
        variables=tuple(name for name in environment if name.startswith(VARIABLE_PREFIX)),
        load_plugins=load_plugins,
    ).reloaded()
