"""The management cluster's API: where objects are, fresh reads, and the two writes that scale a group."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import structs

from trimtab.plugin import DeniedError, GoneError, InputError, KubeClient, KubeError, ProviderError, ThrottledError
from trimtab_clusterapi.api import marks, receipt
from trimtab_clusterapi.api.decrement import Decrement
from trimtab_clusterapi.api.family import Family, families
from trimtab_clusterapi.api.schema import DEPLOYMENT, KINDS, MACHINE, SET, Json, Machine, Scalable, parse
from trimtab_clusterapi.environment import Environment
from trimtab_clusterapi.keys import DECREMENT

# A controller's status updates cause conflicts that mean nothing.
_ATTEMPTS = 8


class UnansweredError(ProviderError):
    """The request may or may not have taken effect, and may yet."""


class Management:
    """Methods raise ProviderError. Connecting raises InputError if Cluster API is not there."""

    def __init__(self, client: KubeClient, environment: Environment) -> None:
        self.client = client
        self._keys = environment.keys
        with typed_errors(f"discover {environment.api_group}"):
            self._root, served = _discover(client, environment)
        self.kinds = tuple(kind for kind in KINDS if kind in served)
        # For each kind whose scale we may update but not patch, as under Cluster Autoscaler's older role.
        self._update_only: set[str] = set()

    def path(self, kind: str, namespace: str, name: str = "") -> str:
        return resource_path(self._root, f"{kind.lower()}s", namespace, name)

    def read_head(self, group_name: str) -> Family:
        """A group afresh, without its MachineSets and Machines."""
        kind, namespace, name = group_name.split("/")
        with typed_errors(f"get {kind.lower()}s in {namespace}"):
            head = parse(self.client.get(self.path(kind, namespace, name)), Scalable)
        return Family(kind=kind, head=head, keys=self._keys)

    def read(self, group_name: str) -> Family:
        """A group afresh. Its head is read first, so a write that depends on the head also covers the rest."""
        bare = self.read_head(group_name)
        scalables = {bare.kind: [bare.head]}
        if bare.kind == DEPLOYMENT:
            scalables[SET] = [parse(obj, Scalable) for obj in self._selected(SET, bare)]
        machines = [parse(obj, Machine) for obj in self._selected(MACHINE, bare)]
        for family in families(scalables, machines, self._keys):
            if family.name == group_name:
                return family
        raise GoneError(f"{group_name} now belongs to a MachineDeployment")

    def set_replicas(self, family: Family, replicas: int) -> Scalable:
        """Write only if the spec is still the one in `family`, and return the head as it then is."""
        head = family.head
        for _ in range(_ATTEMPTS):
            with (
                typed_errors(f"update or patch {family.kind.lower()}s/scale in {family.namespace}"),
                unless_conflict(),
            ):
                self._scale(family.kind, head, replicas)
                metadata = structs.replace(head.metadata, generation=head.metadata.generation + 1)
                return structs.replace(head, metadata=metadata, spec=structs.replace(head.spec, replicas=replicas))
            head = self.read_head(family.name).head
            if _decided_on(head) != _decided_on(family.head):
                break
        raise ThrottledError(f"somebody else changed {family.name} at the same time", code="Conflict")

    def mark(self, family: Family, machine: Machine) -> int | None:
        """Make a Machine the first to go. A mark that is already there, whoever's, stays as it is.

        Returns the generation that Cluster API will report once it has seen the mark, or None if it reports none.
        """

        def edit(whole: Json) -> Json:
            annotations = {self._keys.delete_machine: marks.new_mark()} | whole["metadata"].get("annotations", {})
            marked = _annotated(whole, annotations | {DECREMENT: str(Decrement.of(family.head))})
            return marked | {"spec": receipt.nudged_spec(whole)} if machine.status.seen_generation else marked

        before, after = self._edit(machine, edit)
        # A release that lacks the field drops it, and then the generation stays.
        return after if after > before else None

    def unmark(self, family: Family, machine: Machine) -> None:
        """Lift the mark, if it is ours. The record of a decrement stays if that may have been made."""

        def is_lifted(key: str, value: str) -> bool:
            if key == DECREMENT:
                return machine.name not in family.passed_over
            return key == self._keys.delete_machine and marks.is_ours(value)

        def edit(whole: Json) -> Json:
            annotations = whole["metadata"].get("annotations", {})
            kept = {key: value for key, value in annotations.items() if not is_lifted(key, value)}
            return whole if kept == annotations else _annotated(whole, kept)

        self._edit(machine, edit)

    def _edit(self, machine: Machine, edit: Callable[[Json], Json]) -> tuple[int, int]:
        """Returns the Machine's generation before and after. A Machine that is gone needs no edit."""
        namespace = machine.metadata.namespace
        path = self.path(MACHINE, namespace, machine.name)
        for _ in range(_ATTEMPTS):
            try:
                with typed_errors(f"get and update machines in {namespace}"), unless_conflict():
                    before = self.client.get(path)
                    edited = edit(before)
                    after = before if edited == before else self.client.write("PUT", path, edited)
                    return before["metadata"]["generation"], after["metadata"]["generation"]
            except GoneError:
                return 0, 0
        raise ThrottledError(f"somebody else keeps changing Machine {namespace}/{machine.name}", code="Conflict")

    def _scale(self, kind: str, head: Scalable, replicas: int) -> None:
        own = head.metadata
        scale = {
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": own.name, "namespace": own.namespace, "resourceVersion": own.resource_version},
            "spec": {"replicas": replicas},
        }
        path = f"{self.path(kind, own.namespace, own.name)}/scale"
        try:
            self.client.write("PUT" if kind in self._update_only else "PATCH", path, scale)
        except KubeError as error:
            if error.status != 403:
                raise
            self._update_only ^= {kind}
            self.client.write("PUT" if kind in self._update_only else "PATCH", path, scale)

    def _selected(self, kind: str, family: Family) -> list[Json]:
        selector = ",".join(f"{key}={value}" for key, value in family.head.spec.selector.match_labels.items())
        with typed_errors(f"list {kind.lower()}s in {family.namespace}"):
            return list(self.client.get(self.path(kind, family.namespace), {"labelSelector": selector})["items"])


def resource_path(root: str, plural: str, namespace: str, name: str = "") -> str:
    return "/".join(filter(None, (root, namespace and f"namespaces/{namespace}", plural, name)))


@contextmanager
def typed_errors(action: str) -> Iterator[None]:
    """Turn the API server's failures into a provider's. `action` is worded as the permission that it needs."""
    try:
        yield
    except KubeError as error:
        if error.status in (401, 403):
            raise DeniedError(f"the management cluster does not let trimtab {action}: {error}") from error
        kind = {404: GoneError, 429: ThrottledError}.get(error.status, ProviderError)
        raise (kind if 400 <= error.status < 500 else UnansweredError)(f"could not {action}: {error}") from error


@contextmanager
def unless_conflict() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.status != 409:
            raise


def _annotated(whole: Json, annotations: dict[str, str]) -> Json:
    return whole | {"metadata": whole["metadata"] | {"annotations": annotations}}


def _decided_on(head: Scalable) -> object:
    return head.metadata.uid, head.metadata.generation, head.metadata.annotations


def _discover(client: KubeClient, environment: Environment) -> tuple[str, set[str]]:
    """The root of Cluster API's paths, and the kinds that are served under it."""
    group = environment.api_group
    try:
        offered = client.get(f"/apis/{group}")
    except KubeError as error:
        if error.status != 404:
            raise
        raise InputError(
            f"The management cluster does not serve {group}. If Cluster API runs in another cluster, give its "
            "kubeconfig as --cloud-config; if it uses another API group, set CAPI_GROUP."
        ) from error
    versions = [each["version"] for each in offered["versions"]]
    version = environment.api_version or offered["preferredVersion"]["version"]
    if version not in versions:
        raise InputError(
            f"CAPI_VERSION is {version}, but {group} is served as {', '.join(versions)}. Use one of those."
        )
    root = f"/apis/{group}/{version}"
    served = {resource["kind"] for resource in client.get(root)["resources"]}
    if not {SET, MACHINE} <= served:
        raise InputError(f"{group}/{version} lacks MachineSets or Machines. Check CAPI_GROUP and CAPI_VERSION.")
    return root, served
