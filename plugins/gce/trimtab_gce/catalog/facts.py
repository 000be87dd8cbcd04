"""The file of machine types that ships with the plugin, and its format."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

PATH = Path(__file__).with_name("machine_types.json")


class MachineFacts(Struct, frozen=True, array_like=True):
    """Prices are dollars an hour, and include the GPUs that come with the type."""

    cpus: int
    memory_mib: int
    price: float | None = None
    spot_price: float | None = None
    architecture: str = "amd64"
    gpus: int = 0
    gpu_model: str = ""


class CustomRate(Struct, frozen=True, array_like=True):
    cpu: float
    gib: float


class GpuRate(Struct, frozen=True, array_like=True):
    price: float
    spot_price: float


class Origin(Struct, frozen=True):
    version: Literal[1]
    date: str
    region: str
    credit: str


class Facts(Origin, frozen=True):
    # By family.
    custom_rates: Mapping[str, CustomRate]
    # By model, for GPUs that are attached to a type that has none.
    gpu_rates: Mapping[str, GpuRate]
    machines: Mapping[str, MachineFacts]


def shipped_origin() -> Origin:
    return msgspec.json.decode(PATH.read_bytes(), type=Origin)


@cache
def shipped() -> Facts:
    return read(PATH)


def read(path: Path) -> Facts:
    return msgspec.json.decode(path.read_bytes(), type=Facts)


def write(facts: Facts, path: Path) -> None:
    """One row a line, so that a refresh makes a diff that can be reviewed."""
    fields = (f'"{name}": {_lines(value)}' for name, value in msgspec.structs.asdict(facts).items())
    path.write_text("{\n" + ",\n".join(fields) + "\n}\n", encoding="utf-8")


def _lines(value: object) -> str:
    if not isinstance(value, Mapping):
        return msgspec.json.encode(value).decode()
    return "{\n" + ",\n".join(f' "{name}": {_lines(row)}' for name, row in sorted(value.items())) + "\n}"


def family_of(machine_type: str) -> str:
    family = machine_type.partition("-")[0]
    return "n1" if family == "custom" else family


def gpu_model_of(accelerator: str) -> str:
    """`t4` for `nvidia-tesla-t4`, or for its URL."""
    return accelerator.rpartition("/")[2].removeprefix("nvidia-").removeprefix("tesla-")
