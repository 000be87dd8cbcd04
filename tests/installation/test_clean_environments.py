"""trimtab as users get it: installed into empty virtual environments, and run away from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import objects
from tests.support.real.programs import INSTALLER_ENVIRONMENT, unavailable

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]
IMPORTED_SDKS = """
import sys
from trimtab.cli.main import main
assert main(["catalog", "aws", "m5.large"]) == main(["catalog", "gce", "e2-medium"]) == main(["plugins"]) == 0
print([name for name in sys.modules if name.startswith(("boto", "google."))])
"""


def uv(*words, folder):
    _succeeded(_run(sys.executable, "-m", "uv", *words, cwd=folder, env=INSTALLER_ENVIRONMENT))


def _run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def _succeeded(done):
    assert done.returncode == 0, f"{done.args}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Environment:
    """A new virtual environment. Large dependencies come through uv, which is quick; trimtab itself through pip."""

    def __init__(self, folder, *extras):
        self.folder, self._bin = folder, folder / "venv" / "bin"
        uv("venv", "--python", sys.executable, "venv", folder=folder)
        needs = ("-r", CHECKOUT / "pyproject.toml", *(f"--extra={extra}" for extra in extras))
        uv("pip", "install", "--python", "venv", "-c", CHECKOUT / "constraints.txt", "pip", *needs, folder=folder)

    def pip_install(self, *requirements):
        _succeeded(
            _run(
                self._bin / "pip", "install", "--no-compile", *requirements, cwd=self.folder, env=INSTALLER_ENVIRONMENT
            )
        )

    def run(self, program, *words):
        return _run(self._bin / program, *words, cwd=self.folder)

    def output(self, program, *words):
        return _succeeded(self.run(program, *words))


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    """With no extras. The wheel is built from the source distribution, so it lacks whatever either leaves out."""
    environment = Environment(tmp_path_factory.mktemp("from-wheel"))
    uv("build", "--python", sys.executable, "--out-dir", "dist", CHECKOUT, folder=environment.folder)
    environment.pip_install(*environment.folder.glob("dist/*.whl"))
    return environment


@pytest.fixture(scope="module")
def from_git(tmp_path_factory):
    """With the aws extra, at the last commit."""
    if not shutil.which("git") or not (CHECKOUT / ".git").exists():
        unavailable("needs git, and a checkout that is a git repository")
    environment = Environment(tmp_path_factory.mktemp("from-git"), "aws")
    environment.pip_install(f"trimtab[aws] @ git+{CHECKOUT.as_uri()}")
    return environment


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_the_code_that_runs_is_the_installed_copy(installed):
    assert installed.output("python", "-c", "import trimtab; print(trimtab.__file__)").startswith(str(installed.folder))
    assert "--scale-down-unneeded-time" in installed.output("cluster-autoscaler", "--help")


def test_demo(from_wheel):
    assert "$" in from_wheel.output("trimtab", "demo")


def test_plan_prices_a_dump_and_renders_it(installed):
    labels = {"eks.amazonaws.com/nodegroup": "web", "node.kubernetes.io/instance-type": "m5.xlarge"}
    node = objects.node("only", labels=labels, provider_id="aws:///us-east-1a/i-1")
    pods = [objects.pod("running", cpu="3", nodeName="only"), objects.pod("pending", cpu="3")]
    pods[1]["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    (installed.folder / "dump.json").write_text(json.dumps({"kind": "List", "items": [node, *pods]}))

    plan = json.loads(installed.output("trimtab", "plan", "-f", "dump.json", "-o", "json"))
    assert [added["group"] for added in plan["add"]] == ["web"]
    assert (plan["hourlyCost"]["before"], plan["hourlyCost"]["after"]) == (0.192, 0.384)
    assert "</html>" in installed.output("trimtab", "plan", "-f", "dump.json", "-o", "html")


def test_catalogs_import_no_sdk_whether_or_not_one_is_installed(installed):
    printed = installed.output("python", "-c", IMPORTED_SDKS)
    assert all(name in printed for name in ("m5.large", "e2-medium"))
    assert printed.splitlines()[-1] == "[]"


@pytest.mark.parametrize("check", [(), ("--check",)])
@pytest.mark.parametrize(
    ("provider", "sdk", "group"),
    [("aws", "boto3", "web"), ("gce", "google-cloud-compute", "https://h/projects/p/zones/z/instanceGroups/web")],
)
def test_a_provider_without_its_extra_says_what_to_install(from_wheel, provider, sdk, group, check):
    done = from_wheel.run("trimtab", "run", f"--cloud-provider={provider}", f"--nodes=0:3:{group}", *check)
    advice = f"--cloud-provider={provider} needs {sdk}. Install it with: pip install 'trimtab[{provider}]'"
    assert (done.returncode, done.stderr) == (2, f"trimtab: {advice}\n")


def test_the_extra_is_enough_for_its_provider(from_git):
    assert from_git.run("trimtab", "run", "--cloud-provider=aws", "--nodes=0:3:web", "--check").returncode == 0


def test_the_example_plugin_is_found_and_scales_in_the_simulator(from_wheel):
    example = shutil.copytree(CHECKOUT / "examples" / "trimtab-rack", from_wheel.folder / "example")
    assert "rack" not in from_wheel.output("trimtab", "plugins")
    from_wheel.pip_install(example, "pytest")
    # So that its tests can import only the installed copy.
    (example / "trimtab_rack.py").unlink()

    assert "trimtab-rack" in from_wheel.output("trimtab", "plugins")
    assert "rack-2u" in from_wheel.output("trimtab", "catalog", "rack")
    from_wheel.output("trimtab", "run", "--check", "--cloud-provider=rack", f"--rack-folder={example}")
    assert " passed" in from_wheel.output("pytest", example)
