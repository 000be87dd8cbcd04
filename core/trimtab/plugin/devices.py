"""The DRA devices that a group states, or that its instance type suggests, before any node has shown them."""

import re
from collections.abc import Mapping

from trimtab.model.catalog import InstanceType
from trimtab.model.cluster.devices import qualified
from trimtab.model.cluster.nodes import CAPACITY, Device, Property
from trimtab.model.quantity import parse_quantity

DEVICES_KEY = "trimtab.dev/devices"
_MOST_DEVICES = 1024
_EXAMPLE = "write it like driver=gpu.nvidia.com,count=8,model=h100"

_NVIDIA, _NVIDIA_RESOURCE = "gpu.nvidia.com", "nvidia.com/gpu"
# By the catalogs' names: what NVIDIA's driver calls each, its MiB, its architecture and its compute capability.
# The memory is the total that `nvidia-smi` prints, which is often a little under the model's nominal size.
_H100 = "NVIDIA H100 80GB HBM3", 81559, "Hopper", "9.0.0"
_H200 = "NVIDIA H200", 143771, "Hopper", "9.0.0"
_RTX_6000 = "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, "Blackwell", "12.0.0"
_MODELS = {
    "p4": ("Tesla P4", 7680, "Pascal", "6.1.0"),
    "p100": ("Tesla P100-PCIE-16GB", 16384, "Pascal", "6.0.0"),
    "v100": ("Tesla V100-SXM2-16GB", 16384, "Volta", "7.0.0"),
    "v100-32gb": ("Tesla V100-SXM2-32GB", 32768, "Volta", "7.0.0"),
    "t4": ("Tesla T4", 15360, "Turing", "7.5.0"),
    "t4g": ("NVIDIA T4G", 15360, "Turing", "7.5.0"),
    "a10g": ("NVIDIA A10G", 23028, "Ampere", "8.6.0"),
    "a100": ("NVIDIA A100-SXM4-40GB", 40960, "Ampere", "8.0.0"),
    "a100-80gb": ("NVIDIA A100-SXM4-80GB", 81920, "Ampere", "8.0.0"),
    "l4": ("NVIDIA L4", 23034, "Ada Lovelace", "8.9.0"),
    "l40s": ("NVIDIA L40S", 46068, "Ada Lovelace", "8.9.0"),
    **dict.fromkeys(("h100", "h100-80gb", "h100-mega-80gb"), _H100),
    **dict.fromkeys(("h200", "h200-141gb"), _H200),
    "b200": ("NVIDIA B200", 183359, "Blackwell", "10.0.0"),
    "b300": ("NVIDIA B300 SXM6 AC", 275040, "Blackwell", "10.3.0"),
    "rtx-pro-4500": ("NVIDIA RTX PRO 4500 Blackwell Server Edition", 32623, "Blackwell", "12.0.0"),
    **dict.fromkeys(("rtx6000", "rtx-pro-server-6000"), _RTX_6000),
}


def likely_devices(machine: InstanceType | None) -> tuple[Device, ...]:
    """What its GPUs would be published as, if they come through DRA."""
    return counted_devices({_NVIDIA: machine.resources.get(_NVIDIA_RESOURCE, 0)}, machine) if machine else ()


def counted_devices(counts: Mapping[str, int], machine: InstanceType | None) -> tuple[Device, ...]:
    """GPUs of which a provider knows only the driver and the number."""
    return tuple(
        _device(driver, number, _gpu(driver, machine.gpu_name if machine and driver == _NVIDIA else ""))
        for driver, count in counts.items()
        for number in range(min(count, _MOST_DEVICES))
    )


def parse_devices(text: str, machine: InstanceType | None) -> tuple[Device, ...]:
    """Entries such as `driver=gpu.example.com,count=2,memory=80Gi`, parted by semicolons. Raises ValueError."""
    devices: list[Device] = []
    for entry in filter(str.strip, text.split(";")):
        fields = _fields(entry)
        driver, count = fields.pop("driver", ""), fields.pop("count", "1")
        if not driver:
            raise ValueError(f"{entry.strip()!r:.100} names no driver; {_EXAMPLE}")
        if not re.fullmatch(r"[0-9]{1,9}", count) or len(devices) + int(count) > _MOST_DEVICES:
            raise ValueError(f"count is {count!r:.40}; write a whole number, for {_MOST_DEVICES} devices at most")
        properties = _nvidia(fields, machine) if driver == _NVIDIA else {}
        for key, value in fields.items():
            stated = _property(driver, key, value)
            properties[stated.name] = stated
        devices += [_device(driver, len(devices) + number, properties) for number in range(int(count))]
    return tuple(devices)


def _fields(entry: str) -> dict[str, str]:
    fields = {}
    for pair in filter(str.strip, entry.split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise ValueError(f"{pair.strip()!r:.100} is not key=value; {_EXAMPLE}")
        fields[key] = value
    return fields


def _nvidia(fields: dict[str, str], machine: InstanceType | None) -> dict[str, Property]:
    model = fields.pop("model", "").lower()
    if model and model not in _MODELS:
        raise ValueError(f"model {model!r:.40} is not one of {', '.join(_MODELS)}; give productName and memory instead")
    return _gpu(_NVIDIA, model or (machine.gpu_name if machine and "productName" not in fields else ""))


def _gpu(driver: str, model: str) -> dict[str, Property]:
    known = [("type", "string", "gpu")]
    if model in _MODELS:
        name, mib, architecture, capability = _MODELS[model]
        known += [
            ("productName", "string", name),
            ("memory", CAPACITY, f"{mib}Mi"),
            ("architecture", "string", architecture),
            ("cudaComputeCapability", "version", capability),
        ]
    return {f"{driver}/{name}": Property(f"{driver}/{name}", kind, value) for name, kind, value in known}


def _property(driver: str, key: str, value: str) -> Property:
    name = qualified(key.removeprefix("capacity."), driver)
    if key == "memory" or key.startswith("capacity."):
        try:
            parse_quantity(value)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        return Property(name, CAPACITY, value)
    if value in ("true", "false"):
        return Property(name, "bool", value)
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value):
        return Property(name, "int", value)
    if re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}", value):
        return Property(name, "version", value)
    return Property(name, "string", value.strip("'\""))


def _device(driver: str, number: int, properties: Mapping[str, Property]) -> Device:
    return Device(driver=driver, name=f"device-{number}", properties=tuple(sorted(properties.values())))
