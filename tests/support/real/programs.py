"""Finding the real programs that tests run, and installing them from conda-forge where they are missing."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path
from typing import NoReturn

import pytest

# From before the guard changed it: give this to a subprocess that must reach a package registry.
INSTALLER_ENVIRONMENT = dict(os.environ)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trimtab-tests"
KUBERNETES_PACKAGES = ("kubernetes-server=1.34", "etcd")


def unavailable(reason: str) -> NoReturn:
    """Skip the test for want of a program. Where CI is set, fail it: a green run must mean that everything ran."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def conda_program(name: str, package: str = "") -> Path:
    """The program on PATH, or else from the conda-forge package, which is installed once into the user's cache.

    For example `conda_program("helm", "kubernetes-helm")`.
    """
    found = shutil.which(name)
    return Path(found) if found else _installed(name, package or name)


def system_program(name: str) -> Path:
    """A program that the operating system's packages must supply, such as `chromium` or `promtool`."""
    return Path(shutil.which(name) or unavailable(f"{name} is not on PATH; install your system's package of it"))


def kubernetes_program(name: str) -> Path:
    """etcd or a kube-* server: from the folder that KUBEBUILDER_ASSETS names, or else from conda-forge."""
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if not assets:
        return _installed(name, *KUBERNETES_PACKAGES)
    return Path(shutil.which(name, path=assets) or unavailable(f"KUBEBUILDER_ASSETS ({assets}) holds no {name}"))


def _installed(name: str, *packages: str) -> Path:
    prefix = CACHE / "+".join(packages).replace("=", "-")
    complete = prefix / ".complete"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Parallel workers install once between them.
        if not complete.exists():
            _install(prefix, packages)
            complete.touch()
    return prefix / "bin" / name


def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    wanted = " and ".join(packages)
    micromamba = shutil.which("micromamba") or unavailable(f"needs micromamba, to install {wanted} from conda-forge")
    shutil.rmtree(prefix, ignore_errors=True)
    command = [micromamba, "create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
    done = subprocess.run([*command, *packages], env=INSTALLER_ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        unavailable(f"micromamba could not install {wanted}: {done.stderr[-1000:]}")
