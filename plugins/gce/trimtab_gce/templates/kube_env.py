"""The `kube-env` item of an instance template, which says how its kubelets are set up.

It also holds the nodes' keys, so no message quotes more of it than the one value at fault.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import structlog
import yaml

from trimtab.plugin import Taint, parse_resources
from trimtab_gce.catalog.overhead import DEFAULT_MEMORY_EVICTION, Image
from trimtab_gce.keys import EPHEMERAL_STORAGE, MAX_PODS

log = structlog.get_logger()
T = TypeVar("T")

_RESOURCE_LABEL = "clusterautoscaler-nodetemplate-resources."
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_SIGNALS = {"memory.available": "memory", "nodefs.available": EPHEMERAL_STORAGE}
_DISTRIBUTIONS = {
    "cos": Image.COS,
    "cos_containerd": Image.COS,
    "ubuntu": Image.UBUNTU,
    "ubuntu_containerd": Image.UBUNTU,
    "windows_ltsc": Image.WINDOWS,
    "windows_sac": Image.WINDOWS,
}


@dataclass(frozen=True)
class Threshold:
    """A hard eviction threshold: an amount, or a share of capacity."""

    amount: int = 0
    share: float = 0.0

    def of(self, capacity: int) -> int:
        return self.amount + int(self.share * capacity)


@dataclass(frozen=True, kw_only=True)
class KubeEnv:
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    # None if it says nothing of reservations.
    kube_reserved: Mapping[str, int] | None
    eviction: Mapping[str, Threshold]
    operating_system: str
    architecture: str | None
    image: Image
    extended_resources: Mapping[str, int]
    local_ssds: int
    boot_disk_blocked: bool
    autoscaling_options: str
    cluster: str
    # Zero if it does not say.
    max_pods: int


def parse_kube_env(text: str, template: str) -> KubeEnv:
    """Raises ValueError, naming the variable at fault."""
    items = items_of(text)
    variables = _pairs(items.get("AUTOSCALER_ENV_VARS", ""), ";", lenient=True)

    def read(name: str, parse: Callable[[str], T], fallback: str = "") -> T:
        if name not in variables:
            log.debug("kube-env does not set a variable", template=template, variable=name)
        try:
            return parse(variables.get(name, fallback))
        except ValueError as error:
            raise ValueError(f"kube-env: {name}: {error}") from error

    labels = read("node_labels", _pairs, items.get("NODE_LABELS", ""))
    from_labels = {k.removeprefix(_RESOURCE_LABEL): v for k, v in labels.items() if k.startswith(_RESOURCE_LABEL)}
    flag = re.search(r"--kube-reserved[= ](\S+)", items.get("KUBELET_TEST_ARGS", ""))
    operating_system = read("os", _one_of("linux", "windows")) or "linux"
    distribution = read("os_distribution", _one_of(*_DISTRIBUTIONS)) or "cos"
    return KubeEnv(
        labels=labels,
        taints=read("node_taints", _taints, items.get("NODE_TAINTS", "")),
        kube_reserved=read("kube_reserved", _reservations, flag[1].strip("'\"") if flag else ""),
        eviction=read("evictionHard", _thresholds),
        operating_system=operating_system,
        architecture=read("arch", _one_of("amd64", "arm64")) or None,
        image=Image.WINDOWS if operating_system == "windows" else _DISTRIBUTIONS[distribution],
        extended_resources=read("extended_resources", lambda value: parse_resources(_pairs(value) | from_labels)),
        local_ssds=read("ephemeral_storage_local_ssd_count", _count),
        boot_disk_blocked=read("BLOCK_EPH_STORAGE_BOOT_DISK", str) == "true",
        autoscaling_options=read("autoscaling_options", str),
        cluster=items.get("CLUSTER_NAME", ""),
        max_pods=_max_pods(items, labels),
    )


def items_of(text: str) -> dict[str, str]:
    try:
        document = yaml.load(text, yaml.CBaseLoader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"kube-env is not valid YAML{f' at line {mark.line + 1}' if mark else ''}") from None
    if not isinstance(document, dict):
        raise ValueError("kube-env must be a YAML map, with a line such as NAME: value for each variable")
    return {name: value for name, value in document.items() if isinstance(value, str)}


def _max_pods(items: Mapping[str, str], labels: Mapping[str, str]) -> int:
    flag = re.search(r"--max-pods[= ](\d+)", f"{items.get('KUBELET_ARGS', '')} {items.get('KUBELET_TEST_ARGS', '')}")
    try:
        return _count(flag[1] if flag else labels.get(MAX_PODS) or items.get("MAX_PODS_PER_NODE", ""))
    except ValueError as error:
        raise ValueError(f"kube-env: the most pods for a node: {error}") from error


def _pairs(text: str, separator: str = ",", *, lenient: bool = False) -> dict[str, str]:
    pairs = {}
    for part in filter(str.strip, text.split(separator)):
        name, equals, value = part.partition("=")
        if equals:
            pairs[name.strip(" \n'\"")] = value.strip(" \n'\"")
        elif not lenient:
            raise ValueError(f"write {part.strip()!r} as name=value")
    return pairs


def _taints(text: str) -> tuple[Taint, ...]:
    taints = []
    for part in filter(None, map(str.strip, text.split(","))):
        pair, _, effect = part.rpartition(":")
        key, _, value = pair.partition("=")
        if not key or effect not in _EFFECTS:
            raise ValueError(f"write {part!r} as key=value:Effect, with one of the effects {', '.join(_EFFECTS)}")
        taints.append(Taint(key, value, effect))
    return tuple(taints)


def _reservations(text: str) -> Mapping[str, int] | None:
    amounts = {name: value for name, value in _pairs(text).items() if name in ("cpu", *_SIGNALS.values())}
    return parse_resources(amounts) if text else None


def _thresholds(text: str) -> dict[str, Threshold]:
    thresholds = {"memory": Threshold(DEFAULT_MEMORY_EVICTION), EPHEMERAL_STORAGE: Threshold(share=0.1)}
    for signal, value in _pairs(text).items():
        if resource := _SIGNALS.get(signal):
            if percent := re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?)%", value):
                thresholds[resource] = Threshold(share=float(percent[1]) / 100)
            else:
                thresholds[resource] = Threshold(parse_resources({resource: value})[resource])
    return thresholds


def _count(text: str) -> int:
    if text and not text.isdecimal():
        raise ValueError(f"{text!r} is not a whole number")
    return int(text or 0)


def _one_of(*choices: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if text and text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return check
