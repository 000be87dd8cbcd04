"""The built-in list, the allocatable formula, the overhead model, and the two scripts behind them."""

import csv
import runpy
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.plugins.aws.cloud import PRICE_POLICY, described_type
from trimtab_aws.catalog import ec2, overhead
from trimtab_aws.catalog.instance_types import TypeFacts

MIB = 2**20
SCRIPTS = Path(__file__).resolve().parents[3] / "plugins" / "aws" / "scripts"


def size(name):
    allocatable = ec2.built_in_types()[name].allocatable(0.075)
    return allocatable["cpu"], allocatable["memory"] // MIB, allocatable["pods"]


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "t3.medium": (1930, 3246, 17),
        "c6g.large": (1930, 3055, 29),
        "g5.xlarge": (3920, 14162, 58),
        "m5.24xlarge": (95690, 355262, 737),
    }.items(),
)
def test_allocatable(name, expected):
    assert size(name) == expected


def test_allocatable_equals_karpenters_for_every_type_with_eni_limits(shared):
    with (shared / "data/catalog/ec2.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["max_enis"]]
    columns = ("karpenter_cpu_m", "karpenter_memory_mib", "karpenter_pods")
    assert len(rows) == 1355
    assert {row["name"]: size(row["name"]) for row in rows} == {
        row["name"]: tuple(int(row[column]) for column in columns) for row in rows
    }


def test_gpus_are_offered_under_their_makers_name():
    types = ec2.built_in_types()
    sizes = ("xlarge", "2xlarge", "4xlarge", "8xlarge", "12xlarge", "16xlarge", "24xlarge", "48xlarge")
    assert [types[f"g5.{each}"].resources["nvidia.com/gpu"] for each in sizes] == [1, 1, 1, 1, 4, 1, 4, 8]
    assert types["g4ad.xlarge"].resources["amd.com/gpu"] == 1


def test_every_estimated_overhead_is_plausible():
    assert all(0.015 < each.memory_overhead < 0.4 for each in ec2.built_in_types().values())


def test_the_shipped_model_is_the_fitted_one_and_beats_a_flat_overhead_on_unseen_families(shared):
    script = runpy.run_path(str(SCRIPTS / "fit_memory_overhead.py"))
    samples = script["read_samples"](shared / "data/catalog/observed-memory.csv")
    held_out = script["cross_validate"](samples)
    flat, model = script["score"](dict.fromkeys(samples, 0.075)), script["score"](held_out)
    assert len(held_out) == len(samples) == 600
    assert script["fit"](samples) == overhead.CURVES
    assert model.overstated_types <= flat.overstated_types
    assert model.mean_understatement <= flat.mean_understatement / 2


OWN_NODES = {
    "from a spreadsheet": (
        "\ufefftype,observed_ki\r\nm5.large,7910360Ki\r\nc5.large,3800000\r\nt2.large,8100000",
        "3 types",
    ),
    "other columns": ("name,memory\nm5.large,7910360", "nodes.csv: line 2: give the columns type and observed_ki"),
    "one family": ("type,observed_ki\nm5.large,7910360", "nodes.csv: give nodes of at least two EC2 families"),
}


@pytest.mark.parametrize(("text", "said"), OWN_NODES.values(), ids=OWN_NODES)
def test_fitting_to_a_users_own_nodes(tmp_path, monkeypatch, capsys, text, said):
    (tmp_path / "nodes.csv").write_bytes(text.encode())
    monkeypatch.setattr(sys, "argv", ["fit", str(tmp_path / "nodes.csv")])
    with suppress(SystemExit):
        runpy.run_path(str(SCRIPTS / "fit_memory_overhead.py"), run_name="__main__")
    assert said in "".join(capsys.readouterr())


@pytest.fixture
def refresh(server, monkeypatch, tmp_path):
    output = tmp_path / "types.jsonl"

    def run():
        monkeypatch.setattr(sys, "argv", ["refresh", "--region=eu-west-1", f"--output={output}"])
        runpy.run_path(str(SCRIPTS / "refresh_ec2_catalog.py"), run_name="__main__")
        return output

    return run


def test_refreshing_writes_what_the_api_says_with_todays_date(cloud, refresh):
    cloud.allowed |= PRICE_POLICY
    cloud.page_size = 1
    cards = [{"NetworkCardIndex": index, "MaximumNetworkInterfaces": 2 + index} for index in (1, 0)]
    gpu = described_type(
        "p9.big", 96, 65536, enis=5, GpuInfo={"Gpus": [{"Name": "Z 1", "Manufacturer": "NVIDIA", "Count": 8}]}
    )
    gpu["NetworkInfo"] |= {"DefaultNetworkCardIndex": 0, "NetworkCards": cards}
    for each in (gpu, described_type("m9g.metal", 64, 4096, architecture="arm64"), described_type("free.x", 1, 1024)):
        cloud.types[each["InstanceType"]] = each
    cloud.prices = {"p9.big": 12.5, "m9g.metal": 3.25, "free.x": 0}
    days = {datetime.now(UTC).date()}

    output = refresh()

    assert ec2.read(output) == [
        TypeFacts("free.x", "amd64", 1, 1024, 3, 10),
        TypeFacts("m9g.metal", "arm64", 64, 4096, 3, 10, hourly_price=3.25),
        TypeFacts("p9.big", "amd64", 96, 65536, 2, 10, 8, "nvidia", "z-1", 12.5),
    ]
    days.add(datetime.now(UTC).date())
    assert any(ec2.source(output).endswith(f"as of {day}; on-demand Linux prices in eu-west-1") for day in days)


def test_a_refresh_that_fails_writes_nothing(cloud, refresh, tmp_path):
    cloud.types["m5.large"] = described_type("m5.large", 2, 8192)
    with pytest.raises(SystemExit, match="AWS denied pricing:GetProducts"):
        refresh()
    assert list(tmp_path.iterdir()) == []
