"""What a node costs, where nobody says."""

from trimtab.model.quantity import CPU, GIB, MEMORY, Resources, is_gpu

# Dollars an hour, near the list prices of general-purpose machines in the large clouds.
_PER_CORE, _PER_GIB, _PER_GPU = 0.032, 0.004, 0.7


def estimated_price(size: Resources) -> float:
    gpus = sum(amount for name, amount in size.items() if is_gpu(name))
    return round(size.get(CPU, 0) / 1000 * _PER_CORE + size.get(MEMORY, 0) / GIB * _PER_GIB + gpus * _PER_GPU, 6)
