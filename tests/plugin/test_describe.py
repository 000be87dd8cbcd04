from dataclasses import replace

import pytest

from tests.support.builders import GPU
from trimtab.model.catalog import parse_memory_overhead
from trimtab.model.quantity import MIB
from trimtab.model.settings import Discount, Settings
from trimtab.plugin import (
    Catalog,
    GroupOptions,
    Instance,
    InstanceType,
    NodeGroup,
    NodeTemplate,
    ProviderFactory,
    hookimpl,
)
from trimtab.plugin.describe import OVERHEAD_KEY, PRICE_KEY, describe
from trimtab.plugin.manager import Plugins

SMALL = InstanceType(
    name="small",
    architecture="arm64",
    resources={"cpu": 2000, "memory": 1000 * MIB, "pods": 29},
    memory_overhead=0.03,
    reserved={"cpu": 100, "memory": 100 * MIB},
    hourly_price=1.0,
    spot_hourly_price=0.4,
)
LARGE = replace(SMALL, name="large", hourly_price=4.0, spot_hourly_price=None)


class Acme:
    @hookimpl
    def trimtab_providers(self):
        return [ProviderFactory(name="acme", connect=print, gpu_label="acme/gpu", transient_taints=("acme/booting",))]

    @hookimpl
    def trimtab_instance_catalog(self):
        return Catalog(name="acme", source="", load=lambda: {"small": SMALL, "large": LARGE})

    @hookimpl
    def trimtab_balancing_ignored_labels(self):
        yield "acme/zone"

    @hookimpl
    def trimtab_group_options(self, group):
        return GroupOptions(unneeded_time=float(group.metadata.get("unneeded", 60)))


def described(*, tags=None, live=None, instances=(), overhead=None, discounts=(), **template):
    group = NodeGroup(
        name="g",
        provider="acme",
        min_size=0,
        max_size=9,
        target=0,
        instances=instances,
        template=NodeTemplate(**{"instance_type": "small", **template}),
        metadata=tags or {},
        hourly_price=live,
    )
    return describe(group, Plugins([Acme()]), Settings(vm_memory_overhead=overhead, discounts=discounts))


REPORTED = {"cpu": 8000, "memory": 2000 * MIB}
SIZES = {
    "the type's estimate": ({}, (1900, 870, 29), "the acme catalog's small, less a memory overhead of 0.03 (estimated"),
    "the flag": ({"overhead": 0.075}, (1900, 825, 29), "0.075 (--vm-memory-overhead)"),
    "a flag of zero": ({"overhead": 0.0}, (1900, 900, 29), "0 (--vm-memory-overhead)"),
    "the tag beats the flag": ({"overhead": 0.075, "tags": {OVERHEAD_KEY: "0.1"}}, (1900, 800, 29), OVERHEAD_KEY),
    "the type beats reported capacity": ({"capacity": REPORTED}, (1900, 870, 29), "catalog"),
    "the template's reservations": ({"reserved": {"cpu": 500}}, (1500, 970, 29), "catalog"),
    "stated memory is taken as given": (
        {"stated": {"memory": 990 * MIB}, "overhead": 0.5},
        (1900, 990, 29),
        "with memory as stated",
    ),
    "all stated": ({"instance_type": None, "stated": REPORTED, "overhead": 0.5}, (8000, 2000, 110), "what is stated"),
    "reported": ({"instance_type": "mystery", "capacity": REPORTED}, (8000, 2000, 110), "what its provider reports"),
    "reported, less the flag": (
        {"instance_type": None, "capacity": REPORTED, "overhead": 0.1},
        (8000, 1800, 110),
        "0.1",
    ),
    "the provider's own type": (
        {"instance_type": replace(SMALL, reserved={})},
        (2000, 970, 29),
        "its provider's small",
    ),
}


@pytest.mark.parametrize(("given", "expected", "source"), SIZES.values(), ids=SIZES)
def test_size(given, expected, source):
    group = described(**given)
    allocatable = group.estimate.allocatable
    assert (allocatable["cpu"], allocatable["memory"] / MIB, allocatable["pods"]) == expected
    assert all(group.estimate.capacity[name] >= amount for name, amount in allocatable.items())
    assert source in group.size_source
    assert not group.listed.assumptions


def test_reported_capacity_fills_what_the_type_lacks():
    assert described(capacity={GPU: 2}).estimate.allocatable[GPU] == 2


HALF_OFF = (Discount(share=0.9, groups=("other",)), Discount(share=0.5, instance_types=("sm*",)), Discount(share=0.25))
PRICES = {
    "the catalog": ({}, 1.0, "the acme catalog"),
    "spot": ({"spot": True}, 0.4, "the acme catalog, for spot"),
    "spot with no price": (
        {"spot": True, "instance_type": "large"},
        4.0,
        "the acme catalog, on demand for want of a spot price",
    ),
    "live beats the catalog": ({"live": 0.9}, 0.9, "its provider's live price"),
    "the tag beats live": ({"live": 0.9, "tags": {PRICE_KEY: "0"}}, 0, f"the group's {PRICE_KEY}"),
    "an unpriced type of the provider's": ({"instance_type": replace(SMALL, hourly_price=None)}, 1, "the acme catalog"),
    "the first discount that matches": ({"discounts": HALF_OFF}, 0.5, "the acme catalog, less a discount of 50%"),
    "none": ({"instance_type": "mystery", "discounts": HALF_OFF}, None, ""),
}


@pytest.mark.parametrize(("given", "price", "source"), PRICES.values(), ids=PRICES)
def test_price(given, price, source):
    group = described(**given)
    assert (group.hourly_price, group.price_source) == (price, source)


def test_instances_of_other_types_have_their_own_prices():
    instances = tuple(Instance(id=name, instance_type=name) for name in ("small", "large", "mystery"))
    assert described(instances=instances, discounts=HALF_OFF).prices_by_type == {"large": 3.0}
    assert described(instances=instances, tags={PRICE_KEY: "2"}).prices_by_type == {}


def test_other_types_prices_follow_a_live_price():
    instances = (Instance(id="i", instance_type="large"),)
    assert described(instances=instances, live=0.25).prices_by_type == {"large": 1.0}
    assert described(instances=instances, live=0.25, instance_type="mystery").prices_by_type == {}


def test_the_template_adds_to_the_standard_labels_and_beats_them():
    assert described(zones=("a", "b"), labels={"kubernetes.io/os": "windows", "team": "x"}).estimate.labels == {
        "kubernetes.io/arch": "arm64",
        "kubernetes.io/os": "windows",
        "node.kubernetes.io/instance-type": "small",
        "topology.kubernetes.io/zone": "a",
        "team": "x",
    }


def test_the_providers_hooks_apply():
    group = described()
    assert (group.gpu_label, group.transient_taints) == ("acme/gpu", {"acme/booting"})
    assert (group.balancing_ignored_labels, group.options.unneeded_time) == ({"acme/zone"}, 60)


def test_an_unknown_type_leaves_the_size_empty_and_says_so():
    group = described(instance_type="mystery", stated={GPU: 1})
    assert not group.estimate.allocatable
    assert not group.listed.unknown
    assert ["no catalog has the instance type 'mystery'" in each for each in group.listed.assumptions] == [True]


@pytest.mark.parametrize("key", [PRICE_KEY, OVERHEAD_KEY])
@pytest.mark.parametrize("value", ["", "cheap", "-1", "nan", "inf", "$0.10"])
def test_a_bad_tag_is_ignored_and_named(key, value):
    group, plain = described(tags={key: value}), described()
    assert (group.estimate, group.hourly_price) == (plain.estimate, plain.hourly_price)
    assert [each.startswith(f"group g: ignored {key}: {value!r}") for each in group.listed.assumptions] == [True]


@pytest.mark.parametrize(("typed", "meant"), [("7.5", "0.075"), ("5%", "0.05"), ("-0.04", "0.04"), ("x", "0.075")])
def test_a_mistyped_overhead_suggests_the_right_one(typed, meant):
    with pytest.raises(ValueError, match=f"write it like {meant}$"):
        parse_memory_overhead(typed)


def test_a_hook_that_raises_makes_the_group_unknown_not_empty():
    group = described(tags={"unneeded": "soon"}, instances=(Instance(id="i-1"),))
    assert group.listed.unknown.startswith("trimtab_group_options of plugin 'Acme' failed: ValueError")
    assert len(group.listed.instances) == 1
