"""The examples in the pages on right-sizing and HPAs print what is shown."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.rightsizing.test_recommend_command import shop, steady
from trimtab.cli.main import main
from trimtab.rightsizing.advice.recommender import Note
from trimtab.rightsizing.sources.decode.vpa import decode_vpa

pytestmark = pytest.mark.slow

RIGHTSIZING, HPA = ((Path(__file__).parents[2] / "docs" / page).read_text() for page in ("rightsizing.md", "hpa.md"))
EXAMPLES = dict(re.findall(r"```console\n\$ trimtab (.*?)\n(.*?)```", RIGHTSIZING + HPA, re.DOTALL))


def manifest_in(page):
    return re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def _among_the_examples_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policy.yaml").write_text(manifest_in(HPA))
    Path("cluster.json").write_text(json.dumps({"kind": "List", "items": shop()}))
    Path("usage.csv").write_text(steady("default/web", 0.5, days=7.5))


@pytest.mark.parametrize("command", EXAMPLES)
def test_an_example_prints_what_is_shown(command, request, monkeypatch, capsys):
    words = shlex.split(command)
    if "--backtest" in words:
        monkeypatch.chdir(request.getfixturevalue("shared") / "data/usage")
    assert main(words) == 0
    assert capsys.readouterr().out.strip().startswith(EXAMPLES[command].removesuffix("...\n").strip())


def test_the_vpa_that_is_shown_can_be_followed():
    vpa = decode_vpa(json.dumps(yaml.safe_load(manifest_in(RIGHTSIZING))).encode())
    assert (vpa.problem, vpa.policy("main").max_allowed["cpu"]) == (None, 2000)


def test_every_json_field_and_condition_is_described(capsys):
    assert main(["recommend", "-f", "cluster.json", "--usage", "usage.csv", "-o", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    names = [*result, *result["advice"][0], *result["cost"], *result["cost"]["now"], *Note]
    assert [name for name in names if f"`{name}`" not in RIGHTSIZING] == []
