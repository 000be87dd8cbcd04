import pytest

from tests.control.production.scene import Scene
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.control_plane import ControlPlane


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    # Or each new node would keep its not-ready taint for up to five seconds.
    flags = {"kube-controller-manager": {"node-monitor-period": "250ms"}}
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), audit=True, flags=flags) as plane:
        yield plane


@pytest.fixture
def scene(control_plane, kubelets, run_trimtab):
    with ClusterApi(control_plane.api, kubelets) as capi:
        yield Scene(control_plane, kubelets, capi, run_trimtab)
