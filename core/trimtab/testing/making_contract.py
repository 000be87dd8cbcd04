"""What trimtab relies on in a provider that makes groups, as tests."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from trimtab.model.catalog import InstanceType
from trimtab.model.errors import ProviderError
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.plugin.making import GroupMaker
from trimtab.plugin.provider import Provider


class _Making(Provider, GroupMaker, Protocol):
    pass


class GroupMakerContract:
    """Subclass it as `ProviderContract`, and set `instance_types` to some that the source can boot but does not use."""

    instance_types: Sequence[InstanceType] = ()
    # The source. By default, the first group that is listed.
    group_name: str | None = None
    patience: float = 30

    def settle(self) -> None:
        """Called again and again while waiting. Override it to move your stand-in, or your cache's clock, along."""
        time.sleep(0.02)

    def test_offers_are_empty_groups_that_say_what_they_are_made_of(self, provider: _Making) -> None:
        before, source = _names(provider), self._source(provider)
        offers = self._offers(provider)
        for offer in offers:
            assert offer.made, f"{offer.name} has no `made`"
            assert offer.made.source == source.name, f"{offer.name} names another source"
            assert offer.made.instance_type in {kind.name for kind in self.instance_types}, "it is of another type"
            assert (offer.target, offer.min_size, offer.instances) == (0, 0, ()), f"{offer.name} is not empty"
            assert _character(offer) == _character(source), f"{offer.name} has other taints, or another market"
        assert len({offer.name for offer in offers}) == len(offers), "two offers have the same name"
        assert [o.name for o in self._offers(provider)] == [o.name for o in offers], "names must be deterministic"
        assert _names(provider) == before, "asking for offers made a group"

    def test_a_made_group_is_listed_at_once_as_it_was_offered(self, provider: _Making) -> None:
        source, offer = self._source(provider), self._offers(provider)[0]
        made = self._made(provider)
        assert made.made == offer.made, f"it is listed with {made.made}, and was offered with {offer.made}"
        assert (made.target, made.min_size, made.instances) == (0, 0, ()), "it must start empty"
        assert (made.cluster, _character(made)) == (source.cluster, _character(source)), "it is not like its source"
        assert self._source(provider) == source, "making a group changed its source"

    def test_making_again_makes_nothing_and_resets_nothing(self, provider: _Making) -> None:
        source, offer = self._source(provider), self._offers(provider)[0]
        provider.grow(self._made(provider), 1)
        before = _names(provider)
        provider.make(offer, source)
        assert _names(provider) == before, "a second call made a second group"
        assert _listed(provider, offer.name).target == 1, "a second call changed the target"

    def test_following_and_tidying_spare_a_group_that_is_in_step(self, provider: _Making) -> None:
        made = self._grown(provider)
        provider.follow(made, self._source(provider))
        provider.tidy()
        self.settle()
        after = _listed(provider, made.name)
        assert (after.target, after.made, after.instances) == (1, made.made, made.instances), "it was changed"

    def test_a_group_is_deleted_only_once_it_is_empty(self, provider: _Making) -> None:
        stale, made = self._made(provider), self._grown(provider)
        with suppress(ProviderError):
            provider.delete(stale)
        self.settle()
        assert made.name in _names(provider), "delete must read the group afresh: this one had an instance"
        provider.remove(_listed(provider, made.name), made.instances[0].id)
        empty = self._wait(provider, made.name, lambda group: not group.instances, "its instance to go")
        provider.delete(empty)
        assert made.name not in _names(provider), "a deleted group is still listed"
        provider.delete(empty)
        assert self._grown(provider).name == made.name, "it cannot be made again"

    def test_a_group_without_the_mark_is_never_deleted(self, provider: _Making) -> None:
        mark = self._offers(provider)[0].made
        for group in [each for each in provider.groups() if not each.made]:
            with suppress(ProviderError):
                provider.delete(replace(group, made=mark, target=0, instances=()))
            self.settle()
            assert group.name in _names(provider), f"{group.name} was deleted: read the mark from the cloud"

    def _source(self, provider: _Making) -> NodeGroup:
        return next(g for g in provider.groups() if not g.made and self.group_name in (None, g.name))

    def _offers(self, provider: _Making) -> Sequence[NodeGroup]:
        assert isinstance(provider, GroupMaker), "the provider lacks one of GroupMaker's methods"
        offers = provider.offers(self._source(provider), self.instance_types)
        assert offers, "nothing is offered: set `instance_types` to some that the source can boot"
        return offers

    def _made(self, provider: _Making) -> NodeGroup:
        offer = self._offers(provider)[0]
        provider.make(offer, self._source(provider))
        return _listed(provider, offer.name)

    def _grown(self, provider: _Making) -> NodeGroup:
        made = self._made(provider)
        provider.grow(made, 1)
        return self._wait(provider, made.name, _runs, "its instance to run")

    def _wait(self, provider: _Making, name: str, done: Callable[[NodeGroup], bool], what: str) -> NodeGroup:
        deadline = time.monotonic() + self.patience
        while not done(group := _listed(provider, name)):
            assert time.monotonic() < deadline, f"waited {self.patience:g} s for {what}; the group is {group}"
            self.settle()
        return group


def _names(provider: Provider) -> set[str]:
    return {group.name for group in provider.groups()}


def _listed(provider: Provider, name: str) -> NodeGroup:
    found = [group for group in provider.groups() if group.name == name]
    assert found, f"{name} is not listed under the name that it was offered by"
    return found[0]


def _runs(group: NodeGroup) -> bool:
    return any(instance.state is InstanceState.RUNNING for instance in group.instances)


def _character(group: NodeGroup) -> object:
    return set(group.template.taints), group.template.spot
