"""Numeric records in one array, whose places are used again."""

import numpy as np


class Table:
    """`records` is replaced as it grows, so take places first and read it afterwards."""

    def __init__(self, **fields: type[np.generic]) -> None:
        self.fields = tuple(fields)
        self.records = np.zeros(0, list(fields.items()))
        self._free: list[int] = []

    def take(self) -> int:
        """The place of a record of zeros."""
        if not self._free:
            size = len(self.records)
            # Doubling would leave up to half of the histograms' memory unused.
            self.records = np.concatenate([self.records, np.zeros(max(size // 8, 16), self.records.dtype)])
            self._free = list(reversed(range(size, len(self.records))))
        return self._free.pop()

    def release(self, place: int) -> None:
        self.records[place] = 0
        self._free.append(place)
