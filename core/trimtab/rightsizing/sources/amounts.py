"""CPU and memory between the API's quantities and whole millicores and bytes."""

from functools import lru_cache

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.wire import Quantities, Quantity
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, MEMORY, Resources

_BINARY_SUFFIXES = (("Gi", 2**30), ("Mi", 2**20), ("Ki", 2**10))


def amounts(given: Quantities, path: str) -> Resources:
    """CPU and memory alone, without zeros. Raises ValueError."""
    return _shared(given.get(CPU, 0), given.get(MEMORY, 0), path)


@lru_cache(maxsize=4096)
def _shared(cpu: Quantity, memory: Quantity, path: str) -> Resources:
    return FrozenMap({name: amount for name, amount in resources({CPU: cpu, MEMORY: memory}, path).items() if amount})


def quantity(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix, size in _BINARY_SUFFIXES:
        if amount and not amount % size:
            return f"{amount // size}{suffix}"
    return str(amount)


def quantities(given: Resources) -> dict[str, str]:
    return {resource: quantity(resource, amount) for resource, amount in given.items()}
