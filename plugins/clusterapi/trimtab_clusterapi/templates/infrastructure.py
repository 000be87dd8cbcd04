"""Infrastructure templates, whose kinds are known only once a group names one."""

import time
from collections.abc import Callable, Iterable, Iterator

import structlog

from trimtab.plugin import KubeClient, KubeError
from trimtab_clusterapi.api.client import resource_path
from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.schema import Infrastructure, Json, Scalable
from trimtab_clusterapi.api.watched import Watched

log = structlog.get_logger()

REDISCOVER_SECONDS = 60

# API group and kind.
_Kind = tuple[str, str]


class Templates:
    """One watch for each kind, however many groups use it. An unreadable template is no error: annotations suffice."""

    def __init__(self, client: KubeClient, namespaces: Iterable[str], on_change: Callable[[], None]) -> None:
        self._client = client
        self._namespaces = namespaces
        self._on_change = on_change
        self._watched: dict[_Kind, Watched[Infrastructure]] = {}
        self._known: dict[tuple[_Kind, str, str], Infrastructure] = {}
        # The root of each kind's paths, and its plural.
        self._resources: dict[_Kind, tuple[str, str]] = {}
        self._looked_for: dict[_Kind, float] = {}
        self._warned: set[_Kind] = set()

    def refresh(self, families: Iterable[Family]) -> bool:
        """Catch up on the templates that these families name, and say whether any changed."""
        kinds = {_kind_of(family.head) for family in families} - {("", "")}
        for kind in kinds - self._watched.keys():
            self._start_watching(kind)
        changed = [kind for kind in self._watched if self._refreshed(kind)]
        if changed:
            self._known = {
                (kind, template.metadata.namespace, template.metadata.name): template
                for kind, watched in self._watched.items()
                for template in watched.items
            }
        return bool(changed)

    def of(self, family: Family) -> Infrastructure | None:
        name = family.head.spec.template.spec.infrastructure_ref.name
        return self._known.get((_kind_of(family.head), family.namespace, name))

    def whole(self, family: Family) -> Json | None:
        watched = self._watched.get(_kind_of(family.head))
        name = family.head.spec.template.spec.infrastructure_ref.name
        return watched.whole(family.namespace, name) if watched else None

    def resource(self, head: Scalable) -> tuple[str, str]:
        """The root of the paths of a group's kind of template, and its plural. Raises KubeError."""
        return self._resources.get(_kind_of(head)) or self._discover(*_kind_of(head))

    def with_collections(self) -> Iterator[tuple[str, Infrastructure]]:
        for (kind, namespace, _), template in self._known.items():
            yield resource_path(*self._resources[kind], namespace), template

    def _refreshed(self, kind: _Kind) -> bool:
        try:
            return self._watched[kind].refresh()
        except (KubeError, ValueError) as error:
            self._warn(kind, str(error))
            return False

    def _start_watching(self, kind: _Kind) -> None:
        if kind in self._looked_for and time.monotonic() - self._looked_for[kind] < REDISCOVER_SECONDS:
            return
        self._looked_for[kind] = time.monotonic()
        try:
            root, plural = self._resources[kind] = self._discover(*kind)
        except KubeError as error:
            self._warn(kind, str(error))
            return
        paths = [resource_path(root, plural, namespace) for namespace in self._namespaces]
        self._watched[kind] = Watched([self._client.watch(path, self._on_change) for path in paths], Infrastructure)

    def _discover(self, api_group: str, kind: str) -> tuple[str, str]:
        # Infrastructure providers share one API group, and each serves its own kinds in versions of its own.
        for version in self._client.get(f"/apis/{api_group}")["versions"]:
            root = f"/apis/{version['groupVersion']}"
            for resource in self._client.get(root)["resources"]:
                if resource["kind"] == kind and "/" not in resource["name"]:
                    return root, resource["name"]
        raise KubeError(f"{api_group} does not serve {kind}", status=404)

    def _warn(self, kind: _Kind, error: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("Cannot read infrastructure templates, so annotations must do", kind=kind[1], error=error)


def _kind_of(head: Scalable) -> _Kind:
    reference = head.spec.template.spec.infrastructure_ref
    return reference.group, reference.kind
