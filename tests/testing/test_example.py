"""The example plugin, installed as a stranger would install it, and the pages that teach it."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from tests.support.programs import INSTALLER_ENVIRONMENT
from trimtab.plugin.loading import HOOKS
from trimtab.testing import FakeProvider, a_group, a_workload, simulate

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/trimtab-rack"


def code_in(page):
    return re.findall(r"```(?:python|toml)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_once_installed_it_is_found_passes_the_contract_and_scales(tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", site, EXAMPLE]
    subprocess.run(install, env=INSTALLER_ENVIRONMENT, check=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ["PYTHONPATH"]])}

    def run(program, *words):
        command = [Path(sys.executable).with_name(program), *words]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert "rack (trimtab-rack 1.0.0)" in run("trimtab", "plugins")
    assert "rack-2u" in run("trimtab", "catalog", "rack")
    run("trimtab", "run", "--check", "--cloud-provider=rack", f"--rack-folder={tmp_path}")
    assert " passed" in run("pytest", "--import-mode=importlib", "-p", "no:cacheprovider", EXAMPLE)


def test_the_tutorial_quotes_the_example_as_it_is():
    sources = [file.read_text() for file in EXAMPLE.iterdir() if file.is_file()]
    blocks = code_in("plugins.md")
    assert len(blocks) > 4
    assert [block for block in blocks if not any(block in source for source in sources)] == []


def test_the_reference_lists_every_hook():
    assert set(re.findall(r"^\| `(trimtab_\w+)\(", (ROOT / "docs/hooks.md").read_text(), re.MULTILINE)) == set(HOOKS)


def test_the_references_expander_outranks_price_until_its_group_is_sold_out():
    (source,) = code_in("hooks.md")
    exec(source, names := {})
    plugin = SimpleNamespace(trimtab_expanders=names["trimtab_expanders"])
    groups = [a_group("spot", hourly_price=0.3), a_group("plain", hourly_price=0.1)]
    ends = [
        simulate(provider, [a_workload(replicas=8)], plugins=[plugin], expanders=["spot-first", "cheapest"])
        for provider in (FakeProvider(groups), FakeProvider(groups, sold_out=["spot"]))
    ]
    assert [(end.nodes, end.pending_pods, end.hourly_cost) for end in ends] == [
        ({"spot": 2}, 0, 0.6),
        ({"plain": 2}, 0, 0.2),
    ]
