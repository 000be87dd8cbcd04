"""Dumps of real clusters, and manifests as their projects publish them."""

import json

import pytest

from tests.support.dumps import group
from trimtab.cli.main import main
from trimtab.inputs.dumps.dump import Dump

pytestmark = pytest.mark.slow


def test_every_dump_gets_a_plan_that_spares_the_control_plane_and_that_its_capture_repeats(shared, trimtab, write):
    folders = sorted((shared / "data" / "dumps").iterdir())
    assert folders
    for folder in folders:
        made = json.loads(trimtab("plan", "-f", folder, "-o", "json", "--consolidate"))
        capture = write(trimtab("capture", "-f", folder))
        assert json.loads(trimtab("plan", "-f", capture, "-o", "json", "--consolidate")) == made
        nodes = Dump.read([capture]).cluster().nodes
        removed = {removal["name"] for removal in made["remove"]}
        assert removed | made["kept"].keys() == nodes.keys()
        assert not any(role in key for name in removed for key in nodes[name].labels for role in ("master", "control"))


def test_every_manifest_is_placed_or_told_why_not(shared, write, capsys):
    cluster, placed = write(group("general", cpu=8, memory="32Gi", most=100)), 0
    for manifest in sorted((shared / "data" / "manifests").iterdir()):
        status = main(["plan", "-f", cluster, "--add", str(manifest), "-o", "json"])
        out, err = capsys.readouterr()
        if status:
            assert (status, "no pods to add" in err) == (2, True)
            continue
        made = json.loads(out)
        pods = {pod for pods in made["added"]["pods"].values() for pod in pods}
        assert made["placements"].keys() | made["unschedulable"].keys() == pods
        # The one real misspelling in these files.
        assert all("allowPrivilegedEscalation" in each for each in made["assumptions"] if "is not a field" in each)
        placed += len(made["placements"])
    assert placed > 30
