"""What replicas share: the shape that the scheduler reads, and the rules for evicting them."""

import math
import re
from collections.abc import Iterable

from trimtab.kube.decode.interning import shared
from trimtab.kube.decode.pods.requests import Grants, is_sidecar, pod_requests
from trimtab.kube.decode.pods.schema import (
    Affinity,
    AffinityTerm,
    PodAffinity,
    PodAnnotations,
    PodSpec,
    TemplateMetadata,
)
from trimtab.kube.decode.selectors import node_term, node_terms, selector
from trimtab.model.cluster.batch import COSCHEDULING, KUBERNETES, VOLCANO
from trimtab.model.cluster.nodes import CORDON_TAINT
from trimtab.model.cluster.pods import (
    DeviceClaim,
    HostPort,
    Owner,
    PodRules,
    PodShape,
    PodTerm,
    SoftRules,
    Spread,
    Toleration,
)
from trimtab.model.cluster.selectors import Labels, Requirement
from trimtab.model.frozen import FrozenMap
from trimtab.model.times import parse_duration

# Admission turns a class into a number, so templates have only the name. These two are the same in every cluster.
_BUILT_IN_PRIORITIES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_DAEMON_TOLERATIONS = (
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/disk-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/pid-pressure", "Exists", effect="NoSchedule"),
    Toleration(CORDON_TAINT, "Exists", effect="NoSchedule"),
)
_NO_NETWORK_YET = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")
_INT32 = re.compile(r"[+-]?[0-9]{1,10}")


def pod_shape(namespace: str, labels: Labels, spec: PodSpec, grants: Grants, admitted: bool) -> PodShape:
    """`admitted` says that an API server has stored the pod, and so has merged its affinity's label keys."""
    affinity = spec.affinity or Affinity()
    # Merging again would be wrong for a pod that has been relabelled since.
    unmerged = {} if admitted else labels
    return PodShape(
        namespace=shared(namespace),
        labels=FrozenMap(labels),
        requests=pod_requests(spec, grants),
        priority=_BUILT_IN_PRIORITIES.get(spec.priority_class_name, 0) if spec.priority is None else spec.priority,
        preempts=spec.preemption_policy != "Never",
        node_selector=shared(FrozenMap(spec.node_selector or {})),
        node_affinity=node_terms(affinity.node_affinity.required) if affinity.node_affinity else None,
        tolerations=shared(
            tuple(dict.fromkeys(Toleration(t.key, t.operator or "Equal", t.value, t.effect) for t in spec.tolerations))
        ),
        host_ports=_host_ports(spec),
        affinity=_pod_terms(affinity.pod_affinity, namespace, unmerged),
        anti_affinity=_pod_terms(affinity.pod_anti_affinity, namespace, unmerged),
        spread=_spread(spec, labels, "DoNotSchedule"),
        soft=_soft_rules(affinity, namespace, unmerged, _spread(spec, labels, "ScheduleAnyway")),
        device_claims=_device_claims(spec),
        unmodelled=_unmodelled(spec),
    )


def daemon_tolerations(spec: PodSpec) -> tuple[Toleration, ...]:
    """The template's own, and those that the DaemonSet controller adds."""
    added = (*_DAEMON_TOLERATIONS, _NO_NETWORK_YET) if spec.host_network else _DAEMON_TOLERATIONS
    return (*spec.tolerations, *added)


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    return tuple(
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in (*filter(is_sidecar, spec.init_containers), *spec.containers)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _pod_terms(affinity: PodAffinity | None, namespace: str, labels: Labels) -> tuple[PodTerm, ...]:
    return tuple(_pod_term(term, namespace, labels) for term in (affinity.required if affinity else ()))


def _pod_term(term: AffinityTerm, namespace: str, labels: Labels) -> PodTerm:
    own = _own_values(term.match_label_keys, "In", labels) + _own_values(term.mismatch_label_keys, "NotIn", labels)
    return PodTerm(
        term.topology_key,
        selector(term.label_selector, own),
        term.namespaces if term.namespaces or term.namespace_selector else (namespace,),
        selector(term.namespace_selector),
    )


def _soft_rules(affinity: Affinity, namespace: str, labels: Labels, spread: tuple[Spread, ...]) -> SoftRules:
    for_nodes = affinity.node_affinity.preferred if affinity.node_affinity else ()
    for_pods = (
        (sign * each.weight, _pod_term(each.pod_affinity_term, namespace, labels))
        for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
        for each in (terms.preferred if terms else ())
        if each.weight > 0 and each.pod_affinity_term
    )
    node_affinity = tuple((each.weight, node_term(each.preference)) for each in for_nodes if each.weight > 0)
    return shared(SoftRules(node_affinity, tuple(for_pods), spread))


def _spread(spec: PodSpec, labels: Labels, when_unsatisfiable: str) -> tuple[Spread, ...]:
    return tuple(
        Spread(
            constraint.topology_key,
            selector(constraint.label_selector, _own_values(constraint.match_label_keys, "In", labels)),
            constraint.max_skew,
            constraint.min_domains,
            honor_affinity=constraint.node_affinity_policy == "Honor",
            honor_taints=constraint.node_taints_policy == "Honor",
        )
        for constraint in spec.topology_spread_constraints
        if constraint.when_unsatisfiable == when_unsatisfiable
    )


def _own_values(keys: Iterable[str], operator: str, labels: Labels) -> list[Requirement]:
    return [Requirement(key, operator, (labels[key],)) for key in keys if key in labels]


def _device_claims(spec: PodSpec) -> tuple[DeviceClaim, ...]:
    every = (DeviceClaim(c.name, c.resource_claim_name, c.resource_claim_template_name) for c in spec.resource_claims)
    return tuple(each for each in every if each.claim or each.template)


def _unmodelled(spec: PodSpec) -> str | None:
    if spec.scheduler_name not in ("", "default-scheduler"):
        return f"uses the scheduler {spec.scheduler_name}"
    # As in the captures of a release that did not read them.
    if len(_device_claims(spec)) < len(spec.resource_claims):
        return "has DRA resource claims that name no claim or template"
    return f"sets {' and '.join(spec.unread)}" if spec.unread else None


def gang_of(metadata: TemplateMetadata, spec: PodSpec) -> tuple[str, str] | None:
    if spec.scheduling_group and spec.scheduling_group.pod_group_name:
        return KUBERNETES, spec.scheduling_group.pod_group_name
    if name := metadata.labels.get("scheduling.x-k8s.io/pod-group"):
        return COSCHEDULING, name
    return (VOLCANO, name) if (name := metadata.annotations.volcano_group) else None


def pod_rules(
    owner: Owner | None,
    annotations: PodAnnotations,
    local_volumes: tuple[str, ...],
    grace: int,
    gang: tuple[str, str] | None,
) -> PodRules:
    """Anyone can write anything in an annotation, so a malformed one counts as absent, as it does for its inventors."""
    safe_volumes = annotations.safe_volumes.split(",")
    safe_to_evict = annotations.safe_to_evict
    return PodRules(
        owner=owner,
        daemon=annotations.daemon == "true" or (owner is not None and owner.kind == "DaemonSet"),
        mirror=annotations.mirror is not None,
        safe_to_evict=safe_to_evict if safe_to_evict in ("true", "false", "on-completion") else None,
        do_not_disrupt=math.inf if annotations.do_not_disrupt == "true" else _duration(annotations.do_not_disrupt),
        local_volumes=tuple(name for name in local_volumes if name not in safe_volumes),
        evict_daemon=None if annotations.evict_daemon is None else annotations.evict_daemon == "true",
        scale_up_delay=_duration(annotations.scale_up_delay),
        deletion_cost=_integer(annotations.deletion_cost),
        grace_seconds=grace,
        index_failures=_integer(annotations.index_failures),
        surging=annotations.surge is not None,
        gang=gang,
        request=annotations.request or annotations.old_request,
        request_class=annotations.request_class or annotations.old_request_class,
    )


def _integer(text: str) -> int:
    return int(text) if _INT32.fullmatch(text) else 0


def _duration(text: str) -> float:
    try:
        return max(parse_duration(text), 0.0) if text else 0.0
    except ValueError:
        return 0.0
