"""The Azure catalog, as a dump of AKS and `trimtab catalog` use it."""

import csv
import json

import pytest

from tests.support import objects
from tests.support.dumps import said
from trimtab.cli.main import main


def aks_node(name, size, region):
    labels = {"node.kubernetes.io/instance-type": size, "topology.kubernetes.io/region": region}
    labels |= {"topology.kubernetes.io/zone": f"{region}-1", "kubernetes.azure.com/agentpool": "user"}
    return objects.node(name, cpu="4", memory="15Gi", labels=labels, provider_id=f"azure:///{name}")


@pytest.fixture
def listed(capsys):
    def run(*names):
        assert main(["catalog", "azure", *names, "-o", "json"]) == 0
        return {row["name"]: row for row in json.loads(capsys.readouterr().out)}

    return run


@pytest.mark.parametrize("size", ["Standard_D4s_v3", "standard_d4s_v3"])
def test_an_aks_dump_gets_real_prices(plan, size):
    made = plan([aks_node("a", size, "eastus"), aks_node("b", size, "eastus")])
    assert made["hourlyCost"]["before"] == 0.384
    assert made["groups"][0]["priceSource"] == "the azure catalog"
    assert not said(made, "eastus")


def test_a_region_whose_name_begins_like_that_of_the_prices_is_elsewhere(plan):
    assert said(plan([aks_node("a", "Standard_D4s_v3", "eastus2")]), "in eastus2 cost what they would in eastus")


def test_cpu_is_reserved_as_aks_documents_it(listed):
    sizes = listed("Standard_DS1_v2", *(f"Standard_D{cores}s_v5" for cores in (2, 4, 8, 16, 32, 64)))
    reserved = [-row["cpuMillis"] % 1000 for row in sorted(sizes.values(), key=lambda row: row["cpuMillis"])]
    assert reserved == [60, 100, 140, 180, 260, 420, 740]


def test_an_fpga_is_no_gpu(listed):
    sizes = listed("Standard_NP10s", "Standard_NC12s_v3")
    assert (sizes["Standard_NP10s"]["gpus"], sizes["Standard_NC12s_v3"]["gpus"]) == (0, 2)


def test_every_price_is_the_published_one(listed, shared):
    with (shared / "data" / "catalog" / "azure.csv").open() as file:
        published = {row["name"]: row["usd_per_hour"] for row in csv.DictReader(file)}
    prices = {name: row["hourlyPrice"] for name, row in listed().items()}
    assert prices == {name: float(price) if price else None for name, price in published.items()}
