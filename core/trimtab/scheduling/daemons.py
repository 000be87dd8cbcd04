"""The DaemonSet pods that a node would run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import Owner, Pod, PodRules
from trimtab.model.cluster.view import Cluster
from trimtab.model.quantity import PODS, Resources, describe, largest
from trimtab.scheduling.admission import admitted_requests
from trimtab.scheduling.node_filter import why_unsuited


def daemon_pods(node: Node, daemon_sets: Iterable[Controller]) -> tuple[Pod, ...]:
    """Those that the DaemonSet controller would make, whether or not they fit."""
    return tuple(
        Pod(
            name=f"{daemon_set.name}-{node.name}",
            shape=daemon_set.template,
            rules=PodRules(owner=Owner("DaemonSet", daemon_set.name), daemon=True),
            node=node.name,
        )
        for daemon_set in daemon_sets
        if daemon_set.template is not None and why_unsuited(daemon_set.template, node) is None
    )


def owner_key(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.rules.owner.name if pod.rules.owner else ''}"


class Daemons:
    """What runs on a new node before any other pod. `sample` is a real node like it, if there is one."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sets = {daemon_set.key: _defaulted(daemon_set, cluster) for daemon_set in cluster.daemon_sets()}
        self._admitted: dict[str, list[Controller]] = {}

    def on_new(self, node: Node, sample: Node | None) -> tuple[Pod, ...]:
        """The DaemonSets' pods, and the static pods and other daemons that the sample has."""
        copied = [
            replace(pod, name=f"{pod.name}-{node.name}", node=node.name, claims=(), made_claims=())
            for pod in self._pods_on(sample)
            if pod.rules.mirror or owner_key(pod) not in self._sets
        ]
        return *_fitting(daemon_pods(node, self._as_admitted(sample)), node, copied), *copied

    def still_to_come(self, node: Node, sample: Node | None) -> list[Pod]:
        """For a node that has registered."""
        there = self._pods_on(node)
        owners = {owner_key(pod) for pod in there if pod.rules.daemon}
        due = [pod for pod in daemon_pods(node, self._as_admitted(sample)) if owner_key(pod) not in owners]
        return _fitting(due, node, there)

    def surprises(self, node: Node, sample: Node | None) -> Iterator[str]:
        """Where the DaemonSets on a new node are not what their templates say."""
        running = {owner_key(pod) for pod in self.on_new(node, sample)}
        for pod in daemon_pods(node, self._as_admitted(sample)):
            key, requests = owner_key(pod), pod.shape.requests
            size = ", ".join(describe(*each) for each in sorted(requests.items())) or "no requests"
            if key not in running:
                yield f"DaemonSet {key} ({size}) does not fit, so its pod is taken to stay pending"
            elif (template := self._sets[key].template) and template.requests != requests:
                yield f"DaemonSet {key} is counted as its real pods are ({size}), not as its template is"

    def _pods_on(self, node: Node | None) -> list[Pod]:
        pods = self._cluster.load(node.name).pods if node else ()
        return [pod for pod in pods if (pod.rules.daemon or pod.rules.mirror) and pod.deleted is None]

    def _as_admitted(self, sample: Node | None) -> list[Controller]:
        name = sample.name if sample else ""
        if name not in self._admitted:
            own = {owner_key(pod): pod for pod in self._pods_on(sample) if not pod.rules.mirror}
            self._admitted[name] = [self._resized(each, own.get(key)) for key, each in self._sets.items()]
        return self._admitted[name]

    def _resized(self, daemon_set: Controller, own: Pod | None) -> Controller:
        """Admission resizes and adds sidecars. It may treat groups differently, or have changed its mind."""
        template, real = daemon_set.template, self._newest_of_each_size.get(daemon_set.key, [])
        if own:
            real = [own, *(pod for pod in real[-1:] if pod.created > own.created)]
        if template is None or not real:
            return daemon_set
        sizes = [pod.shape.requests for pod in real]
        written = daemon_set.containers.requests.keys()
        if daemon_set.rolling or not any(written <= pod.containers.requests.keys() for pod in real):
            # The pods are of an older template, so being smaller shows nothing.
            sizes.append(template.requests)
        shape = replace(template, requests=largest(sizes), priority=real[-1].shape.priority)
        return replace(daemon_set, template=shape)

    @cached_property
    def _newest_of_each_size(self) -> dict[str, list[Pod]]:
        """By DaemonSet, oldest first."""
        alike: dict[str, dict[Resources, list[Sequence[Pod]]]] = defaultdict(lambda: defaultdict(list))
        for pods in (*self._cluster.bound.values(), *((pod,) for pod in self._cluster.unbound.values())):
            if pods[0].rules.daemon:
                alike[owner_key(pods[0])][pods[0].shape.requests].append(pods)
        return {
            key: sorted((max((p for pods in each for p in pods), key=_age) for each in sizes.values()), key=_age)
            for key, sizes in alike.items()
        }


def _defaulted(daemon_set: Controller, cluster: Cluster) -> Controller:
    if (template := daemon_set.template) is None:
        return daemon_set
    requests = admitted_requests(template, daemon_set.written, cluster)
    return replace(daemon_set, template=replace(template, requests=requests))


def _age(pod: Pod) -> tuple[float, str]:
    return pod.created, pod.name


def _fitting(pods: Sequence[Pod], node: Node, there: Sequence[Pod]) -> list[Pod]:
    """One that does not fit stays pending. Among equals in priority the larger is taken to win, to be safe."""
    free = Counter(node.allocatable)
    for pod in there:
        free.subtract({**pod.shape.requests, PODS: 1})

    def share(pod: Pod) -> float:
        return max((n / max(node.allocatable.get(name, 0), 1) for name, n in pod.shape.requests.items()), default=0)

    pending = set()
    for pod in sorted(pods, key=lambda pod: (-pod.shape.priority, -share(pod))):
        needs = {**pod.shape.requests, PODS: 1}
        if all(amount <= free[name] for name, amount in needs.items()):
            free.subtract(needs)
        else:
            pending.add(pod.key)
    return [pod for pod in pods if pod.key not in pending]
