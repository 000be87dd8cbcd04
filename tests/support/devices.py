"""DRA's objects, as the API writes them."""

import json

from tests.support.objects import resource
from trimtab.kube.decode import Decoder

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
NVIDIA = "gpu.nvidia.com"


def attribute(name, driver=DRIVER):
    return f"device.attributes['{driver}'].{name}"


def at_least(memory, driver=DRIVER):
    return f"device.capacity['{driver}'].memory.compareTo(quantity('{memory}')) >= 0"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, driver=DRIVER):
    return resource(API, "DeviceClass", name, {"selectors": selectors(f"device.driver == '{driver}'", *expressions)})


def device(name, memory="16Gi", **attributes):
    """An attribute is a number, a flag, a string, or else as the API writes it."""
    kinds = {bool: "bool", int: "int", str: "string"}
    typed = {key: value if type(value) is dict else {kinds[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def gpus(count, memory="16Gi", first=0, **attributes):
    return [device(f"gpu-{number}", memory, **attributes) for number in range(first, first + count)]


def resource_slice(node, devices, *, driver=DRIVER, name="", slices=1, generation=1, **reach):
    """In a pool named `node`, on that node unless `reach` says otherwise."""
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": pool, "devices": devices, **(reach or {"nodeName": node})}
    return resource(API, "ResourceSlice", name or f"{node}-{driver}", spec)


def taint_rule(selector, effect="NoSchedule"):
    spec = {"taint": {"key": "unhealthy", "value": "xid", "effect": effect}}
    return resource(API, "DeviceTaintRule", "rule", spec | ({} if selector is None else {"deviceSelector": selector}))


def wanted(count=1, *expressions, of="gpu", **fields):
    """What `exactly` holds. A count of None is all."""
    amount = {"allocationMode": "All"} if count is None else {"count": count}
    return {"deviceClassName": of, "selectors": selectors(*expressions), **amount, **fields}


def claim_spec(*requests, match=None):
    """Each request is what `wanted` gives, or a list of such alternatives."""

    def request(number, each):
        if isinstance(each, dict):
            return {"name": f"r{number}", "exactly": each}
        return {"name": f"r{number}", "firstAvailable": [{"name": f"a{n}", **one} for n, one in enumerate(each)]}

    constraints = [{"matchAttribute": f"{DRIVER}/{match}"}] if match else []
    return {"devices": {"requests": [request(*each) for each in enumerate(requests)], "constraints": constraints}}


def claim_template(name, *requests, **options):
    return resource(API, "ResourceClaimTemplate", name, {"spec": claim_spec(*requests, **options)}, namespace="default")


def claim(name, *requests, **options):
    return resource(API, "ResourceClaim", name, claim_spec(*requests, **options), namespace="default")


def allocated(unallocated, node, names, *users, driver=DRIVER):
    here = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    results = [{"request": "r0", "driver": driver, "pool": node, "device": name} for name in names]
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [here]}}
    reserved = [{"resource": "pods", "name": user, "uid": user} for user in users]
    return unallocated | {"status": {"allocation": allocation, "reservedFor": reserved}}


def decoded(*objects):
    return [Decoder().decode(each["kind"], json.dumps(each).encode()) for each in objects]
