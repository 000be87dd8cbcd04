"""What describes a group's next node is read from objects, and survives a capture."""

import pytest

from tests.support import objects
from trimtab.inputs.dumps.dump import Dump


def both_ways(trimtab, write, obj):
    source = write([obj, objects.resource("v1", "Node", "n1", {})])
    return [Dump.read([path]).cluster() for path in (source, write(trimtab("capture", "-f", source)))]


@pytest.mark.parametrize(
    ("status", "rolling"),
    [
        ({"currentNumberScheduled": 3, "updatedNumberScheduled": 3, "observedGeneration": 2}, False),
        ({"currentNumberScheduled": 3, "updatedNumberScheduled": 1, "observedGeneration": 2}, True),
        ({"currentNumberScheduled": 3, "updatedNumberScheduled": 3, "observedGeneration": 1}, True),
    ],
)
def test_whether_a_daemon_set_is_rolling(trimtab, write, status, rolling):
    daemon_set = objects.daemon_set("agent") | {"status": status}
    daemon_set["metadata"]["generation"] = 2
    assert [each.daemon_sets()[0].rolling for each in both_ways(trimtab, write, daemon_set)] == [rolling] * 2


def test_the_labels_that_drivers_set(trimtab, write):
    drivers = [{"name": "disks", "topologyKeys": ["disks/site"]}, {"name": "files", "topologyKeys": None}]
    csi_node = objects.resource("storage.k8s.io/v1", "CSINode", "n1", {"drivers": drivers})
    assert [each.csi_nodes["n1"].topology_keys for each in both_ways(trimtab, write, csi_node)] == [("disks/site",)] * 2
