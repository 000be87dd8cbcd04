"""The catalog, and the script that refreshes it."""

import csv
from datetime import UTC, datetime

import pytest

from tests.plugins.gce.server import RefusalError
from trimtab_gce.catalog import facts, refresh
from trimtab_gce.catalog.facts import CustomRate, GpuRate, MachineFacts
from trimtab_gce.catalog.machines import catalog
from trimtab_gce.catalog.overhead import GIB, MIB, Image, boot_disk_capacity, memory_overhead


def test_the_catalog_says_where_and_when_it_is_from():
    origin = facts.shipped_origin()
    assert all(part in catalog().source for part in (origin.date, origin.region, origin.credit))
    assert catalog().load()["a2-ultragpu-8g"].allocatable()["nvidia.com/gpu"] == 8


def test_every_published_type_is_there_with_its_shape(shared):
    types = catalog().load()
    with (shared / "data/catalog/gce.csv").open() as file:
        for row in csv.DictReader(file):
            found = types[row["name"]]
            assert (found.architecture, found.resources["cpu"]) == (row["arch"], int(row["vcpu"]) * 1000)
            assert found.resources["memory"] == pytest.approx(int(row["memory_mib"]) * MIB, rel=0.01)
            assert found.hourly_price > 0


def test_overheads_match_the_published_examples():
    assert [size - memory_overhead(size, Image.COS, "amd64") for size in (4 * GIB, 16 * GIB)] == [
        4128067552,
        16797482877,
    ]
    assert boot_disk_capacity(100 * GIB, Image.COS, "amd64") == 101136648372


def test_the_estimate_is_just_under_what_a_real_node_reported():
    assert 0.995 < catalog().load()["n1-standard-4"].capacity()["memory"] / (15399364 * 1024) <= 1


CUSTOM = {
    "custom-2-4096": (2, 4096, "n1", 2),
    "n2d-custom-8-65536-ext": (8, 65536, "n2d", 8),
    "e2-custom-small-2048": (2, 2048, "e2", 0.5),
}


@pytest.mark.parametrize(("name", "expected"), CUSTOM.items(), ids=CUSTOM)
def test_custom_types(name, expected):
    cpus, mib, priced_as, billed_cpus = expected
    derived, rate = catalog().derive(name), facts.shipped().custom_rates[priced_as]
    assert (derived.resources["cpu"], derived.resources["memory"]) == (cpus * 1000, mib * MIB)
    assert derived.hourly_price == pytest.approx(billed_cpus * rate.cpu + mib / 1024 * rate.gib, abs=1e-6)


@pytest.mark.parametrize("name", ["x9-custom-4-8192", "g2-custom-4-16384", "n2-custom-2-65536-ext"])
def test_a_custom_type_that_the_rates_do_not_cover_has_no_price(name):
    assert catalog().derive(name).hourly_price is None


@pytest.mark.parametrize("name", ["a3-megagpu-8g", "a3-ultragpu-8g", "a4-highgpu-8g"])
def test_the_largest_gpu_types_are_listed(name):
    assert catalog().load()[name].resources["nvidia.com/gpu"] == 8


def test_every_priced_type_has_a_spot_price_and_only_those_that_the_list_lacks_are_estimates():
    for name, listed in catalog().load().items():
        assert listed.spot_hourly_price <= (listed.hourly_price or listed.spot_hourly_price)
        assert listed.spot_price_is_estimate == (facts.shipped().machines[name].spot_price is None)


def test_a_custom_type_has_its_familys_spot_discount():
    custom, standard = catalog().derive("n2-custom-4-16384"), catalog().load()["n2-standard-4"]
    assert standard.spot_hourly_price < custom.spot_hourly_price < 1.1 * standard.spot_hourly_price


@pytest.mark.parametrize("name", ["m5.large", "n2-custom-4", "custom-0-1024", "n2-custom-4-0", "custom-two-4096", ""])
def test_other_names_are_not_custom_types(name):
    assert catalog().derive(name) is None


def sku(description, dollars, region="us-central1"):
    price = {"units": str(int(dollars)), "nanos": round(dollars % 1 * 1e9)}
    return {
        "description": f"{description} running in Americas",
        "category": {"usageType": "Preemptible" if "Spot" in description else "OnDemand"},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": {"tieredRates": [{"unitPrice": price}]}}],
    }


@pytest.fixture
def run_refresh(compute, tmp_path):
    def zone(*types):
        return {"items": {"zones/a": {"machineTypes": types}, "zones/empty": {"warning": {}}}}

    l4 = [{"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 2}]
    compute.documents["/compute/v1/projects/acme/aggregated/machineTypes"] = [
        zone({"name": "x9a-standard-2", "guestCpus": 2, "memoryMb": 8192, "architecture": "ARM64"}),
        zone(
            {"name": "g2-standard-24", "guestCpus": 24, "memoryMb": 98304, "accelerators": l4},
            {"name": "e2-small", "guestCpus": 2, "memoryMb": 2048, "isSharedCpu": True},
        ),
    ]
    rates = {
        "X9A Arm Instance Core": 0.03,
        "X9A Arm Instance Ram": 0.004,
        "Spot Preemptible X9A Arm Instance Core": 0.01,
        "Spot Preemptible X9A Arm Instance Ram": 0.001,
        "X9A Sole Tenancy Instance Core": 9,
        "G2 Instance Core": 0.02,
        "G2 Instance Ram": 0.003,
        "Nvidia L4 GPU": 1.5,
        "Nvidia L4 GPU attached to Spot Preemptible VMs": 0.2,
        "E2 Instance Core": 0.02,
        "E2 Instance Ram": 0.003,
        "Custom Instance Core": 0.04,
        "Custom Instance Ram": 0.005,
        "Custom Extended Instance Ram": 9,
    }
    compute.documents["/v1/services/6F81-5844-456A/skus"] = [
        {"skus": [sku(description, dollars) for description, dollars in rates.items()]},
        {"skus": [sku("X9A Arm Instance Core", 9, "europe-west1")]},
    ]
    output = tmp_path / "machine_types.json"
    return lambda: (refresh.main(["--project=acme", f"--endpoint={compute.endpoint}", f"--output={output}"]), output)


def test_a_refresh_prices_types_from_their_parts_and_stamps_the_date(run_refresh, capsys):
    today = datetime.now(UTC).date().isoformat()
    status, output = run_refresh()
    new, old = facts.read(output), facts.shipped()
    assert (status, new.date >= today) == (0, True)
    assert new.machines["x9a-standard-2"] == MachineFacts(2, 8192, 0.092, 0.028, "arm64")
    assert new.machines["g2-standard-24"] == MachineFacts(24, 98304, 3.768, None, "amd64", 2, "l4")
    assert (new.custom_rates["n1"], new.gpu_rates["l4"]) == (CustomRate(0.04, 0.005), GpuRate(1.5, 0.2))
    assert new.machines["e2-small"] == old.machines["e2-small"]
    assert "e2-small" in capsys.readouterr().out
    assert "for 2 types; the rest from" in new.credit


def test_a_failed_refresh_writes_nothing(compute, run_refresh, capsys):
    compute.fail("aggregated", RefusalError(403, "forbidden"))
    status, output = run_refresh()
    assert (status, output.exists()) == (1, False)
    assert "not changed: 403" in capsys.readouterr().err
