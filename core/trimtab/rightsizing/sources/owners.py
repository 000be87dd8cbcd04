"""Whether a workload's controller exists, for custom kinds too."""

from collections.abc import Iterable

from trimtab.kube.api.client import Client
from trimtab.kube.api.resources import ApiResource
from trimtab.model.errors import ignoring
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Vpa
from trimtab.rightsizing.sources.access import Complaints


class Controllers:
    """For one pass. A custom kind is looked up through its `scale` subresource, which one RBAC rule covers for all."""

    def __init__(self, client: Client, index: WorkloadIndex, vpas: Iterable[Vpa], complaints: Complaints) -> None:
        self._client, self._index, self._complaints = client, index, complaints
        self._api_versions = {vpa.target: vpa.target_api_version for vpa in vpas if "." in vpa.target.kind}
        self._known: dict[Ref, bool | None] = {}

    def exists(self, ref: Ref) -> bool | None:
        """None if that could not be found out."""
        if ref not in self._api_versions:
            return self._index.exists(ref)
        if ref not in self._known:
            self._known[ref] = None
            with self._complaints.outliving("A controller cannot be looked up, so its history stays", name=str(ref)):
                self._known[ref] = self._look_up(ref, self._api_versions[ref])
        return self._known[ref]

    def _look_up(self, ref: Ref, api_version: str) -> bool | None:
        served = {each["name"]: each["kind"] for each in self._client.get(f"/apis/{api_version}").get("resources", ())}
        kind = ref.kind.partition(".")[0]
        plural = next((name for name in served if served[name] == kind and f"{name}/scale" in served), None)
        if plural is None:
            return None
        scale = ApiResource(kind, api_version, f"{plural}/scale")
        with ignoring(404), scale.needing("get"):
            self._client.get(scale.path(ref.namespace, ref.name))
            return True
        return False
