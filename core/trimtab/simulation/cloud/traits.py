"""How a group's machines really behave, whatever its template says."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.quantity import Resources


class Stockout(Enum):
    # The request to grow fails.
    REFUSED = auto()
    # The target rises, and soon the group reports a failure.
    REPORTED = auto()
    # The target rises, and nothing more is heard.
    SILENT = auto()


@dataclass(kw_only=True)
class Traits:
    """May be changed at any time. Each delay runs from the end of the one before; an infinite one never ends."""

    # Until the instance exists, its node registers, the node is Ready, and its devices are advertised.
    launch_seconds: float = 5
    boot_seconds: float = 40
    ready_seconds: float = 15
    device_seconds: float = 0
    # From the request to remove an instance until it and its node are gone.
    termination_seconds: float = 30
    stockout: Stockout | None = None
    # The zones that have machines, if not all of the template's do.
    zones: tuple[str, ...] = ()
    # What registers, if not the template's node, and the amounts in which its size differs.
    node: Node | None = None
    allocatable: Resources = field(default_factory=dict)
    # What every new node runs, though no DaemonSet accounts for it.
    static_pods: tuple[Pod, ...] = ()

    def ready_after(self, seconds: float) -> "Traits":
        """These traits, with the way from request to Ready stretched to take so long."""
        stretch = seconds / (self.launch_seconds + self.boot_seconds + self.ready_seconds)
        return replace(
            self,
            launch_seconds=self.launch_seconds * stretch,
            boot_seconds=self.boot_seconds * stretch,
            ready_seconds=self.ready_seconds * stretch,
        )
