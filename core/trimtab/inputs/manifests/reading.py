"""The manifests of `--add`, taken together: which objects count, and what is assumed about them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec import field
from msgspec.structs import replace

from trimtab.inputs.dumps.dump import Dump, blaming, decoded
from trimtab.inputs.files.objects import FileObject, read_objects
from trimtab.inputs.files.sources import source_name
from trimtab.inputs.manifests.autoscalers import AUTOSCALER, HpaBounds, autoscaler_of, autoscalers_by_target
from trimtab.inputs.manifests.stray_keys import stray_keys
from trimtab.inputs.manifests.workloads import WORKLOAD_KINDS, ManifestWorkload, PriorityClass, makers, workload_in
from trimtab.kube.decode import Decoder
from trimtab.kube.decode.pods.schema import OwnerReference
from trimtab.kube.decode.wire import Reader, Wire
from trimtab.model.cluster.index import ClusterObject
from trimtab.model.cluster.objects import Namespaced
from trimtab.model.cluster.pods import Owner
from trimtab.model.errors import InputError
from trimtab.model.wording import some_of

T = TypeVar("T")

# Classes come before the claims that name them.
_SUPPORTING_KINDS = (
    "Namespace",
    "LimitRange",
    "RuntimeClass",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "DeviceClass",
    "ResourceClaimTemplate",
    "ResourceClaim",
)
_IF_NO_KIND = "Add it. For a chart or a kustomization, give the output of `helm template` or `kustomize build`."
_MOST_STRAY_KEYS = 10


class _ManifestMetadata(Wire):
    name: str = ""
    labels: dict[str, object] = field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()


class _ManifestObject(Wire):
    metadata: _ManifestMetadata = field(default_factory=_ManifestMetadata)


_read_object = Reader(_ManifestObject)
_read_priority_class = Reader(PriorityClass)


@dataclass(frozen=True, kw_only=True)
class Manifests:
    workloads: tuple[ManifestWorkload, ...]
    # By their workloads' titles.
    autoscalers: dict[str, HpaBounds]
    supporting: tuple[ClusterObject, ...]
    assumptions: tuple[str, ...]


def read_manifests(paths: Sequence[str], namespace: str) -> Manifests:
    """`namespace` is for objects that name none. Raises InputError."""
    everything = list(read_objects(paths, if_no_kind=_IF_NO_KIND))
    objects = [obj for obj in everything if obj.built_in]
    custom_kinds = {obj.kind for obj in everything if not obj.built_in}
    dump, decoder = Dump(everything), Decoder()
    priorities = _priorities(dump)
    copies = _copies([obj for obj in objects if obj.kind in WORKLOAD_KINDS], namespace)
    workloads = [
        _agreed(each, lambda obj: workload_in(obj, namespace, decoder, priorities))[1]
        for each in copies.values()
        if not any((kind, each[0].namespace or namespace, name) in copies for kind, name in _makers_of(each[0]))
    ]
    if not workloads:
        kinds = {obj.kind if obj.built_in else f"{obj.kind}.{obj.api_group}" for obj in everything}
        found = f"only {', '.join(sorted(kinds))}" if kinds else "no objects"
        raise InputError(
            f"--add: {', '.join(map(source_name, paths))} holds {found}, and so no pods to add. "
            f"Give it one of {', '.join(WORKLOAD_KINDS)}. Nodes and node groups go with -f."
        )
    autoscalers = [
        _agreed(each, autoscaler_of)[0]
        for each in _copies([obj for obj in objects if obj.kind == AUTOSCALER], namespace).values()
    ]
    strays = [key for obj in (*(each.source for each in workloads), *autoscalers) for key in stray_keys(obj)]
    if (more := len(strays) - _MOST_STRAY_KEYS) > 1:
        strays[_MOST_STRAY_KEYS:] = [f"{more:,} more keys are misspelt or misplaced"]
    by_target = autoscalers_by_target(autoscalers, namespace)
    return Manifests(
        workloads=tuple(workloads),
        autoscalers=by_target,
        supporting=tuple(_supporting(dump, namespace, decoder)),
        assumptions=(*strays, *_uncounted(dump, workloads, by_target, custom_kinds)),
    )


def _copies(objects: Iterable[FileObject], namespace: str) -> dict[tuple[str, str, str], list[FileObject]]:
    """By kind, namespace and name, in that order. Each use of a `generateName` makes an object of its own."""
    copies = defaultdict(list)
    uses: Counter[tuple[str, str, str]] = Counter()
    for obj in objects:
        kind, home, name = key = (obj.kind, obj.namespace or namespace, obj.name)
        uses[key] += 1
        if name and uses[key] > 1 and not _metadata(obj).name:
            name += f"#{uses[key]}"
        copies[kind, home, name].append(replace(obj, name=name))
    return dict(sorted(copies.items()))


def _agreed(copies: list[FileObject], read: Callable[[FileObject], T]) -> tuple[FileObject, T]:
    """One object and its meaning. Versions tell which copy from a cluster is newer, but nothing ranks others."""
    if all(obj.resource_version for obj in copies):
        copies = Dump(copies).of_kind(copies[0].kind)
    first, *rivals = {bytes(obj.raw): obj for obj in copies}.values()
    for rival in rivals:
        try:
            agree = read(first) == read(rival)
        except InputError:
            # A patch is seldom a whole object.
            agree = False
        if not agree:
            raise InputError(
                f"{first.where}: is defined again, differently, in {rival.source}. If one patches the other, give "
                "--add the output of `kustomize build`. Otherwise remove one."
            )
    return first, read(first)


def _metadata(obj: FileObject) -> _ManifestMetadata:
    with blaming(obj):
        return _read_object(obj.raw).metadata


def _makers_of(obj: FileObject) -> Iterator[tuple[str, str]]:
    """`kubectl get all` lists a workload beside all that it has made."""
    metadata = _metadata(obj)
    for reference in metadata.owner_references:
        if reference.controller:
            yield from makers(Owner(reference.kind, reference.name), metadata.labels)


def _priorities(dump: Dump) -> dict[str, PriorityClass]:
    """By class, with the default under no name."""
    classes: dict[str, PriorityClass] = {}
    for obj in dump.built_in("PriorityClass"):
        with blaming(obj):
            priority = _read_priority_class(obj.raw)
        classes |= dict.fromkeys([obj.name, ""] if priority.global_default else [obj.name], priority)
    return classes


def _supporting(dump: Dump, namespace: str, decoder: Decoder) -> Iterator[ClusterObject]:
    for kind in _SUPPORTING_KINDS:
        for source in dump.of_kind(kind):
            if obj := decoded(decoder, source):
                yield replace(obj, namespace=source.namespace or namespace) if isinstance(obj, Namespaced) else obj


def _uncounted(dump: Dump, workloads: list[ManifestWorkload], scaled: Iterable[str], custom: set[str]) -> Iterator[str]:
    if recipes := dump.built_in("Kustomization"):
        yield f"{recipes[0].source} is not applied: to count what it changes, give --add the output of kustomize build"
    if absent := sorted(set(scaled) - {workload.title for workload in workloads}):
        yield f"an HPA counts only if --add has its workload too, and it lacks {some_of(absent, 1)}"
    if custom:
        yield f"pods that operators would create for custom resources are not counted: {', '.join(sorted(custom))}"
    if any(workload.source.kind in ("Job", "CronJob") for workload in workloads):
        yield "Jobs and CronJobs are costed as if one run of each never ended"
