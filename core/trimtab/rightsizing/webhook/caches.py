"""What the webhook knows of the cluster: watched, and filed so that one pod's share of it is a few look-ups."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import structlog
from msgspec.structs import replace

from trimtab.kube.api.client import Client
from trimtab.kube.api.listing import ListPage
from trimtab.kube.api.resources import API_RESOURCES, ApiResource
from trimtab.kube.api.watch import Identity, Informer, Store, identity_of
from trimtab.kube.decode.wire import RawJson
from trimtab.model.frozen import EMPTY
from trimtab.rightsizing.advice.new_pods import Past
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import BUILT_IN_KINDS, Ref, SizedWorkload, Vpa
from trimtab.rightsizing.sources.checkpoints import CHECKPOINTS, decode_checkpoint
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.sources.room import CONFIG_MAPS, Room, decode_room
from trimtab.rightsizing.usage.history import Peaks, UsageHistory

log = structlog.get_logger()

T = TypeVar("T")


class _Shelves(Generic[T]):
    """One kind, by `shelf_of`. A shelf is replaced and never changed, so a reader takes no lock."""

    def __init__(
        self, follow: Callable[[Store], Informer], decode: Callable[[RawJson], T], shelf_of: Callable[[T], Hashable]
    ) -> None:
        self._decode, self._shelf_of = decode, shelf_of
        self._shelves: dict[Hashable, Mapping[str, T]] = {}
        self._places: dict[str, Hashable] = {}
        self.informer = follow(self)

    def on(self, shelf: Hashable) -> Iterable[T]:
        return self._shelves.get(shelf, EMPTY).values()

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        gone = set(self._places)
        for page in listing:
            for raw in page:
                self.put(identity := identity_of(raw), raw)
                gone.discard(identity.key)
            yield page
        for key in gone:
            self._remove(key)

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        try:
            decoded = self._decode(raw)
        except ValueError as error:
            log.warning("The webhook cannot read an object, and ignores it", name=identity.key, error=str(error))
            self._remove(identity.key)
            return
        shelf = self._shelf_of(decoded)
        if self._places.get(identity.key, shelf) != shelf:
            self._remove(identity.key)
        self._places[identity.key] = shelf
        self._shelves[shelf] = {**self._shelves.get(shelf, EMPTY), identity.key: decoded}

    def drop(self, identity: Identity) -> None:
        self._remove(identity.key)

    def _remove(self, key: str) -> None:
        if key in self._places:
            shelf = self._places.pop(key)
            if rest := {other: each for other, each in self._shelves[shelf].items() if other != key}:
                self._shelves[shelf] = rest
            else:
                del self._shelves[shelf]


class _Saved(NamedTuple):
    vpa: str
    container: str
    span: float
    peaks: Peaks


class Caches:
    """Starts watching at once. It watches no pods, which would double the load of the largest watch."""

    def __init__(self, client: Client, namespace: str, room_name: str) -> None:
        self._informers: dict[str, Informer] = {}

        def watched(
            resource: ApiResource, decode: Callable[[RawJson], Any], by: str, path: str = "", **params: str
        ) -> _Shelves[Any]:
            shelves = _Shelves(partial(client.follow, path or resource.path(), params), decode, attrgetter(by))
            self._informers[resource.kind] = shelves.informer
            return shelves

        def of_kind(kind: str, by: str) -> _Shelves[Any]:
            return watched(API_RESOURCES[kind], DECODERS[kind], by)

        self._vpas = of_kind("VerticalPodAutoscaler", "target")
        self._ranges, self._quotas = of_kind("LimitRange", "namespace"), of_kind("ResourceQuota", "namespace")
        self._hpas = of_kind("HorizontalPodAutoscaler", "target.folded")
        self._workloads = {k: watched(API_RESOURCES[k], partial(_without_template, k), "ref") for k in BUILT_IN_KINDS}
        self._saved = watched(CHECKPOINTS, _saved, "vpa")
        by_name = f"metadata.name={room_name}"
        self._room = watched(CONFIG_MAPS, decode_room, "__class__", CONFIG_MAPS.path(namespace), fieldSelector=by_name)

    def wait(self) -> None:
        """Until each kind has been listed, or has failed to be."""
        for informer in self._informers.values():
            informer.wait()

    def problems(self) -> Iterator[str]:
        for kind, informer in self._informers.items():
            if reason := informer.stale():
                rule = API_RESOURCES[kind].rule("list, watch")
                yield f"add the RBAC rule {rule}" if informer.error and informer.error.status == 403 else reason

    def awaits(self, owner: Ref) -> bool:
        """Whether it is of a watched kind, and has yet to be seen. A controller makes its first pods at once."""
        shelves = self._workloads.get(owner.kind)
        return shelves is not None and not shelves.on(owner) and not shelves.informer.stale()

    def around(self, owner: Ref) -> WorkloadIndex | None:
        """The owner, those above it, their VPAs and HPAs, and the namespace's bounds. None if any may be stale."""
        if any(shelves.informer.stale() for shelves in (self._vpas, self._hpas, self._ranges)):
            return None
        lineage, workloads = [owner], list[SizedWorkload]()
        while shelves := self._workloads.get(lineage[-1].kind):
            if shelves.informer.stale():
                return None
            workloads += (found := list(shelves.on(lineage[-1])))
            # Owner references can form a cycle.
            if not found or found[0].owner in (None, *lineage):
                break
            lineage.append(found[0].owner)
        vpas = [vpa for ref in lineage for vpa in self._vpas.on(ref) if not _is_disowned(vpa)]
        hpas = [hpa for ref in lineage for hpa in self._hpas.on(ref.folded)]
        bounds = (*self._ranges.on(owner.namespace), *self._quotas.on(owner.namespace))
        return WorkloadIndex([*workloads, *vpas, *hpas, *bounds], quotas_known=not self._quotas.informer.stale())

    def past(self, vpa: Vpa) -> Past:
        saved = self._saved.on(vpa.key)
        # Peaks that are out of date could let a limit fall too far.
        current = () if self._saved.informer.stale() else saved
        peaks = {key: peak for each in current for key, peak in each.peaks.items()}
        return Past(peaks, {each.container: each.span for each in saved})

    def room(self) -> Room:
        return next(iter(self._room.on(Room)), Room())


def _is_disowned(vpa: Vpa) -> bool:
    """The recommender sees all of a target's parts, and so more than the webhook can."""
    return any(each.type == "ConfigUnsupported" and each.status == "True" for each in vpa.conditions)


def _without_template(kind: str, raw: RawJson) -> SizedWorkload:
    workload = DECODERS[kind](raw)
    assert isinstance(workload, SizedWorkload)
    return replace(workload, template=None)


def _saved(raw: RawJson) -> _Saved:
    stored, history, workload = decode_checkpoint(raw), UsageHistory(), Ref("", "", "")
    stored.restore(history, workload)
    facts = [history.facts.records[row] for row in history.rows(workload).values()]
    span = min((float(each["last"] - each["first"]) for each in facts), default=0)
    return _Saved(stored.vpa_key, stored.spec.container_name, span, history.peaks(workload))
