import pytest

from tests.plugins.gce.cloud import PROJECT, A
from tests.plugins.gce.server import Compute
from trimtab.plugin import ProviderConfig, ProviderContext
from trimtab_gce.connect import connect as connect_provider


@pytest.fixture
def compute():
    with Compute() as running:
        yield running


@pytest.fixture
def cloud_config(tmp_path):
    path = tmp_path / "gce.conf"
    path.write_text(f"[global]\nproject-id = {PROJECT}\nlocal-zone = {A}\n")
    return str(path)


@pytest.fixture
def connect(compute, cloud_config):
    """Connects the provider, with the real client library, to `compute`."""

    def connected(
        *migs, discover=(), regional=False, timeout="10s", refresh="0s", changed=lambda: None, installation="ours"
    ):
        flags = {
            "gce-endpoint": compute.endpoint,
            "gce-call-timeout": timeout,
            "gce-mig-instances-min-refresh-wait-time": refresh,
            "regional": regional,
        }
        nodes = tuple(f"0:2000:{mig.url}" for mig in migs)
        config = ProviderConfig(
            nodes=nodes,
            node_group_auto_discovery=discover,
            cloud_config=cloud_config,
            flags=flags,
            installation=installation,
        )
        return connect_provider(ProviderContext(config=config, kubernetes=None, changed=changed))

    return connected
