import time

import pytest

from tests.gce.cloud import REGION, A
from trimtab.testing import ProviderContract


class TestGceProvider(ProviderContract):
    @pytest.fixture(params=[A, REGION])
    def provider(self, request, compute, connect):
        self.compute = compute
        self.mig = compute.mig("web", request.param, size=1, updatePolicy={"instanceRedistributionType": "NONE"})
        return connect(self.mig)

    def settle(self):
        with self.compute.lock:
            self.mig.settle()
        time.sleep(0.02)
