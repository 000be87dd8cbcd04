import pytest

from tests.support.cluster_api.objects import Dialect
from tests.support.real.api import NODES
from trimtab.testing import ProviderContract


class TestMachineDeployment(ProviderContract):
    @pytest.fixture
    def provider(self, capi, connect):
        self.capi, capi.reports_generations = capi, True
        capi.add("workers", 1)
        capi.add("zonal")
        return connect()

    def registered_nodes(self, provider):
        return {node["metadata"]["name"]: node["spec"]["providerID"] for node in self.capi.api.items(NODES)}


class TestMachineSetInAnotherGroupAndVersion(ProviderContract):
    @pytest.fixture
    def dialect(self):
        return Dialect("machines.example.com", "v1beta1")

    @pytest.fixture
    def provider(self, capi, connect):
        capi.add("workers", 1, kind="MachineSet")
        capi.add("zonal", kind="MachineSet")
        return connect()
