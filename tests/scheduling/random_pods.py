"""Random pods. Each constraint is rare enough that it often decides a verdict alone."""

from tests.scheduling.dice import EFFECTS, NAMESPACES, NODE_LABELS, POD_LABELS, TOPOLOGY_KEYS
from tests.support.objects import resource

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
DEVICE = "example.com/device"
CPUS = ("0", "100m", "250m", "0.5", "499500u", "1", "15e-1")
MEMORIES = ("0", "128Mi", "500M", "0.5Gi", "1Gi", "1073741825")


def newcomer(dice, name, namespace):
    """A pod to be judged."""
    spec = _sizes(dice, scale=dice.themed(1, spread=0.3, storage=0.3))
    spec |= dice.maybe(0.15, nodeSelector=dice.labels(NODE_LABELS, 0.4))
    spec |= dice.maybe(dice.themed(0.6, spread=0.2), tolerations=dice.several(lambda: _toleration(dice), 3))
    spreads = {key: _spread(dice, key) for key in dice.some(TOPOLOGY_KEYS)}
    spec |= dice.maybe(dice.themed(0.3, spread=0.9, storage=0.1), topologySpreadConstraints=list(spreads.values()))
    spec["affinity"] = (
        dice.maybe(0.22, nodeAffinity={REQUIRED: {"nodeSelectorTerms": dice.several(dice.node_term)}})
        | dice.maybe(dice.themed(0.2, resizes=0.05, storage=0.05), podAffinity=_terms(dice))
        | dice.maybe(dice.themed(0.3, resizes=0.1, spread=0.05, storage=0.05), podAntiAffinity=_terms(dice))
    )
    return _pod(dice, name, namespace, spec)


def resident(dice, name, namespace, node):
    """A pod that is bound to a node, perhaps in the middle of a resize, or finished."""
    spec = _sizes(dice, scale=dice.themed(0.4, resizes=0.8, spread=0.2, storage=0.2)) | {"nodeName": node}
    spec["affinity"] = dice.maybe(dice.themed(0.1, spread=0.02), podAntiAffinity=_terms(dice, most=1)) | dice.maybe(
        0.1, podAffinity=_terms(dice)
    )
    pod = _pod(dice, name, namespace, spec)
    if dice.chance(0.08):
        # Residents may share a host port, as no real pods can. One that finished would free it for all of them.
        for container in spec["containers"] + spec.get("initContainers", []):
            container.pop("ports", None)
        return pod | {"status": {"phase": dice.choice(("Succeeded", "Failed"))}}
    return pod | dice.maybe(dice.themed(0.1, resizes=0.7, spread=0, storage=0), status=_resizing(dice, spec))


def nominee(dice, name, namespace, node):
    """A pod that waits for the node that it was nominated to. Its gate keeps the scheduler from trying it."""
    spec = _sizes(dice) | {"schedulingGates": [{"name": "example.com/wait"}]}
    spec["affinity"] = dice.maybe(0.3, podAntiAffinity=_terms(dice, most=1))
    return _pod(dice, name, namespace, spec) | {"status": {"nominatedNodeName": node}}


def _pod(dice, name, namespace, spec):
    spec["priority"] = dice.choice((0, 0, 0, 10, -5))
    if dice.chance(0.2):
        _add_host_port(dice, spec)
    return resource("v1", "Pod", name, spec, namespace=namespace, labels=dice.labels(POD_LABELS | _apps(dice), 0.85))


def _sizes(dice, scale=1.0):
    spec = {"containers": [_container(dice, f"main-{n}", scale) for n in range(dice.choice((1, 1, 2)))]}
    inits = [_container(dice, f"init-{n}", 1.5 * scale) | dice.maybe(0.4, restartPolicy="Always") for n in range(3)]
    spec |= dice.maybe(0.25 * scale, initContainers=inits[: dice.randint(1, 3)])
    spec |= dice.maybe(0.12, overhead={"cpu": dice.choice(CPUS), "memory": dice.choice(MEMORIES)})
    if dice.chance(0.1 * scale):
        # The API server insists that they cover the containers' own, so those are made small.
        small = {"resources": {"requests": {"cpu": "100m", "memory": "128Mi"}}}
        spec["containers"] = [spec["containers"][0] | dice.choice((small, {"resources": {}}))]
        spec.pop("initContainers", None)
        amounts = dice.choice(({"cpu": "2"}, {"memory": "3Gi"}, {"cpu": "1", "memory": "2Gi"}))
        spec["resources"] = {dice.choice(("requests", "requests", "limits")): amounts}
    return spec


def _container(dice, name, scale):
    amounts = dice.maybe(0.7 * scale, cpu=dice.choice(CPUS)) | dice.maybe(0.6 * scale, memory=dice.choice(MEMORIES))
    amounts |= dice.maybe(0.06, **{"ephemeral-storage": dice.choice(("1Gi", "6Gi"))})
    exact = dice.maybe(0.05, **{DEVICE: dice.choice(("1", "2"))})
    if "cpu" in amounts:
        exact |= dice.maybe(0.04, **{"hugepages-2Mi": "64Mi"})
    # A limit with no request stands for one.
    resources = {"limits": amounts | exact} if dice.chance(0.15) else {"requests": amounts, "limits": exact}
    return {"name": name, "image": "example.invalid/app", "resources": resources}


def _add_host_port(dice, spec):
    port = {"containerPort": dice.choice((80, 80, 443))} | dice.maybe(0.25, protocol="UDP")
    if dice.chance(0.2):
        spec["hostNetwork"] = True
    else:
        port |= {"hostPort": port["containerPort"]}
        port |= dice.maybe(0.5, hostIP=dice.choice(("10.0.0.1", "10.0.0.2", "0.0.0.0", "::")))
    dice.choice(spec["containers"] + spec.get("initContainers", []))["ports"] = [port]


def _resizing(dice, spec):
    def statuses(containers):
        return [
            {"name": container["name"], "image": container["image"], "allocatedResources": {"cpu": dice.choice(CPUS)}}
            | dice.maybe(0.85, resources={"requests": {"cpu": dice.choice(CPUS), "memory": dice.choice(MEMORIES)}})
            for container in containers
        ]

    condition = {"type": "PodResizePending", "status": "True", "reason": dice.choice(("Infeasible", "Deferred"))}
    return {
        "phase": "Running",
        "containerStatuses": statuses(spec["containers"]),
        "initContainerStatuses": statuses(spec.get("initContainers", ())),
        **dice.maybe(0.7, conditions=[condition]),
    }


def _toleration(dice):
    if dice.chance(0.15):
        return {"operator": "Exists"} | dice.maybe(0.5, effect=dice.choice(EFFECTS))
    key = dice.choice(("team", "team", "spot", "node.kubernetes.io/unschedulable"))
    match = {"operator": "Exists"} if dice.chance(0.5) else {"value": dice.choice(("x", "y", ""))}
    return {"key": key, **match, **dice.maybe(0.4, effect=dice.choice(EFFECTS))}


def _apps(dice):
    return {"app": dice.themed(POD_LABELS["app"], spread=("web",))}


def _selection(dice, *key_fields):
    """A selector of pods. Label keys need one, and may not repeat a key that it names."""
    if dice.chance(0.04):
        return {}
    if dice.chance(0.08):
        return {"labelSelector": {}}
    apps = _apps(dice)
    selector = (
        {"matchLabels": dice.labels(apps, 1)} if dice.chance(0.6) else {"matchExpressions": [dice.expression(apps)]}
    )
    return {"labelSelector": selector} | dice.maybe(0.3, **{dice.choice(key_fields): ["rev"]})


def _terms(dice, most=2):
    def term():
        namespaces = dice.choice(({}, {"matchLabels": {"env": "prod"}}, {"matchLabels": {"env": "test"}}))
        return (
            {"topologyKey": dice.choice(TOPOLOGY_KEYS)}
            | _selection(dice, "matchLabelKeys", "mismatchLabelKeys")
            | dice.maybe(0.2, namespaces=dice.some(NAMESPACES))
            | dice.maybe(0.2, namespaceSelector=namespaces)
        )

    return {REQUIRED: dice.several(term, most if dice.chance(0.6) else 1)}


def _spread(dice, key):
    hard = dice.chance(0.9)
    return (
        {"topologyKey": key, "maxSkew": dice.choice((1, 1, 1, 2))}
        | {"whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway"}
        | _selection(dice, "matchLabelKeys")
        | dice.maybe(0.3 * hard, minDomains=dice.randint(2, 4))
        | dice.maybe(0.5, nodeAffinityPolicy=dice.choice(("Honor", "Ignore", "Ignore")))
        | dice.maybe(0.5, nodeTaintsPolicy=dice.choice(("Honor", "Honor", "Ignore")))
    )
