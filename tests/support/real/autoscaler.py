"""The real `trimtab run`, as a subprocess."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from tests.support.objects import rule
from tests.support.real.api import Json
from tests.support.real.processes import Process, free_port

TRIMTAB = Path(sys.executable).with_name("trimtab")

# Waiting periods short enough for a test.
QUICK = (
    "--scan-interval=1s",
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=1s",
    "--scale-down-delay-after-failure=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=500ms",
    "--max-drain-parallelism=10",
)

# For `ControlPlane.user`. It may not bind or delete pods, nor patch or delete nodes.
AUTOSCALER_RIGHTS = (
    *(rule(group, "*", "get list watch") for group in ("", "apps", "batch", "policy", "storage.k8s.io", "node.k8s.io")),
    rule("resource.k8s.io", "*", "list watch"),
    *(rule(f"scheduling.{group}", "podgroups", "list watch") for group in ("k8s.io", "x-k8s.io", "volcano.sh")),
    rule("autoscaling.x-k8s.io", "provisioningrequests capacitybuffers", "get list watch"),
    rule("autoscaling.x-k8s.io", "provisioningrequests/status capacitybuffers/status", "update"),
    rule("", "nodes pods pods/status", "update"),
    rule("", "pods/eviction", "create"),
    rule("", "events", "create patch"),
    rule("", "configmaps", "create update delete"),
    rule("coordination.k8s.io", "leases", "get list create update"),
)


class Autoscaler(Process):
    """`trimtab run` with these flags, serving on `address`. In tests, start it with the `run_trimtab` fixture."""

    def __init__(self, log_path: Path, *flags: str, env: Mapping[str, str] | None = None) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        super().__init__([TRIMTAB, "run", f"--address={self.address}", *flags], log_path, env)

    def events(self, containing: str = "") -> list[Json]:
        """The JSON records that it has logged so far: all, or those whose line contains this text."""
        whole_lines = self.log_path.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{") and containing in line]
