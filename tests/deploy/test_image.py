"""No container engine is needed: the Containerfile's steps are played in an empty folder that stands for the root."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.real.programs import INSTALLER_ENVIRONMENT
from trimtab import __version__

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_the_install_steps_give_both_programs(tmp_path):
    def rooted(text):
        return re.sub(r'(?<![^\s"])/(?=\w)', f"{tmp_path}/", text)

    python = Path(sys.base_prefix) / "bin"
    building = INSTALLER_ENVIRONMENT | {"PATH": f"{python}:/usr/bin:/bin", "EXTRAS": "aws"}
    # Compiling every module of every library would take most of the time.
    building["PIP_COMPILE"] = "0"
    for step, rest in re.findall(
        r"^(COPY|RUN) (?!--from)(.*)", (ROOT / "deploy/Containerfile").read_text(), re.MULTILINE
    ):
        if step == "RUN":
            subprocess.run(rooted(rest), shell=True, env=building, cwd=tmp_path, check=True)
            continue
        *sources, target = rooted(rest).split()
        Path(target).mkdir(parents=True, exist_ok=True)
        for source in (ROOT / name for name in sources):
            shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, target)
    shutil.rmtree(tmp_path / "src")

    def run(*command):
        return subprocess.run(command, env={}, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert run("opt/trimtab/bin/trimtab", "--version").stdout == f"trimtab {__version__}\n"
    assert "m6i.large" in run("opt/trimtab/bin/trimtab", "catalog", "aws", "m6i.large").stdout
    assert "valid" in run("./cluster-autoscaler", "--check", "--cloud-provider=aws", "--nodes=0:3:workers").stderr
