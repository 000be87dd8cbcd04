"""A small catalog, and sources of its types."""

from tests.support.builders import GPU, listed
from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.quantity import parse_resources
from trimtab.plugin import hookimpl
from trimtab.plugin.manager import Plugins


def kind(name, cpu, gib, price, *, gpus=0, pods=110, **fields):
    size = {"cpu": cpu, "memory": f"{gib}Gi", "pods": pods} | ({GPU: gpus} if gpus else {})
    return InstanceType(name=name, resources=parse_resources(size), hourly_price=price, **fields)


def plugins_with(*types, **fields):
    class Hooks:
        @hookimpl
        def trimtab_instance_catalog(self):
            return Catalog(name="test", source="made up", load=lambda: {each.name: each for each in types}, **fields)

    return Plugins([Hooks()])


TYPES = (
    kind("general-4", 4, 16, 0.20),
    kind("general-16", 16, 64, 0.80),
    kind("compute-4", 4, 8, 0.15),
    kind("compute-8", 8, 16, 0.29, pods=250),
    kind("memory-4", 4, 32, 0.26),
    kind("arm-4", 4, 8, 0.05, architecture="arm64"),
    kind("gpu-4", 4, 16, 0.01, gpus=1),
    kind("unpriced-4", 4, 8, None),
)
PLUGINS = plugins_with(*TYPES)


def source(name="workers", instance_type="general-4", **fields):
    """As `listed`, sized and priced by the catalog."""
    return listed(name, **{"stated": {}, "price": None, "instance_type": instance_type} | fields)
