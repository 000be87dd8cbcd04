"""The watched state of a cluster, and how far it can be trusted."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from trimtab.kube.api.client import Client
from trimtab.kube.api.collection import Collection
from trimtab.kube.api.resources import GUARD_KINDS, REQUIRED_KINDS, ApiResource, api_resources
from trimtab.kube.api.watch import Informer
from trimtab.kube.informers.stores import IndexStore, NodeStore, SharedIndex, SteeringStore
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError
from trimtab.model.frozen import EMPTY

log = structlog.get_logger()

Decoders = Mapping[str, Callable[[msgspec.Raw], Any]]


class Cache:
    """Starts watching at once, and goes on until the client is closed.

    `decoders` are by kind, for a reader that needs other fields than planning does. See `collection`.
    The kinds in `without` are never asked for, and count as unseen.
    """

    def __init__(
        self, client: Client, namespace: str, decoders: Decoders = EMPTY, without: frozenset[str] = frozenset()
    ) -> None:
        self._client, self._decoders, self._without = client, decoders, without
        self._index = SharedIndex()
        self.decoder = self._index.decoder
        self.subscribe = self._index.subscribers.append
        self._resources = {resource.kind: resource for resource in api_resources(namespace, without)}
        self.pods = SteeringStore(self._index, self._resources["Pod"])
        self.nodes = NodeStore(self._index, self._resources["Node"])
        self._stores = {kind: IndexStore(self._index, resource) for kind, resource in self._resources.items()}
        self._stores |= {"Pod": self.pods, "Node": self.nodes}
        self._collections: dict[str, Collection[Any]] = {}
        self._informers: dict[str, Informer] = {}
        self._starting = threading.Lock()
        for kind, store in self._stores.items():
            store.on_listed = partial(self._start, [r for r in self._resources.values() if kind in r.needed_by])
        self._start([each for each in self._resources.values() if not each.needed_by or each.kind in decoders])
        self._views = (Cluster(), Cluster())

    def collection(self, resource: ApiResource) -> Collection[Any]:
        """A kind as `decoders` read it. One that planning does not watch is watched from the first call on."""
        if resource.kind not in self._collections:
            follow = partial(self._client.follow, resource.path(), resource.params)
            self._collections[resource.kind] = Collection(follow, self._decoders[resource.kind])
        return self._collections[resource.kind]

    def _start(self, resources: Iterable[ApiResource]) -> None:
        # The mapping is replaced, since other threads read it without the lock.
        with self._starting:
            new = {each.kind: self._follow(each) for each in resources if each.kind not in self._informers}
            self._informers = self._informers | new

    def _follow(self, resource: ApiResource) -> Informer:
        kind = resource.kind
        if kind not in self._decoders:
            return self._client.follow(resource.path(), resource.params, self._stores[kind])
        # With no selector, since the other reader needs finished pods too. Planning's decoder leaves them out.
        follow = partial(self._client.follow, resource.path(), {}, self._stores[kind])
        self._collections[kind] = Collection(follow, self._decoders[kind])
        return self._collections[kind].informer

    def wait_until_synced(self, patience: float = 0) -> None:
        """Raises KubeError if pods or nodes are refused, or if a usual kind still fails after `patience` s."""
        deadline = time.monotonic() + patience
        for kind, resource in self._resources.items():
            if informer := self._informers.get(kind):
                _wait_for(resource, informer, deadline)
                if not informer.listed:
                    self._do_without(resource, informer)

    def _do_without(self, resource: ApiResource, informer: Informer) -> None:
        kind, problem = resource.kind, _why_unread(resource, informer)
        if kind in REQUIRED_KINDS:
            raise KubeError(f"{problem} ({informer.error})", status=403)
        if resource.feature and informer.refused and not self._is_in_use(resource):
            log.debug("An optional kind is not read", kind=kind, reason=problem)
        else:
            effect = "no node will be removed" if kind in GUARD_KINDS else "carrying on without it"
            log.warning(f"A kind cannot be read; {effect}", kind=kind, reason=problem)

    def _is_in_use(self, resource: ApiResource) -> bool:
        # Every cluster has DRA's kinds, so it is left to the plan to speak of them, once a pod has a claim.
        if resource.is_of_dra:
            return False
        if resource.needed_by:
            return any(map(self._is_seen, resource.needed_by))
        # Rights are checked first, so a kind is forbidden even where it does not exist. Discovery is open to all.
        with suppress(KubeError):
            return any(each["name"] == resource.plural for each in self._client.get(resource.root)["resources"])
        return False

    def view(self) -> Cluster:
        unseen = self._without.union(kind for kind in self._resources if not self._is_seen(kind))
        # Read second: a kind counts as listed only once its objects are in the index.
        indexed = self._index.view()
        known, view = self._views
        if known is not indexed or view.unseen_kinds != unseen:
            view = replace(indexed, unseen_kinds=unseen)
            self._views = (indexed, view)
        return view

    def stale(self) -> str | None:
        """Why removals cannot be based on the view just now, if they cannot."""
        for kind, informer in self._informers.items():
            if self._is_seen(kind) and (reason := informer.stale()):
                resource = self._resources[kind]
                cause = _why_unread(resource, informer) if informer.refused else reason
                return f"the cache of {resource.plural} is out of date: {cause}"
        return self.blind_spot()

    def _is_seen(self, kind: str) -> bool:
        """An optional kind may be uninstalled, or its right withdrawn, while this process runs."""
        informer = self._informers.get(kind)
        return informer is not None and informer.listed and not (informer.refused and self._resources[kind].feature)

    def blind_spot(self) -> str | None:
        """What the view lacks, however fresh it is, that removals depend on."""
        for kind in GUARD_KINDS:
            if not self._informers[kind].listed:
                return _why_unread(self._resources[kind], self._informers[kind])
            if problems := list(self._stores[kind].unreadable.values()):
                return problems[0]
        return None


def _wait_for(resource: ApiResource, informer: Informer, deadline: float) -> None:
    """An optional kind gets the same time, or the first decision would take its objects for gone."""
    informer.wait()
    while not (informer.listed or informer.refused):
        if informer.stopped or (informer.error and (informer.error.status == 401 or time.monotonic() > deadline)):
            if resource.feature:
                return
            raise informer.error or KubeError("the client was closed")
        time.sleep(0.05)


def _why_unread(resource: ApiResource, informer: Informer) -> str:
    error = informer.error
    if not informer.refused:
        return f"{resource.plural} have not been read: {error or 'the listing is under way'}"
    if error and error.status == 404:
        return f"the API server does not serve {resource.plural} in {resource.api_version}"
    return f"reading {resource.plural} is forbidden; add the RBAC rule {resource.rule('list, watch')}"
