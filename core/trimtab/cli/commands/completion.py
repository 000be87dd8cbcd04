"""`trimtab completion`: scripts that complete commands, flags and their choices."""

from collections.abc import Mapping, Sequence

from trimtab.cli.commands.registry import COMMANDS
from trimtab.cli.parsing import sections_of
from trimtab.config.flag import PATH, FlagSpec
from trimtab.config.foreign_flags import IGNORED, REFUSED
from trimtab.config.options import Options
from trimtab.model.errors import InputError

FLAGS: tuple[FlagSpec, ...] = ()

FlagsByCommand = Mapping[str, Sequence[FlagSpec]]

# Bash makes a word of the = in `--output=json`. Where nothing is offered, it falls back on file names.
_BASH = """\
_trimtab() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} offers=
  [[ $word == = ]] && word=
  [[ $before == = ]] && before=${{COMP_WORDS[COMP_CWORD-2]}}
  if ((COMP_CWORD == 1)); then
    offers="{commands}"
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{flags}
    esac
  else
    case "${{COMP_WORDS[1]}} $before" in
{choices}
    esac
  fi
  COMPREPLY=($(compgen -W "$offers" -- "$word"))
}}
complete -o default -F _trimtab trimtab"""


def main(options: Options) -> int:
    shells = {"bash": _bash, "zsh": _zsh, "fish": _fish}
    if len(options.arguments) != 1 or options.arguments[0] not in shells:
        raise InputError(f"name one shell: {', '.join(shells)}. For example: source <(trimtab completion bash)")
    flags = {
        name: [
            flag
            for section in sections_of(command, options.load_plugins)
            if section not in (IGNORED, REFUSED)
            for flag in section.flags
        ]
        for name, command in COMMANDS.items()
    }
    print(shells[options.arguments[0]](flags))
    return 0


def _bash(flags: FlagsByCommand) -> str:
    names = (
        f'      {command}) offers="{" ".join(f"--{f.name}" for f in own)} --help";;' for command, own in flags.items()
    )
    choices = (
        f'      "{command} {spelling}") offers="{" ".join(flag.kind.choices)}";;'
        for command, own in flags.items()
        for flag in own
        for spelling in (f"--{flag.name}", f"-{flag.short}")
        if flag.kind.choices and spelling != "-"
    )
    return _BASH.format(commands=" ".join(flags), flags="\n".join(names), choices="\n".join(choices))


def _zsh(flags: FlagsByCommand) -> str:
    return f"autoload -U +X bashcompinit && bashcompinit\n{_bash(flags)}"


def _fish(flags: FlagsByCommand) -> str:
    lines = []
    for command, own in flags.items():
        summary = _fish_quoted(COMMANDS[command].summary)
        lines.append(f"complete -c trimtab -f -n __fish_use_subcommand -a {command} -d {summary}")
        for flag in own:
            short = f" -s {flag.short}" if flag.short else ""
            choices = f" -x -a {_fish_quoted(' '.join(flag.kind.choices))}"
            value = "" if flag.is_switch else " -r" if flag.kind is PATH else choices
            lines.append(
                f"complete -c trimtab -n '__fish_seen_subcommand_from {command}' -l {flag.name}{short}{value}"
                f" -d {_fish_quoted(flag.help)}"
            )
    return "\n".join(lines)


def _fish_quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
