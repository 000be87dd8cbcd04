from dataclasses import replace

import pytest

from trimtab.plugin import NoCapacityError
from trimtab.simulation.cloud.provider import MemoryProvider
from trimtab.simulation.world import World
from trimtab.testing import FakeProvider, ProviderContract, a_group


class TestFakeProvider(ProviderContract):
    @pytest.fixture
    def provider(self):
        return FakeProvider([a_group(target=1), a_group("spare")])


class TestSimulatedCloud(ProviderContract):
    @pytest.fixture
    def provider(self):
        with World() as self.world:
            self.world.add_group(a_group(target=1))
            self.world.add_group(a_group("zonal", target=1))
            yield self.world.cloud

    def settle(self):
        self.world.run(5)

    def interrupt(self, instance_id):
        self.world.cloud.interrupt(a_group().name, instance_id, 120)

    def test_a_deadline_that_moves_with_each_listing_is_caught(self, provider, monkeypatch):
        listing = provider.groups

        def restamped(instance):
            return replace(instance, notices=tuple(replace(n, at=self.world.clock.now()) for n in instance.notices))

        monkeypatch.setattr(
            provider, "groups", lambda: [replace(g, instances=tuple(map(restamped, g.instances))) for g in listing()]
        )
        with pytest.raises(AssertionError, match="a listed notice changed"):
            self.test_an_interrupted_instance_gets_a_notice_and_can_be_given_back(provider)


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


def mislisting(**changes):
    """A provider whose instances are listed with other fields, each a function of the instance and its group."""

    class Mislists(MemoryProvider):
        def groups(self):
            def wrong(instance, group):
                return replace(instance, **{field: value(instance, group) for field, value in changes.items()})

            return [replace(g, instances=tuple(wrong(i, g) for i in g.instances)) for g in super().groups()]

    return Mislists


class RemovesFromAnyGroup(MemoryProvider):
    def remove(self, group, instance_id):
        for each in self.groups():
            super().remove(each, instance_id)


class AlsoRemovesFromTheNextGroup(MemoryProvider):
    def remove(self, group, instance_id):
        super().remove(group, instance_id)
        for instance in (other := self.groups()[1]).instances:
            super().remove(other, instance.id)


class ForgetsWithoutTerminating(MemoryProvider):
    forgotten = ()

    def remove(self, group, instance_id):
        self.forgotten += (instance_id,)
        super().remove(group, instance_id)


class Impatient(ProviderContract):
    patience = 0.1


class KnowsTheNodes(Impatient):
    def registered_nodes(self, provider):
        listed = [instance.id for group in MemoryProvider.groups(provider) for instance in group.instances]
        return {name: f"memory://{name}" for name in (*listed, *getattr(provider, "forgotten", ()))}


class TestWithNodes(KnowsTheNodes):
    @pytest.fixture
    def provider(self):
        return MemoryProvider([a_group(target=1), a_group("spare")])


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
        (RemovesFromAnyGroup, ProviderContract.test_writes_leave_other_groups_alone),
        (AlsoRemovesFromTheNextGroup, ProviderContract.test_writes_leave_other_groups_alone),
    ],
)
def test_the_contract_catches_a_broken_provider(broken, test):
    with pytest.raises(AssertionError):
        test(Impatient(), broken([a_group(target=1), a_group("spare")]))


APART, MATCH = (
    ProviderContract.test_groups_and_instances_can_be_told_apart,
    ProviderContract.test_running_instances_match_their_nodes,
)
MISLISTED = {
    "no way to a node": ({"provider_id": lambda i, g: ""}, APART, "no provider_id or node_name"),
    "one id for a group": ({"provider_id": lambda i, g: f"memory://{g.name}"}, APART, "have the provider_id"),
    "ids repeat across groups": (
        {"provider_id": lambda i, g: f"memory://{g.instances.index(i)}"},
        APART,
        "have the provider_id",
    ),
    "one node name": ({"node_name": lambda i, g: "localhost"}, APART, "have the node_name"),
    "a bare id": ({"provider_id": lambda i, g: i.id}, MATCH, "spec.providerID is like"),
    "an id that changes": ({"provider_id": lambda i, g: f"{i.provider_id}/{g.target}"}, MATCH, "changed its id"),
}


@pytest.mark.parametrize(("changes", "test", "message"), MISLISTED.values(), ids=MISLISTED)
def test_the_contract_catches_instances_that_cannot_be_matched(changes, test, message):
    with pytest.raises(AssertionError, match=message):
        test(Impatient(), mislisting(**changes)([a_group(target=1), a_group("spare")]))


@pytest.mark.parametrize(
    ("broken", "test", "message"),
    [
        (mislisting(provider_id=lambda i, g: f"other://{i.id}"), MATCH, "to match one of the nodes"),
        (ForgetsWithoutTerminating, ProviderContract.test_removal_takes_exactly_the_named_instance, "to stop"),
    ],
)
def test_given_the_nodes_the_contract_catches_a_listing_that_is_untrue(broken, test, message):
    with pytest.raises(AssertionError, match=message):
        test(KnowsTheNodes(), broken([a_group(target=1)]))
