"""What trimtab relies on in every provider, as tests."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from trimtab.model.errors import ProviderError
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.plugin.provider import Provider


class ProviderContract:
    """Subclass it as `TestSomething`, with a pytest fixture `provider` that gives each test a connected provider.

    The tests grow one group by up to three instances and remove some of those, so point it at a stand-in.
    """

    # The group to work on. By default, the first that is listed.
    group_name: str | None = None
    # Seconds to wait for instances to come or go.
    patience: float = 30

    def settle(self) -> None:
        """Called again and again while waiting. Override it to move your stand-in, or your cache's clock, along."""
        time.sleep(0.02)

    def test_groups_and_instances_can_be_told_apart(self, provider: Provider) -> None:
        self._grown(provider, 2)
        groups = provider.groups()
        instances = [instance for group in groups for instance in group.instances]
        assert len({group.name for group in groups}) == len(groups), "two groups have the same name"
        assert len({instance.id for instance in instances}) == len(instances), "two instances have the same id"
        for group in groups:
            assert group.unknown or 0 <= group.min_size <= group.max_size, f"{group.name}: its bounds are out of order"
        for instance in instances:
            matchable = instance.provider_id or instance.node_name or instance.state is not InstanceState.RUNNING
            assert matchable, f"{instance.id} runs, but has no provider_id or node_name to find its node by"

    def test_growth_shows_at_once(self, provider: Provider) -> None:
        before = self._group(provider)
        provider.grow(before, 2)
        self._expect_target(provider, before.target + 2, "a listing from before the write gets nodes bought twice")

    def test_repeated_growth_is_harmless(self, provider: Provider) -> None:
        before = self._group(provider)
        provider.grow(before, 1)
        with suppress(ProviderError):
            provider.grow(before, 1)
        self._expect_target(provider, before.target + 1, "grow sets group.target + by, however often it is called")

    def test_growth_never_lowers_the_target(self, provider: Provider) -> None:
        stale = self._group(provider)
        self._grown(provider, 3)
        with suppress(ProviderError):
            provider.grow(stale, 1)
        self._expect_target(provider, stale.target + 3, "a lower target lets the cloud choose what to terminate")

    def test_removal_takes_exactly_the_named_instance(self, provider: Provider) -> None:
        # The middle one, since clouds left to choose take the oldest or the newest.
        before, (_, doomed, _) = self._grown(provider, 3)
        provider.remove(before, doomed)
        self._expect_target(provider, before.target - 1, "remove lowers the target by one")
        assert doomed not in _kept(self._group(provider)), (
            "a removed instance must be listed as deleting, or not at all"
        )
        after = self._wait(provider, lambda group: doomed not in {i.id for i in group.instances}, f"{doomed} to go")
        assert _kept(after) == _kept(before) - {doomed}, "other instances came or went"
        self._expect_target(provider, before.target - 1, "the target must stay once the instance is gone")

    def test_repeated_removal_is_harmless(self, provider: Provider) -> None:
        before, (doomed, _) = self._grown(provider, 2)
        provider.remove(before, doomed)
        provider.remove(before, doomed)
        provider.remove(self._group(provider), doomed)
        after = self._wait(provider, lambda group: doomed not in {i.id for i in group.instances}, f"{doomed} to go")
        provider.remove(after, doomed)
        self._expect_target(provider, before.target - 1, "an instance that is gone or going must not count again")

    def test_giving_up_spares_running_instances(self, provider: Provider) -> None:
        before, _ = self._grown(provider, 2)
        with suppress(ProviderError):
            provider.give_up(before, 1)
        self.settle()
        self._expect_target(provider, before.target, "every place was filled, so none could be given up")
        assert _kept(self._group(provider)) == _kept(before), "give_up terminated an instance"

    def test_giving_up_spares_instances_that_came_since_the_listing(self, provider: Provider) -> None:
        provider.grow(self._group(provider), 2)
        stale = self._group(provider)
        filled = self._wait(provider, _is_filled, "the new instances to run")
        with suppress(ProviderError):
            provider.give_up(stale, 2)
        self.settle()
        self._expect_target(provider, filled.target, "give_up must count the unfilled places afresh")

    def test_groups_can_be_listed_during_a_write(self, provider: Provider) -> None:
        before = self._group(provider)
        with ThreadPoolExecutor(3) as pool:
            listings = [pool.submit(self._group, provider) for _ in range(6)]
            provider.grow(before, 1)
        targets = {listing.result().target for listing in listings}
        assert targets <= {before.target, before.target + 1}, f"listings gave the targets {targets}"
        self._expect_target(provider, before.target + 1, "a listing that overlapped the write undid it in the cache")

    def _group(self, provider: Provider) -> NodeGroup:
        found = [group for group in provider.groups() if self.group_name in (None, group.name)]
        assert found, f"the provider does not list {self.group_name or 'any group'}"
        assert not found[0].unknown, f"{found[0].name} is unknown: {found[0].unknown}"
        return found[0]

    def _grown(self, provider: Provider, by: int) -> tuple[NodeGroup, list[str]]:
        """The group once its new instances run, and their ids."""
        before = self._wait(provider, _is_filled, "the group's first instances to run")
        provider.grow(before, by)
        after = self._wait(provider, lambda g: g.target > before.target and _is_filled(g), "the new instances to run")
        new = [instance.id for instance in after.instances if instance.id in _kept(after) - _kept(before)]
        assert len(new) == by, f"growing by {by} gave {len(new)} new instances"
        return after, new

    def _wait(self, provider: Provider, done: Callable[[NodeGroup], bool], what: str) -> NodeGroup:
        deadline = time.monotonic() + self.patience
        while not done(group := self._group(provider)):
            assert time.monotonic() < deadline, f"waited {self.patience:g} s for {what}; the group is {group}"
            self.settle()
        return group

    def _expect_target(self, provider: Provider, expected: int, why: str) -> None:
        target = self._group(provider).target
        assert target == expected, f"the target is {target}, not {expected}: {why}"


def _kept(group: NodeGroup) -> set[str]:
    return {instance.id for instance in group.instances if instance.state is not InstanceState.DELETING}


def _is_filled(group: NodeGroup) -> bool:
    return sum(instance.state is InstanceState.RUNNING for instance in group.instances) >= group.target
