"""The values that right-sizing reads, with defaults, so that a test shows only what differs."""

from trimtab.model.quantity import parse_resources
from trimtab.rightsizing.objects import Advice, Ref, RequestBounds, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.usage.history import UsageSample

NOW = 1_767_225_600.0
HOUR, DAY = 3600, 86400
WEB = Ref("default", "Deployment", "web")


def size(cpu=0, memory=0):
    return {name: amount for name, amount in parse_resources({"cpu": cpu, "memory": memory}).items() if amount}


def container(name="main", *, cpu="100m", memory="200Mi", limits=None, **fields):
    return SizedContainer(name, size(cpu, memory), limits or {}, **fields)


def pod(name="web-0", *containers, owner=WEB, **fields):
    """Running for an hour."""
    defaults = {"uid": name, "created": NOW - HOUR, "started": NOW - HOUR}
    return SizedPod(name=name, owner=owner, containers=containers or (container(),), **(defaults | fields))


def pods(count, *containers, **fields):
    return [pod(f"web-{index}", *containers, **fields) for index in range(count)]


def advice(cpu=0, memory=0, *, spread=0.2):
    """With bounds that share away from the target."""
    return Advice(
        **{r: RequestBounds(int(n * (1 - spread)), n, int(n * (1 + spread)), n) for r, n in size(cpu, memory).items()}
    )


def vpa(**fields):
    return Vpa(**{"name": "web", "target": WEB, **fields})


def sample(time=NOW, *, cpu="100m", memory="200Mi", workload=WEB, name="main", uid="web-0"):
    used = size(cpu, memory)
    return UsageSample(workload, name, uid, time, used.get("cpu", 0), used.get("memory", 0))
