"""Writes the manual's page on flags: `python -m trimtab.cli.manual > docs/flags.md`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from trimtab.cli.commands.registry import COMMANDS
from trimtab.cli.help import remarks, shown_default, spelling
from trimtab.config.flag import FlagSpec, Section
from trimtab.config.flags import DROP_IN_DEFAULTS, SHARED
from trimtab.config.foreign_flags import IGNORED, REFUSED
from trimtab.config.options import provider_sections
from trimtab.plugin.manager import Plugins

_OPENING = """\
<!-- Made by `python -m trimtab.cli.manual > docs/flags.md`. Change the flags, not this page. -->
# Flags

The syntax is Go's, as in Cluster Autoscaler.

- A value follows `=` or a space. A switch takes one only after `=`: `--steer`, `--steer=false`.
- `_` in a name equals `-`. Durations look like `90s` or `1h30m`; a day is `24h`.
- The last of a repeated flag wins. A repeatable flag collects its values, which are not split on commas.
- Any flag can be set in the environment: `--max-nodes-total` is `TRIMTAB_MAX_NODES_TOTAL`. A repeatable one takes a
  value on each line, and an empty variable is ignored.
- A flag beats the environment, which beats the [config file](config.md). A group's own option beats all three.

Results go to standard output and logs to standard error. The exit status is 0 when done, 2 for bad input and 1 for
any other failure; 130 after Ctrl-C, and 141 if the reader of a pipe has left.

For completion, put `source <(trimtab completion bash)` in your shell's start-up file. There are scripts for `zsh`
and `fish` too."""


def page(plugins: Plugins) -> str:
    providers = provider_sections(plugins)
    taken_over = {flag.name for section in providers for flag in section.flags}
    parts = [_OPENING, "## Shared flags"]
    for section in SHARED:
        users = ", ".join(f"`{name}`" for name, command in COMMANDS.items() if section in command.shared)
        parts += [f"### {section.title}", f"For {users}.", _table(section.flags)]
    own = [Section(f"trimtab {name}", command.own_flags) for name, command in COMMANDS.items() if command.own_flags]
    for heading, sections in (("## Providers' flags", providers), ("## Commands' own flags", own)):
        parts += [heading, *(f"### {section.title}\n\n{_table(section.flags)}" for section in sections)]
    ignored = [flag for flag in IGNORED.flags if flag.name not in taken_over]
    parts += ["## Cluster Autoscaler's other flags", f"### {IGNORED.title}", "\n".join(_by_reason(ignored))]
    parts += [f"### {REFUSED.title}", "Each is accepted only at its default.", _table(REFUSED.flags)]
    return "\n\n".join(parts) + "\n"


def _table(flags: Iterable[FlagSpec]) -> str:
    rows = (_row(f"`{spelling(flag)}`", _default(flag), " ".join([flag.help, *remarks(flag)])) for flag in flags)
    return "\n".join([_row("Flag", "Default", "Notes"), "|-|-|-|", *rows])


def _default(flag: FlagSpec) -> str:
    usual = f"`{shown}`" if (shown := shown_default(flag, flag.default)) else ""
    if flag.name not in DROP_IN_DEFAULTS:
        return usual
    return f"{usual or 'none'}; as `cluster-autoscaler`, `{flag.kind.show(DROP_IN_DEFAULTS[flag.name])}`"


def _by_reason(flags: Sequence[FlagSpec]) -> Iterator[str]:
    yield from (_row("Flags", "Why they have no effect"), "|-|-|")
    for why, alike in groupby(flags, key=lambda flag: flag.help):
        yield _row(", ".join(f"`--{flag.name}`" for flag in alike), why)


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    print(page(Plugins.load()), end="")
