"""Fixtures for every test. The parts that they are made of are in tests/support, and work without pytest's runner."""

from pathlib import Path

import pytest
import structlog

from tests.support.isolation import isolate
from tests.support.real.autoscaler import QUICK, Autoscaler
from tests.support.real.control_plane import ControlPlane
from tests.support.real.kubelets import Kubelets
from tests.support.virtual.simulated import Simulation
from trimtab.simulation.world import World

pytest_plugins = ["tests.support.commands"]


def pytest_itemcollected(item):
    if {"api_server", "control_plane"} & set(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def refusals(tmp_path_factory):
    """Hides the developer's credentials from all tests, and gives the file of attempts to leave loopback."""
    with pytest.MonkeyPatch.context() as patch:
        yield isolate(patch, tmp_path_factory.mktemp("isolation"))


@pytest.fixture(autouse=True)
def _stays_on_loopback(refusals):
    """Fails a test if it, or a Python subprocess, tried to reach another machine. The attempt itself is refused."""
    yield
    if attempts := refusals.read_text():
        refusals.write_text("")
        pytest.fail(f"tried to leave loopback:\n{attempts}", pytrace=False)


@pytest.fixture(autouse=True)
def _default_logging():
    """A command that runs in this process configures logging, which would filter what later tests capture."""
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout. Tests that use it skip where it is absent."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the reference data in ../shared, which is not part of the repository")
    return folder


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    """A ControlPlane with no scheduler and no controllers, and with an audit log, shared by a module's tests."""
    with ControlPlane(tmp_path_factory.mktemp("api-server"), scheduler=False, controllers=(), audit=True) as plane:
        yield plane


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    """A whole ControlPlane with an audit log, shared by a module's tests. Override it there for other options."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), audit=True) as plane:
        yield plane


@pytest.fixture
def kubelets(control_plane):
    """Kubelets for `control_plane`, which is first emptied of what earlier tests left."""
    control_plane.reset()
    with Kubelets(control_plane.api) as running:
        yield running


@pytest.fixture
def run_trimtab(tmp_path):
    """`run_trimtab(*flags, env={})` starts `trimtab run` with QUICK timers and returns the Autoscaler.

    A flag given here replaces QUICK's. Whatever still runs is killed when the test ends, and its log is shown if
    the test failed.
    """
    started = []

    def start(*flags, env=None):
        given = {flag.partition("=")[0] for flag in flags}
        timers = [flag for flag in QUICK if flag.partition("=")[0] not in given]
        started.append(Autoscaler(tmp_path / f"trimtab-{len(started) + 1}.log", *timers, *flags, env=env))
        return started[-1]

    yield start
    for autoscaler in started:
        autoscaler.kill()
        print(f"{autoscaler.log_path}:\n{autoscaler.log(last=200)}")


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture
def sim():
    with Simulation() as sim:
        yield sim
