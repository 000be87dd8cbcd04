"""Logging, to standard error: readable on a terminal, JSON elsewhere, with no credentials or terminal escapes."""

import logging
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from trimtab.report.text_safety import printable

_HIDDEN = "[hidden]"
_SECRET_WORD = r"(?:token|secret|password|authorization|credentials?|signature|cookie|(?:api|private|access)[_-]?key)"
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}$", re.IGNORECASE)
# Errors from libraries quote URLs, headers and bodies. Each pattern's first group is kept.
_SECRET_TEXTS = [
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(\b(?:Bearer|Basic) )[\w.~+/=-]{12,}",
        r"(://)[^/\s:@]*:[^/\s@]+(?=@)",
        rf"({_SECRET_WORD}=)[^\s&,'\"]+",
        rf"({_SECRET_WORD}['\"]: ?b?['\"])[^'\"]+",
        r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?=-----END|\Z)",
    )
]


def without_credentials(text: str) -> str:
    for pattern in _SECRET_TEXTS:
        text = pattern.sub(rf"\1{_HIDDEN}", text)
    return text


def _scrubbed(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _HIDDEN if _SECRET_NAME.search(str(key)) else _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_scrubbed(item) for item in value]
    return without_credentials(str(value))


def _hide_credentials(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return dict(_scrubbed(event))


def _escape_controls(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    # Line breaks are escaped too, or a name could forge a log line. Only a traceback keeps its own.
    return {
        key: printable(value, lines=key == "exception") if isinstance(value, str) else value
        for key, value in event.items()
    }


class _StandardError:
    """Looks the stream up on each write, so that logs follow a progress bar's redirection of it."""

    def write(self, text: str) -> None:
        sys.stderr.write(text)

    def flush(self) -> None:
        sys.stderr.flush()


def configure_logging(level: int, style: str = "auto") -> None:
    readable = style == "text" or (style == "auto" and sys.stderr.isatty())
    colour = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    render: list[Processor] = (
        [_escape_controls, structlog.dev.ConsoleRenderer(colors=colour, sort_keys=False)]
        if readable
        else [structlog.processors.JSONRenderer()]
    )
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        # As plain text: a pretty traceback would show local variables, tokens among them.
        structlog.processors.format_exc_info,
        _hide_credentials,
        *render,
    ]
    stream: Any = _StandardError()
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    # Below WARNING, SDKs log whole requests. The level is the handler's, because they set their loggers' themselves.
    libraries = logging.StreamHandler(stream)
    libraries.setLevel(logging.WARNING)
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors],
        )
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
