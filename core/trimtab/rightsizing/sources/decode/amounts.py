"""CPU and memory between the API's quantities and whole millicores and bytes."""

from functools import lru_cache

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.wire import Quantities, Quantity
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, MEMORY, Resources, format_quantity


def amounts(given: Quantities, path: str) -> Resources:
    """CPU and memory alone, without zeros. Raises ValueError."""
    return _shared(given.get(CPU, 0), given.get(MEMORY, 0), path)


@lru_cache(maxsize=4096)
def _shared(cpu: Quantity, memory: Quantity, path: str) -> Resources:
    return FrozenMap({name: amount for name, amount in resources({CPU: cpu, MEMORY: memory}, path).items() if amount})


def quantities(given: Resources) -> dict[str, str]:
    return {resource: format_quantity(resource, amount) for resource, amount in given.items()}
