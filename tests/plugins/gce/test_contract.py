import time

import pytest

from tests.plugins.gce.cloud import REGION, A
from trimtab.testing import ProviderContract


class TestGceProvider(ProviderContract):
    @pytest.fixture(params=[A, REGION])
    def provider(self, request, compute, connect):
        self.compute = compute
        self.mig = compute.mig("web", request.param, size=1, updatePolicy={"instanceRedistributionType": "NONE"})
        self.other = compute.mig("worker", A, size=1)
        return connect(self.mig, self.other)

    def registered_nodes(self, provider):
        with self.compute.lock:
            return {vm.name: vm.provider_id for mig in (self.mig, self.other) for vm in mig.vms.values()}

    def settle(self):
        with self.compute.lock:
            self.mig.settle()
        time.sleep(0.02)
