"""For plugin authors: builders, a fake provider, the provider contract, and the simulator."""

from trimtab.testing.builders import a_group, a_workload
from trimtab.testing.contract import ProviderContract
from trimtab.testing.fake import FakeProvider
from trimtab.testing.simulator import Simulated, simulate

__all__ = ["FakeProvider", "ProviderContract", "Simulated", "a_group", "a_workload", "simulate"]
