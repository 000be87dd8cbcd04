"""Quantities as integers, with errors that say where the bad one is."""

from functools import lru_cache

from trimtab.kube.decode.wire import Quantities, Quantity
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, parse_quantity

# The API accepts `cpu: 1E`. Planning adds amounts up in 64 bits, which one such pod must not overflow.
LARGEST_AMOUNT = 2**53


def thousandths(quantities: Quantities, path: str) -> dict[str, int]:
    """Exact amounts, for summing before they are rounded."""
    amounts = {}
    for name, quantity in quantities.items():
        try:
            amounts[name] = _thousandths(quantity)
        except ValueError as error:
            raise ValueError(f"{error} - at `{path}.{name}`") from None
    return amounts


def rounded_up(amounts: dict[str, int]) -> FrozenMap[int]:
    """From thousandths to the model's units."""
    return FrozenMap(
        {name: min(amount if name == CPU else -(-amount // 1000), LARGEST_AMOUNT) for name, amount in amounts.items()}
    )


def resources(quantities: Quantities, path: str) -> FrozenMap[int]:
    return rounded_up(thousandths(quantities, path))


@lru_cache(maxsize=4096)
def _thousandths(quantity: Quantity) -> int:
    amount = int(parse_quantity(quantity) * 1000)
    if amount < 0:
        raise ValueError(f"{quantity!r} is negative; write 0 or more")
    return amount
