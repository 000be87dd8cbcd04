"""What a made group copies from its source."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from trimtab.plugin import RefusedError
from trimtab_gce import keys
from trimtab_gce.api.origin import Origin
from trimtab_gce.api.refs import last_part
from trimtab_gce.api.resources import InstanceTemplate, MachineType, Manager
from trimtab_gce.catalog.facts import MachineFacts
from trimtab_gce.templates.booting import boot_rule, refuse_ties
from trimtab_gce.templates.node import MigTemplate, mig_template
from trimtab_gce.templates.retyping import Retyping

Json = dict[str, Any]


def revision_of(manager: Manager) -> str:
    """Templates cannot be edited, so the name stands for one."""
    copied = (manager.all_instances_config, manager.auto_healing_policies, manager.target_pools)
    return _digest([last_part(manager.templates[0]), copied, manager.stateful_policy])


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    manager: Manager
    # The properties of its template, with every field.
    properties: Json
    machine: MachineFacts
    # Of its nodes.
    labels: dict[str, str]

    def refuse_if_unsafe(self) -> None:
        if keys.NODE_POOL in self.labels or "goog-k8s-node-pool-name" in self.properties.get("labels", {}):
            raise RefusedError("it belongs to a GKE node pool, and GKE would neither upgrade nor repair a copy")
        if any(self.manager.stateful_policy.get("preservedState", {}).values()):
            raise RefusedError("it has a stateful policy, so its VMs are not interchangeable")
        refuse_ties(self.properties)

    @cached_property
    def can_boot(self) -> Callable[[MachineType], bool]:
        return boot_rule(self.properties, self.labels[keys.ARCHITECTURE])

    def template(self, origin: Origin, machine: MachineFacts) -> Json:
        """With the source's all-instances configuration laid over it, so that a change there is seen as drift."""
        overrides = self.manager.all_instances_config.properties
        own = {item["key"]: item.get("value", "") for item in self.properties.get("metadata", {}).get("items", ())}
        retyping = Retyping(last_part(self.properties["machineType"]), self.machine, origin.instance_type, machine)
        metadata = retyping.applied(own | dict(overrides.metadata))
        metadata.pop("trimtab-hourly-price", None)
        properties = self.properties | {
            # A URL here gets an internal error.
            "machineType": origin.instance_type,
            "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
            "labels": self.properties.get("labels", {}) | dict(overrides.labels),
        }
        return {"name": f"{origin.name}-{_digest(properties)}", "description": str(origin), "properties": properties}

    def next_node(self, origin: Origin, machine: MachineFacts) -> MigTemplate:
        template = msgspec.convert(self.template(origin, machine), InstanceTemplate, strict=False)
        return mig_template(template, {}, {origin.instance_type: machine}, (origin.zone,))

    def settings(self, origin: Origin, template_url: str) -> Json:
        """The fields that a MIG is made with, and patched with."""
        return {
            "description": str(origin),
            "instanceTemplate": template_url,
            "versions": [{"instanceTemplate": template_url}],
            # Compute Engine's own updates would replace VMs undrained.
            "updatePolicy": {"type": "OPPORTUNISTIC"},
            "autoHealingPolicies": msgspec.to_builtins(self.manager.auto_healing_policies),
            "targetPools": list(self.manager.target_pools),
        }


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:8]
