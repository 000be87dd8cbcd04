"""CSI drivers that keep their pods off nodes where they are not installed."""

from collections.abc import Iterable, Iterator
from functools import partial

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.table import NodeTable, Verdict


class Drivers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.required = {name for name, driver in cluster.csi_drivers.items() if driver.must_be_installed}
        self._models: dict[str, str | None] = {}

    def expect(self, node: str, like: str | None) -> None:
        """A node whose drivers have yet to register will have those of another, or with None whichever are needed."""
        self._models[node] = like

    def installed(self, table: NodeTable, needed: Iterable[str]) -> Iterator[Verdict]:
        for driver in sorted(self.required.intersection(needed)):
            passes = table.coded(("driver", driver), partial(self._has, driver)).among([True])
            yield Verdict(passes, partial(_missing, driver))

    def _has(self, driver: str, node: Node) -> bool:
        name = self._models.get(node.name, node.name)
        if name is None or "CSINode" in self._cluster.unseen_kinds:
            return True
        csi_node = self._cluster.csi_nodes.get(name)
        return csi_node is not None and driver in csi_node.drivers


def _missing(driver: str, _row: int) -> str:
    return f"does not have the CSI driver {driver}"
