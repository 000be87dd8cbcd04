"""The entry points. Exit status: 0 done, 2 bad input, 1 any other failure."""

import io
import os
import signal
import sys
from collections.abc import Sequence

from trimtab import __version__
from trimtab.cli.commands.registry import COMMANDS, Command
from trimtab.cli.help import command_help, overview
from trimtab.config.flag import did_you_mean
from trimtab.config.flags import DROP_IN_DEFAULTS
from trimtab.model.errors import InputError, TrimtabError
from trimtab.report.text_safety import printable

_HELP = ("-h", "--help")


def trimtab() -> int:
    return main(sys.argv[1:])


def cluster_autoscaler() -> int:
    """`trimtab run` with Cluster Autoscaler's defaults."""
    return main(["run", *sys.argv[1:]], drop_in=True)


def main(words: Sequence[str], *, drop_in: bool = False) -> int:
    # OpenBLAS would spin a thread for each of the host's cores, and use up a pod's CPU limit. Set before numpy loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(words, drop_in)
        sys.stdout.flush()
    except TrimtabError as error:
        _complain(str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    return status


def _dispatch(words: Sequence[str], drop_in: bool) -> int:
    name, *rest = words or ["help"]
    if name == "help" and rest:
        name, rest = rest[0], ["--help"]
    if name in ("--version", "version") or rest == ["--version"]:
        print(f"trimtab {__version__}")
    elif name in (*_HELP, "help"):
        print(overview())
    elif name in COMMANDS:
        return _run(COMMANDS[name], rest, drop_in)
    elif name.startswith("-"):
        raise InputError(f"a command must come before {name.partition('=')[0]}, as in `trimtab run` or `trimtab plan`.")
    else:
        raise InputError(f"unknown command {name!r}.{did_you_mean(name, COMMANDS) or ' See `trimtab --help`.'}")
    return 0


def _run(command: Command, words: Sequence[str], drop_in: bool) -> int:
    # Imported here because the overview needs none of it, and it is most of the start-up time.
    import logging

    import structlog

    from trimtab.cli.logs import configure_logging
    from trimtab.cli.parsing import parse_options, sections_of
    from trimtab.plugin.manager import Plugins

    # Loading plugins and the config may log, before the flags that shape the logs are known.
    configure_logging(logging.WARNING)
    if any(word in _HELP for word in words):
        program = "cluster-autoscaler" if drop_in else f"trimtab {command.name}"
        print(command_help(program, command, sections_of(command, Plugins.load), DROP_IN_DEFAULTS if drop_in else {}))
        return 0
    options = parse_options(command, words, os.environ, drop_in=drop_in)
    usual = logging.INFO if options["v"] or command.name == "run" else logging.WARNING
    configure_logging(logging.DEBUG if options["v"] >= 5 else usual, options["logging-format"])
    for warning in options.warnings():
        structlog.get_logger().warning(warning)
    status: int = command.module.main(options)
    return status


def _complain(message: str) -> None:
    from trimtab.cli.logs import without_credentials

    print(f"trimtab: {printable(without_credentials(message), lines=True)}", file=sys.stderr)
