import pytest

from tests.support.cluster_api.objects import Dialect
from trimtab.testing import ProviderContract


class TestMachineDeployment(ProviderContract):
    @pytest.fixture
    def provider(self, capi, connect):
        capi.add("workers", 1)
        return connect()


class TestMachineSetInAnotherGroupAndVersion(ProviderContract):
    @pytest.fixture
    def dialect(self):
        return Dialect("machines.example.com", "v1beta1")

    @pytest.fixture
    def provider(self, capi, connect):
        capi.add("workers", 1, kind="MachineSet")
        return connect()
