import pytest

from tests.production.scene import Scene
from tests.support.cluster_api.controllers import ClusterApi


@pytest.fixture
def scene(control_plane, kubelets, run_trimtab):
    with ClusterApi(control_plane.api, kubelets) as capi:
        yield Scene(control_plane, kubelets, capi, run_trimtab)
