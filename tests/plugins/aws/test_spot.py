"""Spot prices without the permission to read them, and the script that refreshes the savings."""

import csv
import json
import runpy
import sys
from pathlib import Path

import pytest

from trimtab.model.groups import PriceBasis
from trimtab.model.settings import Settings
from trimtab.plugin import InstanceType
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_aws import hooks
from trimtab_aws.catalog import ec2, spot

SCRIPT = Path(__file__).resolve().parents[3] / "plugins/aws/scripts/refresh_ec2_spot.py"


def test_under_cluster_autoscalers_policy_spot_is_estimated_and_said_to_be(cloud, listed):
    cloud.add_group("web", data={"InstanceMarketOptions": {"MarketType": "spot"}})
    group = describe(listed(), Plugins([hooks]), Settings())
    assert group.hourly_price < 0.6 * ec2.built_in_types()[group.instance_type].hourly_price
    assert group.price_basis is PriceBasis.SPOT
    assert group.interruption_rate == ec2.built_in_types()[group.instance_type].spot_interruption_rate > 0
    assert any("estimated" in each for each in group.listed.assumptions)


def test_the_estimates_are_the_published_ones(shared):
    with (shared / "data/catalog/ec2-spot.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["estimated_spot_usd_per_hour"]]
    assert len(rows) > 800
    for row in rows:
        price = ec2.built_in_types()[row["name"]].spot_hourly_price
        assert price == pytest.approx(float(row["estimated_spot_usd_per_hour"]), abs=1e-4)
        low, high = (int(row["interruption_band"]) * 0.05 + step for step in (0, 0.05))
        assert low < ec2.built_in_types()[row["name"]].spot_interruption_rate <= high + 1e-9


@pytest.fixture
def refresh(monkeypatch, tmp_path):
    def run(text):
        (tmp_path / "advice.json").write_text(text)
        monkeypatch.setattr(sys, "argv", ["refresh", str(tmp_path / "advice.json"), f"--output={tmp_path / 'out'}"])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return tmp_path / "out"

    return run


def test_refreshed_savings_price_their_types_then_their_families_then_the_rest(refresh):
    linux = {name: {"s": saved, "r": 1} for name, saved in {"a.s": 50, "a.m": 60, "b.s": 80}.items()}
    written = refresh(
        json.dumps({"spot_advisor": {"us-east-1": {"Linux": linux, "Windows": {"a.s": {"s": 1, "r": 0}}}}})
    )
    types = {name: InstanceType(name=name, resources={}, hourly_price=1) for name in ("a.s", "a.l", "c.s")}
    assert [each.spot_hourly_price for each in spot.with_estimates(types, written).values()] == [0.5, 0.45, 0.4]
    assert [each.spot_interruption_rate for each in spot.with_estimates(types, written).values()] == [0.075, 0.25, 0.25]


@pytest.mark.parametrize(("text", "said"), [("<html>", "is not the Spot"), ('{"spot_advisor": {}}', "no Linux types")])
def test_a_wrong_file_changes_nothing(refresh, tmp_path, text, said):
    with pytest.raises(SystemExit, match=said):
        refresh(text)
    assert not (tmp_path / "out").exists()
