import pytest

from trimtab.simulation.world import World


@pytest.fixture
def world():
    with World() as world:
        yield world
