"""`trimtab catalog`."""

import json

import pytest

from trimtab.cli.main import main


@pytest.fixture
def listed(capsys):
    def run(*words):
        assert main(["catalog", *words, "-o", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_json_gives_allocatable_sizes_and_the_overhead_behind_them(listed):
    assert listed("aws", "g5.xlarge", "--vm-memory-overhead=0.075") == [
        {
            "name": "g5.xlarge",
            "cpuMillis": 3920,
            "memoryMiB": 14162,
            "pods": 58,
            "gpus": 1,
            "hourlyPrice": 1.006,
            "memoryOverhead": 0.075,
            "memoryOverheadSource": "setting",
        }
    ]
    [estimated] = listed("aws", "g5.xlarge")
    assert estimated["memoryOverheadSource"] == "estimate"
    assert estimated["memoryMiB"] > 14162


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("aws m5.12xlarge m5.2xlarge m5.2xlarge", "m5.2xlarge m5.12xlarge"),
        ("aws g5 --min-gpus=4 --max-price=10", "g5.12xlarge g5.24xlarge"),
        ("aws m6?.large --arch=arm64", "m6g.large"),
        ("aws t3 --min-cpus=2", "t3.xlarge t3.2xlarge"),
        ("aws t3 --min-memory=16Gi", "t3.2xlarge"),
        ("aws c5.large m5.large t3.large --sort=price", "t3.large c5.large m5.large"),
        ("aws hpc6a.48xlarge --max-price=1000", ""),
        ("gce n2-custom-4-8192", "n2-custom-4-8192"),
    ],
)
def test_choosing_and_sorting(listed, words, names):
    assert [row["name"] for row in listed(*words.split())] == names.split()


def test_discounts_apply_unless_they_are_for_some_groups_only(listed, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "apiVersion: trimtab.dev/v1alpha1\nkind: Config\n"
        "discounts: [{share: 90%, groups: [batch-*]}, {share: 25%, instanceTypes: [m5.*]}]\n"
    )
    assert [row["hourlyPrice"] for row in listed("aws", "c5.large", "m5.large", f"--config={config}")] == [0.085, 0.072]


def test_the_table_says_where_its_figures_come_from(capsys, monkeypatch):
    monkeypatch.setenv("VM_MEMORY_OVERHEAD", "0.075")
    assert main(["catalog", "aws", "m5.large", "g5.xlarge"]) == 0
    *table, _, overhead, source = capsys.readouterr().out.splitlines()
    assert table == [
        "TYPE       ARCH   CPUS  MEMORY MiB  OVERHEAD  PODS  $/HOUR    SPOT  GPUS",
        "g5.xlarge  amd64  3.92      14,162      7.5%    58  1.0060  0.4125  1 a10g",
        "m5.large   amd64  1.93       6,903      7.5%    29  0.0960  0.0326",
    ]
    assert "comes from --vm-memory-overhead" in overhead
    assert "prices in us-east-1" in source


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "Installed: aws"),
        ("awz", "no installed plugin has a catalog named 'awz'"),
        ("aws M5.larg", "no instance type 'M5.larg'. Did you mean m5.large"),
        ("aws ??", "no instance type '??'. `trimtab catalog aws` lists them all"),
        ("aws --arch=x86_64", "Use one of amd64, arm64"),
        ("aws --min-memory=16", "like 16Gi"),
        ("aws --vm-memory-overhead=7.5", "0.075"),
    ],
)
def test_bad_input(capsys, words, complaint):
    assert main(["catalog", *words.split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, complaint in printed.err) == ("", True)
