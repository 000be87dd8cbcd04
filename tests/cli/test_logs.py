import json
import logging

import pytest
import structlog

from trimtab.cli.logs import configure_logging

SECRET = "s3cr3tvalue0123456789"


@pytest.fixture
def logged(capsys):
    def emit(style, event, **fields):
        configure_logging(logging.DEBUG, style)
        structlog.get_logger().info(event, **fields)
        out, err = capsys.readouterr()
        assert not out
        return err

    return emit


def test_away_from_a_terminal_a_record_is_one_line_of_json(logged):
    record = json.loads(logged("auto", "Grew a group", group="a\nb", by=2))
    assert record.pop("timestamp").endswith("Z")
    assert record == {"event": "Grew a group", "group": "a\nb", "by": 2, "level": "info"}


@pytest.mark.parametrize("style", ["text", "json"])
def test_names_cannot_drive_the_terminal_or_forge_a_line(logged, style):
    name = "a\x1b[2J\x9b\u202e\nerror"
    line = logged(style, f"Removing {name}", node=name, pods=[name], by={name: 1})
    assert line.removesuffix("\n").isprintable()
    assert "Removing a" in line


LEAKS = [
    {"token": SECRET},
    {"headers": {"Authorization": SECRET}},
    {"error": f"sent Bearer {SECRET} in vain"},
    {"error": f"https://user:{SECRET}@example.invalid/ is down"},
    {"error": ValueError(f"GET /x?X-Signature={SECRET}&page=2")},
    {"errors": [f'{{"client_secret": "{SECRET}"}}']},
    {"error": f"bad header eyJhbGciOiJSUzI1.{SECRET}.c2ln"},
    {"error": f"-----BEGIN EC PRIVATE KEY-----\n{SECRET}\n-----END EC PRIVATE KEY-----"},
    {"exc_info": ValueError(f"password={SECRET}")},
]


@pytest.mark.parametrize("fields", LEAKS)
@pytest.mark.parametrize("style", ["text", "json"])
def test_credentials_are_hidden(logged, style, fields):
    line = logged(style, "A call failed", **fields)
    assert SECRET not in line
    assert "[hidden]" in line


def test_words_about_credentials_are_kept(logged):
    error = "no credentials: the token file is missing, and Basic auth is off"
    assert json.loads(logged("json", "A call failed", error=error))["error"] == error


def test_libraries_log_only_warnings_whatever_level_they_set(capsys):
    configure_logging(logging.DEBUG, "json")
    library = logging.getLogger("an.sdk")
    library.setLevel(logging.DEBUG)
    library.debug("headers: %s", SECRET)
    library.warning("retrying with token=%s", SECRET)
    record = json.loads(capsys.readouterr().err)
    assert (record["logger"], record["event"]) == ("an.sdk", "retrying with token=[hidden]")
