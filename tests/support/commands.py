"""Fixtures that run commands in this process."""

import itertools
import json

import pytest
import yaml

from tests.support.dumps import FULL, NOW
from trimtab.cli.main import main


@pytest.fixture
def write(tmp_path):
    """Saves objects as a List, or text as it is, and returns the path."""
    numbers = itertools.count(1)

    def save(content):
        path = tmp_path / f"file-{next(numbers)}"
        path.write_text(content if isinstance(content, str) else json.dumps({"kind": "List", "items": content}))
        return str(path)

    return save


@pytest.fixture
def trimtab(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*words):
        status = main([*map(str, words), f"--now={NOW}"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return out

    return run


@pytest.fixture
def plan(trimtab, write):
    """The JSON plan for some objects."""
    return lambda objects, *flags: json.loads(trimtab("plan", "-f", write(objects), "-o", "json", *flags))


@pytest.fixture
def add(plan, write):
    """The JSON plan for some manifests."""
    return lambda *manifests, cluster=FULL, flags=(): plan(
        cluster, "--add", write(yaml.safe_dump_all(manifests)), *flags
    )


@pytest.fixture
def refusal(capsys):
    """Runs a command that must refuse its input, and returns the message."""

    def run(*words):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert (status, out) == (2, "")
        return err

    return run
