"""For plugin authors: builders, a fake provider, the provider contract, and the simulator."""

from trimtab.testing.builders import a_group, a_workload
from trimtab.testing.contract import ProviderContract
from trimtab.testing.fake import FakeProvider
from trimtab.testing.making_contract import GroupMakerContract
from trimtab.testing.simulator import Simulated, simulate

__all__ = ["FakeProvider", "GroupMakerContract", "ProviderContract", "Simulated", "a_group", "a_workload", "simulate"]
