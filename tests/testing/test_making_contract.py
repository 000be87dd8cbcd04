"""The contract for providers that make groups passes a sound one, and fails each that is broken on purpose."""

from contextlib import suppress
from dataclasses import replace

import pytest

from tests.support.made_groups import PLUGINS, TYPES, source
from trimtab.model.cluster.nodes import Taint
from trimtab.simulation.world import World
from trimtab.testing import GroupMakerContract


def deletes_whatever_it_is_given(cloud):
    cloud.delete = lambda group: cloud._groups.pop(group.name, None)


def trusts_the_mark_that_it_is_given(cloud):
    def delete(group):
        with suppress(KeyError):
            if not cloud[group.name].instances:
                del cloud._groups[group.name]

    cloud.delete = delete


def resets_a_group_that_exists(cloud):
    cloud.make = cloud._launch_like


def names_groups_by_chance(cloud):
    offers = cloud.offers
    cloud.offers = lambda *asked: [replace(each, name=f"made-{next(cloud._serials)}") for each in offers(*asked)]


def drops_the_taints(cloud):
    offers = cloud.offers
    cloud.offers = lambda *asked: [replace(o, template=replace(o.template, taints=())) for o in offers(*asked)]


def forgets_its_mark(cloud):
    groups = cloud.groups
    cloud.groups = lambda: [replace(group, made=None) for group in groups()]


def failures(sabotage):
    found = []
    for name in (name for name in dir(GroupMakerContract) if name.startswith("test_")):
        with World(plugins=PLUGINS) as world:
            world.add_group(source(taints=(Taint("team"),)))
            sabotage(world.cloud)
            contract = GroupMakerContract()
            contract.instance_types, contract.settle = TYPES[1:4], lambda world=world: world.run(10)
            try:
                getattr(contract, name)(world.cloud)
            except AssertionError as error:
                found.append(str(error))
    return found


def test_the_simulated_cloud_keeps_the_contract():
    assert failures(lambda cloud: None) == []


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (deletes_whatever_it_is_given, "this one had an instance"),
        (trusts_the_mark_that_it_is_given, "read the mark from the cloud"),
        (resets_a_group_that_exists, "changed the target"),
        (names_groups_by_chance, "deterministic"),
        (drops_the_taints, "other taints"),
        (forgets_its_mark, "it is listed with None"),
    ],
)
def test_it_fails_a_provider_that(sabotage, complaint):
    assert any(complaint in message for message in failures(sabotage))
