"""What trimtab relies on in every provider, as tests."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import SkipTest

from trimtab.clusterstate.membership import members
from trimtab.model.cluster.nodes import Node
from trimtab.model.errors import ProviderError
from trimtab.model.groups import Group, Instance, InstanceState, NodeGroup
from trimtab.model.notices import Notice, NoticeKind, is_sound, merged
from trimtab.plugin.provider import NoticeQueue, Provider


class ProviderContract:
    """Subclass it as `TestSomething`, with a pytest fixture `provider` that gives each test a connected provider.

    The tests grow one group by up to three instances and remove some of those, and grow a second group by one if it is
    empty, so point it at a stand-in.
    """

    # The group to work on. By default, the first that is listed.
    group_name: str | None = None
    # Seconds to wait for instances to come or go.
    patience: float = 30

    def settle(self) -> None:
        """Called again and again while waiting. Override it to move your stand-in, or your cache's clock, along."""
        time.sleep(0.02)

    def registered_nodes(self, provider: Provider) -> Mapping[str, str] | None:
        """Override it to give, from your stand-in, the node of each running machine: its name and `spec.providerID`.

        Without it, only the form of provider ids can be checked, and `groups` has to be believed.
        """
        return None

    def interrupt(self, instance_id: str) -> None:
        """Override it to have your stand-in give notice that it is taking this instance, and keep it running."""
        raise SkipTest("it needs `interrupt`, if the provider gives notice of interruptions")

    def test_groups_and_instances_can_be_told_apart(self, provider: Provider) -> None:
        self._grown(provider, 2)
        self._neighbour(provider)
        groups = provider.groups()
        instances = [instance for group in groups for instance in group.instances]
        assert len({group.name for group in groups}) == len(groups), "two groups have the same name"
        assert len({instance.id for instance in instances}) == len(instances), "two instances have the same id"
        for group in groups:
            assert group.unknown or 0 <= group.min_size <= group.max_size, f"{group.name}: its bounds are out of order"
        running = _running(groups)
        assert not (twice := _repeated(i.provider_id.lower() for i in running)), (
            f"two instances have the provider_id {twice}"
        )
        assert not (twice := _repeated(i.node_name for i in running)), f"two instances have the node_name {twice}"
        for instance in instances:
            matchable = instance.provider_id or instance.node_name or instance.state is not InstanceState.RUNNING
            assert matchable, f"{instance.id} runs, but has no provider_id or node_name to find its node by"

    def test_running_instances_match_their_nodes(self, provider: Provider) -> None:
        before, _ = self._grown(provider, 2)
        if self.registered_nodes(provider) is None:
            for instance in _running([before]):
                assert instance.node_name or re.fullmatch(r"[\w.+-]+://\S+", instance.provider_id), (
                    f"{instance.id} has the provider_id {instance.provider_id!r}, but a node's spec.providerID is like "
                    "cloud://id; if yours are not, override registered_nodes"
                )
        else:
            self._nodes_of(provider, before)
        later, _ = self._grown(provider, 1)
        identities = [{(i.id, i.provider_id, i.node_name) for i in _running([group])} for group in (before, later)]
        assert identities[0] <= identities[1], "a running instance changed its id, provider_id or node_name"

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
        nodes = self._nodes_of(provider, before)
        provider.remove(before, doomed)
        self._expect_target(provider, before.target - 1, "remove lowers the target by one")
        assert doomed not in _kept(self._group(provider)), (
            "a removed instance must be listed as deleting, or not at all"
        )
        after = self._wait(provider, lambda group: doomed not in {i.id for i in group.instances}, f"{doomed} to go")
        assert _kept(after) == _kept(before) - {doomed}, "other instances came or went"
        self._expect_target(provider, before.target - 1, "the target must stay once the instance is gone")
        if gone := nodes.pop(doomed, None):
            self._wait(provider, lambda _: gone not in (self.registered_nodes(provider) or ()), f"{gone} to stop")
            assert self._nodes_of(provider, after) == nodes, "other machines came or went"

    def test_writes_leave_other_groups_alone(self, provider: Provider) -> None:
        other = self._neighbour(provider)
        if other is None:
            raise SkipTest("it needs a second group, with a running instance or room for one")
        before, (doomed, _) = self._grown(provider, 2)
        with suppress(ProviderError):
            provider.remove(before, _running([other])[0].id)
        self.settle()
        self._expect_target(provider, before.target, "an instance of another group must not count as this one's")
        provider.remove(self._group(provider), doomed)
        after = self._wait(provider, lambda group: doomed not in {i.id for i in group.instances}, f"{doomed} to go")
        assert _kept(after) == _kept(before) - {doomed}, "other instances came or went"
        now = self._group(provider, other.name)
        assert (now.target, _kept(now)) == (other.target, _kept(other)), (
            f"a write to {before.name} changed {other.name}"
        )
        self._nodes_of(provider, now)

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

    def test_an_interrupted_instance_gets_a_notice_and_can_be_given_back(self, provider: Provider) -> None:
        before, (doomed, spared) = self._grown(provider, 2)
        self.interrupt(doomed)
        heard: dict[str, list[Notice]] = defaultdict(list)

        def listen(group: NodeGroup) -> bool:
            for instance in group.instances:
                heard[instance.id] += instance.notices
            if isinstance(provider, NoticeQueue) and (messages := provider.receive()):
                for instance_id, notice in (each for message in messages for each in message.notices.items()):
                    heard[instance_id].append(notice)
                provider.acknowledge(messages)
            return bool(heard[doomed])

        first = self._wait(provider, listen, f"a notice for {doomed}")
        assert all(map(is_sound, heard[doomed])), f"a notice needs a NoticeKind and Unix times: {heard[doomed]}"
        assert not heard[spared], "another instance got the notice too"
        notice = merged(heard[doomed]).get(NoticeKind.INTERRUPTION)
        assert notice, f"none of these is an interruption: {heard[doomed]}"
        self.settle()
        listings = [[i.notices for i in group.instances if i.id == doomed] for group in (first, self._group(provider))]
        assert listings[0] in ([()], listings[1]), "a listed notice changed, so its deadline would never come"
        if not notice.replaced:
            provider.remove(self._group(provider), doomed)
            self._expect_target(provider, before.target - 1, "or else the group buys a second replacement")

    def _neighbour(self, provider: Provider) -> NodeGroup | None:
        """Another group with a running instance, grown for the purpose if need be."""
        own = self._group(provider).name
        others = [group for group in provider.groups() if group.name != own and not group.unknown]
        if ready := next((group for group in others if group.target and _is_filled(group)), None):
            return ready
        if empty := next((g for g in others if g.target == 0 < g.max_size and not g.cannot_grow), None):
            # A stand-in need not serve this group.
            with suppress(ProviderError, AssertionError):
                provider.grow(empty, 1)
                return self._wait(provider, lambda g: g.target > 0 and _is_filled(g), "an instance", empty.name)
        return None

    def _nodes_of(self, provider: Provider, group: NodeGroup) -> dict[str, str]:
        """Node names by instance id, matched as the core does. Empty without `registered_nodes`."""
        found: dict[str, str] = {}

        def all_match(_: NodeGroup) -> bool:
            registered = self.registered_nodes(provider) or {}
            nodes = {name: Node(name=name, provider_id=provider_id) for name, provider_id in registered.items()}
            matched = members([Group(listed=group, estimate=Node(name=""))], nodes)
            found.update((member.instance.id, name) for name, member in matched.items())
            return all(instance.id in found for instance in _running([group]))

        if (registered := self.registered_nodes(provider)) is not None:
            self._wait(
                provider, all_match, f"each running instance of {group.name} to match one of the nodes {registered}"
            )
        return found

    def _group(self, provider: Provider, name: str | None = None) -> NodeGroup:
        name = name or self.group_name
        found = [group for group in provider.groups() if name in (None, group.name)]
        assert found, f"the provider does not list {name or 'any group'}"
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

    def _wait(
        self, provider: Provider, done: Callable[[NodeGroup], bool], what: str, name: str | None = None
    ) -> NodeGroup:
        deadline = time.monotonic() + self.patience
        while not done(group := self._group(provider, name)):
            assert time.monotonic() < deadline, f"waited {self.patience:g} s for {what}; the group is {group}"
            self.settle()
        return group

    def _expect_target(self, provider: Provider, expected: int, why: str) -> None:
        target = self._group(provider).target
        assert target == expected, f"the target is {target}, not {expected}: {why}"


def _kept(group: NodeGroup) -> set[str]:
    return {instance.id for instance in group.instances if instance.state is not InstanceState.DELETING}


def _running(groups: Iterable[NodeGroup]) -> list[Instance]:
    return [instance for group in groups for instance in group.instances if instance.state is InstanceState.RUNNING]


def _is_filled(group: NodeGroup) -> bool:
    return len(_running([group])) >= group.target


def _repeated(values: Iterable[str]) -> str:
    return next((value for value, count in Counter(values).items() if value and count > 1), "")
