"""Writing the status of a ProvisioningRequest or a CapacityBuffer."""

from trimtab.kube.api.client import Client, Json, writable
from trimtab.kube.api.pacing import despite_conflicts
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.kube.decode import Decoder
from trimtab.model.batches import StatusUpdate
from trimtab.model.cluster.batch import BUFFER_KIND, REQUEST_KIND, CapacityBuffer, Condition
from trimtab.model.errors import ignoring
from trimtab.model.times import format_time


def write_status(client: Client, decoder: Decoder, update: StatusUpdate) -> None:
    subject, status = update.subject, update.status
    kind = BUFFER_KIND if isinstance(subject, CapacityBuffer) else REQUEST_KIND
    resource = API_RESOURCES[kind]

    def attempt() -> None:
        with resource.needing("get"):
            raw = client.read(resource.path(subject.namespace, subject.name))
        # A plan from a cache that lags must not take back what a later one has promised.
        if decoder.decode(kind, raw) != subject:
            return
        whole = writable(raw)
        written, generation = whole.get("status") or {}, whole["metadata"].get("generation")
        others = {each["type"]: each for each in written.get("conditions") or ()}
        changed = {c.type: _condition(c, generation) for c in status.conditions if c not in subject.status.conditions}
        written["conditions"] = list((others | changed).values())
        if isinstance(subject, CapacityBuffer):
            written |= {
                "provisioningStrategy": subject.strategy,
                "replicas": status.replicas,
                "podTemplateRef": {"name": status.template} if status.template else None,
                "podTemplateGeneration": status.template_generation or None,
            }
        whole["status"] = {key: value for key, value in written.items() if value is not None}
        with resource.subresource("status").needing("update"):
            client.write_raw("PUT", resource.subresource("status").path(subject.namespace, subject.name), whole)

    with ignoring(404):
        despite_conflicts(attempt)


def _condition(condition: Condition, generation: int | None) -> Json:
    return {
        "type": condition.type,
        "status": str(condition.holds),
        "reason": condition.reason,
        "message": condition.message,
        "lastTransitionTime": format_time(condition.since),
        "observedGeneration": generation,
    }
