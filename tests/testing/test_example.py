"""The pages that teach plugins. tests/installation installs the example with pip."""

import dataclasses
import itertools
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from trimtab import plugin, testing
from trimtab.plugin.loading import HOOKS
from trimtab.testing import FakeProvider, ProviderContract, a_group, a_workload, simulate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/trimtab-rack"


def code_in(page):
    return re.findall(r"```(?:python|toml)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def tutorial_files():
    """Each file that a heading names, from the blocks under it."""
    sections = re.findall(r"^## [^\n]*: `(\S+)`\n(.*?)(?=^## )", (ROOT / "docs/plugins.md").read_text(), re.M | re.S)
    return {name: "\n".join(re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)) for name, text in sections}


def test_the_tutorial_prints_the_whole_example():
    def lines(text):
        return list(filter(None, text.splitlines()))

    printed = {name: lines(text) for name, text in tutorial_files().items()}
    assert printed == {file.name: lines(file.read_text()) for file in EXAMPLE.iterdir() if file.is_file()}


def test_the_tutorial_runs_as_printed(tmp_path):
    project, files = tmp_path / "trimtab-rack", tutorial_files()
    project.mkdir()
    for name, text in files.items():
        (project / name).write_text(text)
    (script,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    install, commands = script.split("\n", 1)
    assert install.startswith(f"pip install ./{project.name}")
    # What pip would leave, without changing this environment.
    ((name, module),) = tomllib.loads(files["pyproject.toml"])["project"]["entry-points"]["trimtab"].items()
    (installed := project / "trimtab_rack-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: trimtab-rack\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[trimtab]\n{name} = {module}\n")
    folders = {"PATH": Path(sys.executable).parent, "PYTHONPATH": project}
    env = os.environ | {key: f"{folder}{os.pathsep}{os.environ.get(key, '')}" for key, folder in folders.items()}

    done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stdout + done.stderr
    # The rack gives no notices of interruptions, so that part of the contract is skipped.
    assert re.search(r" \d+ passed, 1 skipped in .*trimtab-rack.*rack-2u", done.stdout, re.DOTALL)


def test_the_pages_describe_every_public_name_and_field():
    text = "".join((ROOT / "docs" / page).read_text() for page in ("plugins.md", "hooks.md", "providers.md"))
    prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
    described = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    public = {name: getattr(module, name) for module in (plugin, testing) for name in module.__all__}
    fields = {f.name for value in public.values() if dataclasses.is_dataclass(value) for f in dataclasses.fields(value)}
    assert (public.keys() | fields | plugin.InstanceState.__members__.keys()) - described == set()


class ServerCloud:
    """A cloud of plain servers, which start and end when it is told to move on."""

    def __init__(self):
        self.servers, self._ids = {}, itertools.count(4711)

    def create(self, server_type, labels):
        server = SimpleNamespace(id=next(self._ids), status="starting", error=None, labels=labels)
        self.servers[server.id] = server

    def delete(self, server_id):
        self.servers[server_id].status = "deleting"

    def list(self, labels):
        return [server for server in self.servers.copy().values() if server.labels == labels]

    def move_on(self):
        self.servers = {key: server for key, server in self.servers.items() if server.status != "deleting"}
        for server in self.servers.values():
            server.status = "running"


class TestTheReferencesProvider(ProviderContract):
    @pytest.fixture
    def provider(self):
        (source,) = code_in("providers.md")
        exec(source, names := {})
        self.cloud = ServerCloud()
        return names["Servers"](self.cloud, plugin.ProviderConfig(cluster_name="shop", nodes=("0:5:cx22", "0:5:cx32")))

    def settle(self):
        self.cloud.move_on()

    def registered_nodes(self, provider):
        return {f"node-{server_id}": f"hcloud://{server_id}" for server_id in self.cloud.servers}


def test_the_reference_lists_every_hook():
    assert set(re.findall(r"^\| `(trimtab_\w+)\(", (ROOT / "docs/hooks.md").read_text(), re.MULTILINE)) == set(HOOKS)


def test_the_references_expander_outranks_price_until_its_group_is_sold_out():
    (source,) = code_in("hooks.md")
    exec(source, names := {})
    hooks = SimpleNamespace(trimtab_expanders=names["trimtab_expanders"])
    groups = [a_group("spot", hourly_price=0.3), a_group("plain", hourly_price=0.1)]
    ends = [
        simulate(provider, [a_workload(replicas=8)], plugins=[hooks], expanders=["spot-first", "cheapest"])
        for provider in (FakeProvider(groups), FakeProvider(groups, sold_out=["spot"]))
    ]
    assert [(end.nodes, end.pending_pods, end.hourly_cost) for end in ends] == [
        ({"spot": 2}, 0, 0.6),
        ({"plain": 2}, 0, 0.2),
    ]
