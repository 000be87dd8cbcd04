"""The manual's examples print what it shows, and its tables match the product."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import objects
from trimtab.inputs.dumps.gaps import DUMP_COMMAND

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "plan.md").read_text()
EXAMPLES = dict(re.findall(r"```console\n\$ trimtab (.*?)\n(.*?)```", MANUAL, re.DOTALL))


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("command", EXAMPLES)
def test_an_example_prints_what_is_shown(trimtab, command, monkeypatch):
    monkeypatch.delenv("TRIMTAB_OPPORTUNITIES")
    parts = re.split(r"^\.\.\.$", EXAMPLES[command], flags=re.MULTILINE)
    printed = trimtab(*shlex.split(command))
    assert re.search(".*".join(re.escape(part.strip("\n")) for part in parts), printed, re.DOTALL), printed


def test_every_json_field_is_described(trimtab):
    words = shlex.split("plan -f docs/samples/cluster.json --add docs/samples/search.yaml --consolidate -o json")
    words.append("--opportunities")
    rows = dict(re.findall(r"^\| `(\w+)(.*)", MANUAL, re.MULTILINE))
    for field, value in json.loads(trimtab(*words)).items():
        row = rows["version" if field == "now" else field]
        inner = (
            value[0]
            if isinstance(value, list) and value
            else value
            if field in ("hourlyCost", "added", "atRest")
            else {}
        )
        assert [name for name in (inner if isinstance(inner, dict) else ()) if f"`{name}`" not in row] == []


def test_the_dump_command_is_the_one_that_plans_print():
    assert DUMP_COMMAND in (ROOT / "docs" / "files.md").read_text()


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(("count", "cpu", "status"), [(1, "1", 0), (1, "900", 1), (20, "3", 1)])
def test_the_pull_request_gate_judges_only_the_manifests(trimtab, write, count, cpu, status):
    manifest = write([objects.deployment("app", count, cpu=cpu)])
    printed = trimtab("plan", "-f", "docs/samples/cluster.json", "--add", manifest, "-o", "json")
    assert "data/trainer-0" in json.loads(printed)["unschedulable"]
    gate = ["jq", "-e", re.search(r"jq -e '(.*?)'", MANUAL, re.DOTALL)[1]]
    assert subprocess.run(gate, input=printed, text=True, capture_output=True, check=False).returncode == status
