"""The Eviction API's answers."""

from enum import Enum, auto


class Eviction(Enum):
    STARTED = auto()
    # The pod no longer exists, or another pod has taken its name.
    GONE = auto()
    # A PodDisruptionBudget forbids it for now.
    BLOCKED = auto()
