"""The text of --help."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trimtab.cli.commands.registry import COMMANDS, Command
from trimtab.config.flag import FlagSpec, Section
from trimtab.config.foreign_flags import IGNORED, REFUSED

_INDENT = 30


def overview() -> str:
    commands = "\n".join(f"  {command.name:<12}{command.summary}" for command in COMMANDS.values())
    return (
        "trimtab scales the node groups of a Kubernetes cluster for less, and explains itself first.\n\n"
        f"Usage: trimtab COMMAND [FLAGS]\n\nCommands:\n{commands}\n\n"
        "`trimtab COMMAND --help` lists a command's flags. To begin, try `trimtab demo`."
    )


def command_help(program: str, command: Command, sections: Sequence[Section], defaults: Mapping[str, Any]) -> str:
    usage = " ".join(filter(None, ["Usage:", program, command.arguments, "[FLAGS]"]))
    parts = [command.summary, usage]
    for section in sections:
        if section.flags and section not in (IGNORED, REFUSED):
            parts.append("\n".join([f"{section.title}:", *(_entry(flag, defaults) for flag in section.flags)]))
    notes = "A switch takes its value after =, as in --x=false. Any flag can also be set as TRIMTAB_<FLAG>."
    if IGNORED in sections:
        notes += " Cluster Autoscaler's other flags get a warning or are refused; docs/flags.md says which."
    return "\n\n".join([*parts, textwrap.fill(notes, _width())])


def spelling(flag: FlagSpec) -> str:
    names = [f"-{flag.short}"] if flag.short else []
    if flag.name != flag.short:
        names.append(f"--{flag.name}")
    return f"{', '.join(names)} {flag.kind.placeholder}".rstrip()


def shown_default(flag: FlagSpec, default: Any) -> str:
    return "" if default is None or default is False or default in ("", ()) or flag.repeats else flag.kind.show(default)


def remarks(flag: FlagSpec) -> Iterable[str]:
    if flag.repeats:
        yield "Repeatable."
    if others := [*(f"--{alias}" for alias in flag.aliases), *flag.variables]:
        yield f"Also `{'`, `'.join(others)}`."


def _entry(flag: FlagSpec, defaults: Mapping[str, Any]) -> str:
    default = shown_default(flag, defaults.get(flag.name, flag.default))
    words = " ".join([flag.help, *remarks(flag), f"Default: {default}" if default else ""])
    margin = " " * _INDENT
    body = textwrap.fill(words, _width(), initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False)
    head = f"  {spelling(flag)}"
    return head + body[len(head) :] if len(head) < _INDENT - 1 else f"{head}\n{body}"


def _width() -> int:
    return max(60, min(shutil.get_terminal_size().columns, 120))
