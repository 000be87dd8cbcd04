"""PersistentVolumes whose data is on a node's own disks, and would be lost with it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from trimtab.model.cluster.nodes import HOSTNAME, Node
from trimtab.model.cluster.objects import DISPOSABLE, Volume
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept

_ON_A_NODE = ("local", "hostPath")
# How drivers name the label that tells one node from all others: `…/node`, `…/nodeid`, `…/hostname`.
_NAMES_A_NODE = re.compile(r"(^|[/._-])(node|host)[._-]?(name|id)?$", re.IGNORECASE)
_NAME = "metadata.name"


class LocalVolumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def keeping(self, node: Node, pods: Sequence[Pod]) -> Kept | None:
        ephemeral = {f"{pod.namespace}/{name}" for pod in pods for name in pod.ephemeral_claims}
        held = (v for v in (*self._pinned_to(node), *self._mounted_by(pods)) if v.claim not in ephemeral)
        volume = min(filter(self._is_precious, held), key=lambda volume: volume.name, default=None)
        if volume is None:
            return None
        message = f"it holds the local volume {volume.name}" + (f" of claim {volume.claim}" if volume.claim else "")
        subject = f"StorageClass {volume.storage_class}" if volume.storage_class else f"PersistentVolume {volume.name}"
        fix = f'if that data may be lost, annotate the volume or its class {DISPOSABLE}: "true"'
        return Kept(Cause.LOCAL_STORAGE, message, subject, fix)

    def _pinned_to(self, node: Node) -> Iterator[Volume]:
        """A zonal disk is not local, even where its zone has only this node."""
        for key, by_value in self._by_affinity.items():
            value = node.name if key == _NAME else node.labels.get(key)
            if value in by_value:
                names = node.name, node.labels.get(HOSTNAME), node.provider_id.rpartition("/")[2]
                if value in names or _NAMES_A_NODE.search(key):
                    yield from by_value[value]
                else:
                    yield from self._on_nodes.get((key, value), ())

    def _mounted_by(self, pods: Sequence[Pod]) -> Iterator[Volume]:
        """A hostPath volume need not say where it is."""
        claims = (self._cluster.claims.get(f"{pod.namespace}/{name}") for pod in pods for name in pod.claims)
        volumes = (self._cluster.volumes.get(claim.volume) for claim in claims if claim)
        return (volume for volume in volumes if volume and volume.source in _ON_A_NODE)

    def _is_precious(self, volume: Volume) -> bool:
        claim = self._cluster.claims.get(volume.claim)
        if claim and claim.ephemeral and claim.volume == volume.name:
            return False
        if volume.disposable is not None:
            return not volume.disposable
        storage_class = self._cluster.storage_classes.get(volume.storage_class)
        return not (storage_class and storage_class.disposable)

    @cached_property
    def _by_affinity(self) -> dict[str, dict[str, list[Volume]]]:
        """The volumes that hold data, by each label and value that their node affinity asks for."""
        found: dict[str, dict[str, list[Volume]]] = defaultdict(lambda: defaultdict(list))
        for volume in self._cluster.volumes.values():
            for term in (volume.node_affinity or ()) if volume.holds_data else ():
                asked = [each for each in (*term.labels, *term.fields) if each.operator == "In"]
                # A term that names a node may name its zone as well.
                for each in [each for each in asked if _NAMES_A_NODE.search(each.key) or each.key == _NAME] or asked:
                    for value in each.values:
                        found[each.key][value].append(volume)
        return found

    @cached_property
    def _on_nodes(self) -> dict[tuple[str, str], list[Volume]]:
        """Those of them that are local whatever label selects their node."""
        return {
            (key, value): [volume for volume in volumes if volume.source in _ON_A_NODE]
            for key, by_value in self._by_affinity.items()
            for value, volumes in by_value.items()
        }
