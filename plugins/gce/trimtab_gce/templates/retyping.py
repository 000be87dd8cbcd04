"""Rewrites the metadata that describes a machine type, so that a node of another type tells the truth about itself."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab_gce.catalog.facts import MachineFacts, family_of

_ITEMS = ("kube-env", "kube-labels", "kubelet-config")
# GKE's reservations, which other setups borrow. Each band is its upper end and its share: of millicores, and of MiB.
_BANDS = {
    "cpu": ((1000, 0.06), (2000, 0.01), (4000, 0.005), (math.inf, 0.0025)),
    "memory": ((4096, 0.25), (8192, 0.2), (16384, 0.1), (131072, 0.06), (math.inf, 0.02)),
}
# In kube-env's variable or flag, and in the kubelet's YAML, as a block or in line.
_RESERVATIONS = re.compile(
    r"kube[-_]reserved[= ][^;\s]+|kubeReserved\"?: *\{[^}]*\}|^( *)kubeReserved:\n(?:\1 +.*\n?)+", re.MULTILINE
)
_AMOUNT = re.compile(r"""(cpu|memory)(["']?(?:=|: *)["']?)(\d+)(m|Mi)\b""")
_DISK_LABEL = r"disk-type\.gke\.io/[\w.-]+=[\w.-]*"


@dataclass(frozen=True)
class Retyping:
    old_name: str
    old: MachineFacts
    name: str
    new: MachineFacts

    def applied(self, metadata: Mapping[str, str]) -> dict[str, str]:
        return {key: self._rewritten(text) if key in _ITEMS else text for key, text in metadata.items()}

    def _rewritten(self, text: str) -> str:
        labels = {
            "kubernetes.io/instance-type": self.name,
            "cloud.google.com/machine-family": family_of(self.name),
            "cloud.google.com/gke-cpu-scaling-level": self.new.cpus,
            "cloud.google.com/gke-memory-gb-scaling-level": self.new.memory_mib // 1000,
        }
        for label, value in labels.items():
            text = re.sub(rf"({re.escape(label)}=)[\w.-]*", rf"\g<1>{value}", text)
        if family_of(self.name) != family_of(self.old_name):
            text = re.sub(rf"{_DISK_LABEL},|,?{_DISK_LABEL}", "", text)
        return _RESERVATIONS.sub(lambda found: _AMOUNT.sub(self._reserved, found[0]), text)

    def _reserved(self, found: re.Match[str]) -> str:
        """An amount that does not follow the formula is the user's own choice, and stays."""
        resource, between, amount, unit = found.groups()
        if not math.isclose(int(amount), _by_formula(resource, self.old), rel_tol=0.05):
            return found[0]
        return f"{resource}{between}{_by_formula(resource, self.new)}{unit}"


def _by_formula(resource: str, machine: MachineFacts) -> int:
    size, start, reserved = machine.cpus * 1000 if resource == "cpu" else machine.memory_mib, 0.0, 0.0
    for end, share in _BANDS[resource]:
        reserved, start = reserved + max(min(size, end) - start, 0) * share, end
    return round(reserved)
