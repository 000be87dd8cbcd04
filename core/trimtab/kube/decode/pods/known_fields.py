"""Which fields of a pod's spec may be passed over, and noticing any other that trimtab does not read.

A field is modelled if `schema` names it, and harmless if it is listed here. Any other keeps the pod's node.
"""

from collections.abc import Iterator, Mapping
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from trimtab.kube.decode import selectors
from trimtab.kube.decode.pods import schema as pod
from trimtab.kube.decode.wire import RawJson, Reader, without_nulls
from trimtab.model.cluster.pods import Toleration

T = TypeVar("T")

_HARMLESS = {
    pod.PodSpec: """
        activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
        hostAliases hostIPC hostPID hostUsers hostname hostnameOverride imagePullSecrets os readinessGates
        restartPolicy securityContext serviceAccount serviceAccountName setHostnameAsFQDN
        shareProcessNamespace subdomain""",
    pod.Container: """
        args command env envFrom image imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
        terminationMessagePolicy tty volumeDevices volumeMounts workingDir""",
    # Any number of nodes can mount these. A disk that is written inline has a zone and an attachment, unseen.
    pod.PodVolume: "azureFile cephfs configMap csi downwardAPI gitRepo glusterfs image nfs projected quobyte secret",
    # These only share out the pod's `resourceClaims`.
    pod.Requirements: "claims",
    pod.Port: "name",
    pod.Affinity: "",
    # What a preferred term holds is not checked, since it keeps no pod from a node.
    pod.NodeAffinity: "",
    pod.PodAffinity: "",
    pod.AffinityTerm: "",
    pod.SpreadConstraint: "",
    Toleration: "tolerationSeconds",
    selectors.Expression: "",
    selectors.LabelSelector: "",
    selectors.NodeSelector: "",
    selectors.NodeSelectorTerm: "",
}
HARMLESS: Mapping[type, list[str]] = {schema: names.split() for schema, names in _HARMLESS.items()}


class PodSpecReader(Reader[T]):
    """Reads objects that have a pod's spec at `path`, and lists in its `unread` the fields that may matter.

    The parser does the checking in its one pass, by refusing such a field. Only then is the object walked.
    """

    def __init__(self, schema: type[T], *path: str) -> None:
        super().__init__(_strict(schema))
        self.schema, self._path, self._lenient = schema, path, Reader(schema)

    def convert(self, parsed: object) -> T:
        spec = whole = without_nulls(parsed)
        for key in self._path:
            spec = spec.get(key) if isinstance(spec, dict) else None
        if unread := sorted(set(_unread(spec, pod.PodSpec, "spec"))):
            spec[pod.UNREAD] = unread
        return msgspec.convert(whole, self.schema)

    def essentials(self, raw: RawJson) -> T:
        read = self(raw)
        return read if type(read) is self.schema else self._lenient(raw)


@cache
def members(schema: type) -> dict[str, type | None]:
    """The fields that are read, each with the schema of its value if that is checked too."""
    return {field.encode_name: next(_checked_in(field.type), None) for field in msgspec.structs.fields(schema)}


def _checked_in(annotation: Any) -> Iterator[type]:
    if annotation in HARMLESS:
        yield annotation
    for argument in get_args(annotation) if get_origin(annotation) in (tuple, UnionType) else ():
        yield from _checked_in(argument)


def _unread(value: object, schema: type, path: str) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        for key, member in item.items() if isinstance(item, dict) else ():
            if nested := members(schema).get(key):
                yield from _unread(member, nested, f"{path}.{key}")
            elif key not in members(schema) and key not in HARMLESS[schema] and member != []:
                yield f"{path}.{str(key)[:100]}"


def _strict(annotation: Any) -> Any:
    """The same type, but that its structs skip harmless fields unparsed and refuse those that they do not know."""
    if get_origin(annotation) is UnionType:
        return reduce(or_, map(_strict, get_args(annotation)))
    if get_origin(annotation) is tuple:
        return tuple.__class_getitem__(tuple(map(_strict, get_args(annotation))))
    if not (isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)):
        return annotation
    fields: list[Any] = [
        (field.name, strict, _declared(field))
        for field in msgspec.structs.fields(annotation)
        if (strict := _strict(field.type)) != field.type
    ]
    fields += [(name, msgspec.Raw, msgspec.field(default=None, name=name)) for name in HARMLESS.get(annotation, ())]
    checked = annotation in HARMLESS
    if not fields and not checked:
        return annotation
    return msgspec.defstruct(
        annotation.__name__, fields, bases=(annotation,), forbid_unknown_fields=checked, omit_defaults=True
    )


def _declared(field: msgspec.structs.FieldInfo) -> Any:
    if field.default_factory is not msgspec.NODEFAULT:
        return msgspec.field(default_factory=field.default_factory, name=field.encode_name)
    return msgspec.field(default=field.default, name=field.encode_name)
