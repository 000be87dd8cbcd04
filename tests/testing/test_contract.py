from dataclasses import replace

import pytest

from trimtab.plugin import NoCapacityError
from trimtab.simulation.provider import MemoryProvider
from trimtab.simulation.world import World
from trimtab.testing import FakeProvider, ProviderContract, a_group


class TestFakeProvider(ProviderContract):
    @pytest.fixture
    def provider(self):
        return FakeProvider([a_group(target=1)])


class TestSimulatedCloud(ProviderContract):
    @pytest.fixture
    def provider(self):
        with World() as self.world:
            self.world.add_group(a_group(target=1))
            yield self.world.cloud

    def settle(self):
        self.world.run(5)


def test_a_sold_out_group_refuses_to_grow():
    provider = FakeProvider([a_group("spot")], sold_out=["spot"])
    with pytest.raises(NoCapacityError):
        provider.grow(provider.groups()[0], 1)


def test_the_fake_shows_only_a_providers_methods():
    assert {name for name in dir(FakeProvider([])) if name[0] != "_"} == {"groups", "grow", "remove", "give_up"}


class AddsToTheCurrentTarget(MemoryProvider):
    def grow(self, group, by):
        super().grow(self.groups()[0], by)


class SetsTheTargetBlindly(MemoryProvider):
    def grow(self, group, by):
        self.add(replace(self.groups()[0], target=group.target + by))


class RemovesTheNewest(MemoryProvider):
    def remove(self, group, instance_id):
        super().remove(group, self.groups()[0].instances[-1].id)


class AlwaysDecrements(MemoryProvider):
    def remove(self, group, instance_id):
        target = self.groups()[0].target
        super().remove(group, instance_id)
        self.add(replace(self.groups()[0], target=target - 1))


class GivesUpFilledPlaces(MemoryProvider):
    def give_up(self, group, count):
        self.add(replace(self.groups()[0], target=group.target - count))


class ListsOnce(MemoryProvider):
    listing = None

    def groups(self):
        self.listing = self.listing or super().groups()
        return self.listing


class NamesNoNodes(MemoryProvider):
    def groups(self):
        return [replace(g, instances=tuple(replace(i, provider_id="") for i in g.instances)) for g in super().groups()]


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (AddsToTheCurrentTarget, ProviderContract.test_repeated_growth_is_harmless),
        (SetsTheTargetBlindly, ProviderContract.test_growth_never_lowers_the_target),
        (RemovesTheNewest, ProviderContract.test_removal_takes_exactly_the_named_instance),
        (AlwaysDecrements, ProviderContract.test_repeated_removal_is_harmless),
        (GivesUpFilledPlaces, ProviderContract.test_giving_up_spares_running_instances),
        (GivesUpFilledPlaces, ProviderContract.test_giving_up_spares_instances_that_came_since_the_listing),
        (ListsOnce, ProviderContract.test_growth_shows_at_once),
        (ListsOnce, ProviderContract.test_groups_can_be_listed_during_a_write),
        (NamesNoNodes, ProviderContract.test_groups_and_instances_can_be_told_apart),
    ],
)
def test_the_contract_catches_a_broken_provider(broken, test):
    with pytest.raises(AssertionError):
        test(ProviderContract(), broken([a_group(target=1)]))
