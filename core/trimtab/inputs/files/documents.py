"""Splits a file's text into documents, each as JSON that has not been decoded yet."""

import re
from collections.abc import Iterable

import msgspec

from trimtab.inputs.files.yaml_documents import yaml_documents
from trimtab.model.errors import InputError

# YAML can open with a bracket too, but then its keys are bare, or a line of dashes parts its documents.
_JSON_OPENING = re.compile(rb'\s*(?:\[[\s\[]*(?:[\]"]|\{\s*["}])|\{\s*["}])')
# `kubectl cluster-info dump` writes containers' logs between its lists.
_LOG_START = b"\n==== START logs for "
_LOGS = re.compile(rb"^==== START logs for .*?(?:==== END logs for [^\n]*|\Z)", re.MULTILINE | re.DOTALL)
# Helm reports on a chart or a release before its manifests, and a dry run ends with the chart's notes.
_HELM_OPENING = re.compile(rb'(?:Pulled: |NAME: |Release ")')
_HELM_REPORTS = re.compile(
    rb"^%b.*?(?=^---|\Z)|^NOTES:.*?(?=^%b|\Z)" % (_HELM_OPENING.pattern, _HELM_OPENING.pattern),
    re.MULTILINE | re.DOTALL,
)
_BYTE_OFFSET = re.compile(r"(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\))?")
_JSON = msgspec.json.Decoder(msgspec.Raw)


def documents(name: str, data: bytes) -> Iterable[msgspec.Raw]:
    """JSON documents may simply follow one another, as jq prints them. Raises InputError."""
    if _LOG_START in data:
        data = _blanked(_LOGS, data)
    if _HELM_OPENING.match(data):
        data = _blanked(_HELM_REPORTS, data)
    if not _JSON_OPENING.match(data) or b"\n---" in data:
        return yaml_documents(name, data)
    try:
        return _JSON.decode_lines(data)
    except RecursionError:
        raise too_deep(name) from None
    except msgspec.DecodeError as error:
        raise InputError(f"{name}: {_syntax_message(error, data)}") from None


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: is nested deeper than the JSON parser's limit. Is it a Kubernetes object?")


def _blanked(pattern: re.Pattern[bytes], data: bytes) -> bytes:
    """Lines keep their numbers, for errors to cite."""
    return pattern.sub(lambda found: b"\n" * found[0].count(b"\n"), data)


def _syntax_message(error: msgspec.DecodeError, data: bytes) -> str:
    match = _BYTE_OFFSET.fullmatch(str(error))
    if not match or not match[2]:
        return "the JSON stops short of its end. Copy or dump it again."
    line = data.count(b"\n", 0, int(match[2])) + 1
    return f"line {line}: is not valid JSON: {match[1]}. Correct it there, or dump it again."
