"""The real provider on a real API server, with no more rights than it is documented to need."""

import pytest

from tests.plugins.clusterapi.meddling import Meddling
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.cluster_api.objects import Dialect
from tests.support.real.api import NODES
from tests.support.real.kubelets import Kubelets
from trimtab.kube.api import client
from trimtab.plugin import ProviderConfig, ProviderContext
from trimtab_clusterapi import hooks, provider


@pytest.fixture
def dialect():
    """Override or parametrize it for another API group or version."""
    return Dialect()


@pytest.fixture
def capi(api_server, dialect, monkeypatch):
    """The stand-in for Cluster API's controllers, on an otherwise empty cluster."""
    monkeypatch.setenv("CAPI_GROUP", dialect.group)
    monkeypatch.setattr(provider, "HEAD_START_SECONDS", 0.05)
    api_server.api.delete(NODES)
    with Kubelets(api_server.api) as kubelets, ClusterApi(api_server.api, kubelets, dialect) as controllers:
        yield controllers


@pytest.fixture
def open_client():
    """Opens the product's own client for a kubeconfig, and closes it after the test."""
    opened = []

    def open_one(kubeconfig):
        opened.append(client.connect(str(kubeconfig)))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()


@pytest.fixture
def connect(api_server, capi, open_client):
    """`connect(*discovery_flags, meddling=None, rights=None)` gives a new provider, as a new process would have."""

    def connected(*discovery, meddling=None, rights=None, kubeconfig=None, changed=lambda: None, installation="ours"):
        real = open_client(kubeconfig or api_server.someone_with(rights or capi.dialect.rights()))
        context = ProviderContext(
            config=ProviderConfig(node_group_auto_discovery=discovery, installation=installation),
            kubernetes=lambda _: (meddling or Meddling()).around(real),
            changed=changed,
        )
        return hooks.trimtab_providers()[0].connect(context)

    return connected
