"""What a made group copies from its source."""

import hashlib
from functools import cached_property

import msgspec

from trimtab.plugin import NodeGroup, RefusedError
from trimtab_clusterapi.api.origin import Origin
from trimtab_clusterapi.api.schema import DEPLOYMENT, Json
from trimtab_clusterapi.keys import CAPACITY_PREFIX, DEPLOYMENT_NAME, MADE, MADE_FROM, Keys
from trimtab_clusterapi.templates.booting import CanBoot, boot_rule

_TOPOLOGY = "topology.cluster.x-k8s.io/"
# A controller that is started with --watch-filter ignores objects without this label.
_WATCH_FILTER = "cluster.x-k8s.io/watch-filter"
_OF_ANY_TYPE = ("ephemeral-disk", "maxPods", "labels", "taints", "csi-driver")
_NOT_INHERITED = ("trimtab.dev/hourly-price", MADE_FROM)


class Blueprint:
    """Metadata is copied by allow-list: a GitOps tool prunes what bears its labels and is not in Git."""

    def __init__(self, source: NodeGroup, deployment: Json, template: Json, installation: str, keys: Keys) -> None:
        self.source = source
        self._deployment = deployment
        self._template = template
        self._keys = keys
        self.installation = installation

    def boot_rule(self) -> CanBoot:
        """Raises RefusedError."""
        if f"{_TOPOLOGY}owned" in self._deployment["metadata"].get("labels", {}):
            raise RefusedError("it belongs to a ClusterClass topology, which would delete templates that a copy shares")
        # v1beta2 has it under `rollout`.
        if self._spec.get("rollout", self._spec).get("strategy", {}).get("type") == "OnDelete":
            raise RefusedError("its strategy is OnDelete, and whoever replaces its Machines would not replace a copy's")
        return boot_rule(self._template["kind"], self._template["spec"].get("template", {}).get("spec") or {})

    @cached_property
    def revision(self) -> str:
        return _digest([self._spec, self._annotations, self._labels, self._template["spec"]])

    def is_followed_by(self, origin: Origin) -> bool:
        return origin.revision == self.revision and self.installation in ("", origin.installation)

    def template(self, origin: Origin) -> Json:
        """Templates are immutable, so its name ends in a digest of its spec."""
        spec = self._template["spec"]
        machine = spec["template"]["spec"] | {"instanceType": origin.instance_type}
        spec = spec | {"template": spec["template"] | {"spec": machine}}
        metadata = self._metadata(f"{origin.name}-{_digest(spec)}", origin, {})
        return {key: self._template[key] for key in ("apiVersion", "kind")} | {"metadata": metadata, "spec": spec}

    def deployment(self, origin: Origin, like: NodeGroup, existing: Json | None = None) -> Json:
        """`like` is the group as offered. One that exists keeps its replicas, its selector and others' metadata."""
        node_labels = {**like.template.labels, "node.kubernetes.io/instance-type": origin.instance_type}
        annotations = self._annotations | {
            self._keys.min_size: "0",
            self._keys.max_size: str(like.max_size),
            f"{CAPACITY_PREFIX}labels": ",".join(f"{key}={value}" for key, value in sorted(node_labels.items())),
            **({f"{CAPACITY_PREFIX}maxPods": str(origin.pods)} if origin.pods else {}),
        }
        metadata = self._metadata(origin.name, origin, annotations)
        selector = {self._keys.cluster_name: self._spec["clusterName"], DEPLOYMENT_NAME: origin.name}
        of_old_type = self.source.template.labels.keys() - like.template.labels.keys()
        machine = self._spec["template"]
        labels = {
            key: value
            for key, value in machine.get("metadata", {}).get("labels", {}).items()
            if key not in of_old_type and not key.startswith(_TOPOLOGY)
        }
        reference = machine["spec"]["infrastructureRef"] | {"name": self.template(origin)["metadata"]["name"]}
        machine = {
            "metadata": machine.get("metadata", {}) | {"labels": labels | selector},
            "spec": machine["spec"] | {"infrastructureRef": {k: v for k, v in reference.items() if k != "uid"}},
        }
        spec = self._spec | {"replicas": 0, "selector": {"matchLabels": selector}, "template": machine}
        if existing:
            had = existing["metadata"]
            others = {key: value for key, value in had.get("annotations", {}).items() if not self._is_copied(key)}
            metadata = had | {
                "labels": had.get("labels", {}) | metadata["labels"],
                "annotations": others | metadata["annotations"],
            }
            spec |= {key: existing["spec"][key] for key in ("replicas", "selector")}
        return {"apiVersion": self._deployment["apiVersion"], "kind": DEPLOYMENT, "metadata": metadata, "spec": spec}

    def _metadata(self, name: str, origin: Origin, annotations: Json) -> Json:
        return {
            "name": name,
            "namespace": self._deployment["metadata"]["namespace"],
            "labels": self._labels | {MADE: origin.name},
            "annotations": annotations | {MADE_FROM: str(origin)},
        }

    @property
    def _spec(self) -> Json:
        return {key: value for key, value in self._deployment["spec"].items() if key not in ("replicas", "selector")}

    @property
    def _labels(self) -> Json:
        own = self._deployment["metadata"].get("labels", {})
        filtered = {_WATCH_FILTER: own[_WATCH_FILTER]} if _WATCH_FILTER in own else {}
        return filtered | {self._keys.cluster_name: self._spec["clusterName"]}

    @property
    def _annotations(self) -> Json:
        own = self._deployment["metadata"].get("annotations", {})
        return {key: value for key, value in own.items() if self._is_copied(key)}

    def _is_copied(self, annotation: str) -> bool:
        if annotation.startswith(CAPACITY_PREFIX):
            return annotation.removeprefix(CAPACITY_PREFIX) in _OF_ANY_TYPE
        return annotation.startswith(("trimtab.dev/", self._keys.options_prefix)) and annotation not in _NOT_INHERITED


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:8]
