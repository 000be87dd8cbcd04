"""Machine types as trimtab's instance types: predefined, custom, and with GPUs attached."""

import dataclasses
import re
from functools import cache
from statistics import median

from msgspec.structs import replace

from trimtab.plugin import Catalog, InstanceType
from trimtab_gce.api.refs import region_of
from trimtab_gce.api.resources import MachineType
from trimtab_gce.catalog.facts import GpuRate, MachineFacts, family_of, gpu_model_of, shipped, shipped_origin
from trimtab_gce.catalog.overhead import DEFAULT_MEMORY_EVICTION, MIB, Image, memory_overhead
from trimtab_gce.keys import GPU_RESOURCE

_CUSTOM = re.compile(r"(?:[a-z][a-z0-9]*-)?custom-([1-9][0-9]{0,3}|micro|small|medium)-([1-9][0-9]{0,8})(?:-[a-z]+)?")
# Shared-core types show two CPUs, and are billed for this many.
_BILLED_CPUS = {"micro": 0.25, "small": 0.5, "medium": 1.0}
# Memory beyond this many GiB a CPU is extended, and costs more than the rates say.
_PLAIN_GIB, _PLAIN_GIB_OF_N1 = 8, 6.5
_MAX_PODS = 110
# A name that ends in its CPUs has no shared core, no local SSDs and no bare metal.
_USUAL_TYPES = tuple(f"{family}-*-*[0-9]" for family in ("[cent][2-9]", "[cnt][2-9][ad]"))


def catalog() -> Catalog:
    origin = shipped_origin()
    return Catalog(
        name="gce",
        source=f"{origin.region} list prices of {origin.date}, from {origin.credit}",
        region=origin.region,
        load=lambda: {name: instance_type(name, machine) for name, machine in shipped().machines.items()},
        derive=lambda name: instance_type(name, machine) if (machine := custom(name)) else None,
        usual_types=_USUAL_TYPES,
    )


def known(name: str) -> MachineFacts | None:
    return shipped().machines.get(name) or custom(name)


def custom(name: str) -> MachineFacts | None:
    """The machine that a name such as `n2-custom-4-8192` spells out."""
    match = _CUSTOM.fullmatch(name)
    if not match:
        return None
    size, memory_mib = match[1], int(match[2])
    cpus = 2 if size in _BILLED_CPUS else int(size)
    facts, family = shipped(), family_of(name)
    rate, sibling = facts.custom_rates.get(family), facts.machines.get(f"{family}-standard-4", MachineFacts(0, 0))
    if rate is None or memory_mib / 1024 > cpus * (_PLAIN_GIB_OF_N1 if family == "n1" else _PLAIN_GIB):
        return MachineFacts(cpus, memory_mib, architecture=sibling.architecture)
    price = _BILLED_CPUS.get(size, cpus) * rate.cpu + memory_mib / 1024 * rate.gib
    # Spot discounts are set by family and change monthly, so borrow the one that the list shows.
    spot = round(price * sibling.spot_price / sibling.price, 6) if sibling.price and sibling.spot_price else None
    return MachineFacts(cpus, memory_mib, round(price, 6), spot, sibling.architecture)


def updated(listed: MachineFacts | None, live: MachineType) -> MachineFacts:
    """The API's word on a type's shape, and the list's on what the API leaves out."""
    machine = replace(listed or MachineFacts(0, 0), cpus=live.guest_cpus, memory_mib=live.memory_mb)
    if live.architecture:
        machine = replace(machine, architecture="arm64" if live.architecture == "ARM64" else "amd64")
    for accelerator in live.accelerators:
        if accelerator.guest_accelerator_type.startswith("nvidia-"):
            model = gpu_model_of(accelerator.guest_accelerator_type)
            machine = replace(machine, gpus=accelerator.guest_accelerator_count, gpu_model=model)
    return machine


def with_gpus(machine: MachineFacts, count: int, model: str) -> MachineFacts:
    if not count:
        return machine
    # A template repeats the GPUs that come with its type, and those are in the price already.
    rate = GpuRate(0, 0) if machine.gpu_model else shipped().gpu_rates.get(model)
    if rate is None:
        return replace(machine, gpus=count, gpu_model=model, price=None, spot_price=None)
    return replace(
        machine,
        gpus=count,
        gpu_model=machine.gpu_model or model,
        price=machine.price and round(machine.price + count * rate.price, 6),
        spot_price=machine.spot_price and round(machine.spot_price + count * rate.spot_price, 6),
    )


def instance_type(name: str, machine: MachineFacts, image: Image = Image.COS) -> InstanceType:
    memory = machine.memory_mib * MIB
    gpus = {GPU_RESOURCE: machine.gpus} if machine.gpus else {}
    estimate = machine.price and round(machine.price * _usual_spot_share(), 6)
    return InstanceType(
        name=name,
        architecture=machine.architecture,
        resources={"cpu": machine.cpus * 1000, "memory": memory, "pods": _MAX_PODS, **gpus},
        memory_overhead=memory_overhead(memory, image, machine.architecture) / memory,
        reserved={"memory": DEFAULT_MEMORY_EVICTION},
        gpu_name=machine.gpu_model,
        hourly_price=machine.price,
        spot_hourly_price=machine.spot_price or estimate,
        spot_price_is_estimate=not machine.spot_price or name not in shipped().machines,
    )


@cache
def _usual_spot_share() -> float:
    return median(
        each.spot_price / each.price for each in shipped().machines.values() if each.price and each.spot_price
    )


def name_or_type(
    name: str, machine: MachineFacts, image: Image = Image.COS, *, max_pods: int = 0, spot_in: str = ""
) -> str | InstanceType:
    """Just the name if the catalog says the same, so that a plan can cite the catalog and its date.

    `spot_in` is the zone of a spot machine. Each region has discounts of its own.
    """
    found, listed = instance_type(name, machine, image), known(name)
    if max_pods:
        found = dataclasses.replace(found, resources={**found.resources, "pods": max_pods})
    if spot_in and region_of(spot_in) != shipped().region:
        found = dataclasses.replace(found, spot_price_is_estimate=True)
    return name if listed and found == instance_type(name, listed) else found
