"""What a node costs, where nobody says."""

from collections.abc import Iterable

from trimtab.model.cluster.nodes import Node
from trimtab.model.groups import Group, PriceBasis
from trimtab.model.quantity import CPU, GIB, MEMORY, is_extended

# Dollars an hour, near the list prices in the large clouds of general-purpose machines, and of an H100.
_PER_CORE, _PER_GIB, _PER_ACCELERATOR = 0.032, 0.004, 7.0
# So that a known price wins a tie.
_MARGIN = 1.01
# What device plugins call accelerators, after the maker's domain. A slice of a GPU is named like `mig-1g.5gb`.
_ACCELERATORS = ("gpu", "mig-", "tpu", "npu", "neuron", "gaudi", "fpga")


class Estimator:
    """Prices by size, at rates no lower than any priced group's, so that an unknown price never looks the best."""

    def __init__(self, next_nodes: Iterable[tuple[Group, Node]]) -> None:
        # By whether nodes have accelerators.
        self._markup = {False: 1.0, True: 1.0}
        for group, node in next_nodes:
            if (
                group.hourly_price
                and group.price_basis is not PriceBasis.SIZE
                and (usual := price_by_size(group, node))
            ):
                kind = bool(accelerators(group, node))
                self._markup[kind] = max(self._markup[kind], _MARGIN * group.hourly_price / usual)

    def price(self, group: Group, node: Node) -> float:
        return round(price_by_size(group, node) * self._markup[bool(accelerators(group, node))], 6)


def basis_of(group: Group) -> PriceBasis:
    return (
        PriceBasis.SIZE if group.hourly_price is None and group.price_basis is PriceBasis.KNOWN else group.price_basis
    )


def hardware(group: Group, node: Node) -> tuple[float, float, int]:
    """Cores, GiB of memory and accelerators."""
    size = node.capacity or node.allocatable
    return size.get(CPU, 0) / 1000, size.get(MEMORY, 0) / GIB, accelerators(group, node)


def price_by_size(group: Group, node: Node) -> float:
    cores, gib, devices = hardware(group, node)
    return cores * _PER_CORE + gib * _PER_GIB + devices * _PER_ACCELERATOR


def accelerators(group: Group, node: Node) -> int:
    """The most under any one name, since a plugin may advertise the same devices whole and in parts."""
    counts = [
        amount
        for name, amount in (node.capacity or node.allocatable).items()
        if is_extended(name) and _names_accelerator(name.partition("/")[2])
    ]
    # A node whose GPUs come through DRA advertises none.
    published = sum(_names_accelerator(device.driver) for device in group.estimate.devices)
    return max([*counts, published, int(group.gpu_label in node.labels)])


def _names_accelerator(name: str) -> bool:
    """Some plugins also count their devices' memory, or hundredths of them."""
    return name.startswith(_ACCELERATORS) and not any(word in name for word in ("mem", "core"))
