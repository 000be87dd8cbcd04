"""The watched state of a cluster, and how far it can be trusted."""

import time

import structlog
from msgspec.structs import replace

from trimtab.kube.api.client import Client
from trimtab.kube.api.resources import GUARD_KINDS, REQUIRED_KINDS, ApiResource, api_resources
from trimtab.kube.api.watch import Feed
from trimtab.kube.informers.informer import Informer, NodeInformer, PodInformer, SharedIndex
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError

log = structlog.get_logger()


class Cache:
    """Starts watching at once, and goes on until the client is closed."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._store = SharedIndex()
        self.decoder = self._store.decoder
        self.subscribe = self._store.subscribers.append
        self._resources = {resource.kind: resource for resource in api_resources(namespace)}
        self.pods = PodInformer(self._store, self._resources["Pod"])
        self.nodes = NodeInformer(self._store, self._resources["Node"])
        self._mirrors = {kind: Informer(self._store, resource) for kind, resource in self._resources.items()}
        self._mirrors |= {"Pod": self.pods, "Node": self.nodes}
        self._feeds = {
            kind: client.follow(resource.path, self._mirrors[kind], resource.params)
            for kind, resource in self._resources.items()
        }
        self._views = (Cluster(), Cluster())
        self._reported: set[str] = set()

    def wait_until_synced(self, patience: float = 0) -> None:
        """Raises KubeError if pods or nodes are refused, or if any kind still fails after `patience` seconds."""
        deadline = time.monotonic() + patience
        for kind, feed in self._feeds.items():
            feed.wait()
            while not feed.listed and not feed.refused:
                if feed.stopped or (feed.error and (feed.error.status == 401 or time.monotonic() > deadline)):
                    raise feed.error or KubeError("the client was closed")
                time.sleep(0.05)
            if feed.listed or kind in self._reported:
                continue
            problem = _why_unread(self._resources[kind], feed)
            if kind in REQUIRED_KINDS:
                raise KubeError(f"{problem} ({feed.error})", status=403)
            self._reported.add(kind)
            effect = "no node will be removed" if kind in GUARD_KINDS else "carrying on without it"
            log.warning(f"A kind cannot be read; {effect}", kind=kind, reason=problem)

    def view(self) -> Cluster:
        unseen = frozenset(kind for kind, feed in self._feeds.items() if not feed.listed)
        # Read second: a kind counts as listed only once its objects are in the store.
        indexed = self._store.view()
        known, view = self._views
        if known is not indexed or view.unseen_kinds != unseen:
            view = replace(indexed, unseen_kinds=unseen)
            self._views = (indexed, view)
        return view

    def stale(self) -> str | None:
        """Why removals cannot be based on the view just now, if they cannot."""
        for kind, feed in self._feeds.items():
            if feed.listed and (reason := feed.stale()):
                resource = self._resources[kind]
                cause = _why_unread(resource, feed) if feed.refused else reason
                return f"the cache of {resource.plural} is out of date: {cause}"
        return self.blind_spot()

    def blind_spot(self) -> str | None:
        """What the view lacks, however fresh it is, that removals depend on."""
        for kind in GUARD_KINDS:
            if not self._feeds[kind].listed:
                return _why_unread(self._resources[kind], self._feeds[kind])
            if problems := list(self._mirrors[kind].unreadable.values()):
                return problems[0]
        return None


def _why_unread(resource: ApiResource, feed: Feed) -> str:
    error = feed.error
    if not feed.refused:
        return f"{resource.plural} have not been read: {error or 'the listing is under way'}"
    if error and error.status == 404:
        return f"the API server does not serve {resource.plural} in {resource.api_version}"
    return f"reading {resource.plural} is forbidden; add the RBAC rule {resource.rule}"
