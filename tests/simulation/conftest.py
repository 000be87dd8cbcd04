import pytest

from tests.support.simulated import Simulation
from trimtab.simulation.world import World


@pytest.fixture
def world():
    with World() as world:
        yield world


@pytest.fixture
def sim():
    with Simulation() as sim:
        yield sim
