"""The commands. Each is a module here, imported only when chosen, with `FLAGS` and `main(options) -> int`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from trimtab.config.flag import FlagSpec, Section
from trimtab.config.flags import CLUSTER, CONFIG, CONTROLLER, DECISION, LOGGING, VM_MEMORY_OVERHEAD
from trimtab.config.foreign_flags import IGNORED, REFUSED


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    shared: tuple[Section, ...] = ()
    # The words that it takes besides flags, for the usage line. The command checks them itself.
    arguments: str = ""

    @property
    def module(self) -> ModuleType:
        return import_module(f"trimtab.cli.commands.{self.name}")

    @property
    def own_flags(self) -> Sequence[FlagSpec]:
        flags: Sequence[FlagSpec] = self.module.FLAGS
        return flags


# Whatever decides warns about, or refuses, Cluster Autoscaler's other flags just as `run` does.
_DECIDING = (CLUSTER, *DECISION, LOGGING, IGNORED, REFUSED)

COMMANDS = {
    command.name: command
    for command in (
        Command("run", "Scale a cluster.", (CONTROLLER, *_DECIDING)),
        Command("plan", "Show what would be added, removed and saved, from files or a live cluster.", _DECIDING),
        Command(
            "explain",
            "Say why, for one pod, node, group, buffer, request or gang.",
            _DECIDING,
            "pod/NS/NAME | node/NAME | group/NAME",
        ),
        Command("capture", "Write a snapshot with no secrets in it, for `plan -f` and bug reports.", _DECIDING),
        Command("simulate", "Replay a load on a snapshot, and compare settings.", _DECIDING),
        Command("demo", "Play a day of load on a made-up cluster, in seconds.", (*DECISION, LOGGING)),
        Command(
            "catalog",
            "List instance types, with their allocatable sizes and prices.",
            (Section("Sizes and prices", (CONFIG, VM_MEMORY_OVERHEAD)), LOGGING),
            "PROVIDER [TYPE...]",
        ),
        Command("recommend", "Advise on requests, from usage.", _DECIDING),
        Command("hpa", "Print the HPAs that ScalingPolicy objects stand for.", (LOGGING,)),
        Command("cleanup", "Lift the cordons and taints of a trimtab that is no longer running.", (LOGGING,)),
        Command("plugins", "List the installed plugins and their hooks.", (LOGGING,)),
        Command("completion", "Print a completion script for a shell.", (), "bash|zsh|fish"),
    )
}
