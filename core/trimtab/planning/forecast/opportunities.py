"""Changes that a user could make, each as the settings and the offers to plan with. Each builds on consolidation."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from msgspec.structs import replace

from trimtab.model.cluster.nodes import ARCHITECTURE, OPERATING_SYSTEM
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group, PriceBasis
from trimtab.model.policy import Consolidation, Policy
from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import some_of
from trimtab.planning.forecast.aftermath import with_pods

_BY_COST = Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
_ARM = "arm64"
# On supposed spot nodes, so that the pods that they do not suit can keep off them.
_SUPPOSED_SPOT = "trimtab.dev/supposed-spot"
_OFF_SPOT = Requirement(_SUPPOSED_SPOT, "DoesNotExist", ())


class Kind(StrEnum):
    CONSOLIDATION = "consolidation"
    INSTANCE_TYPES = "instanceTypes"
    ARCHITECTURE = "architecture"
    SPOT = "spot"


class Offers(Protocol):
    """The groups that could be made like these, if need be of another architecture or market."""

    def __call__(
        self, groups: Sequence[Group], *, settings: Settings, architecture: str | None = None, spot: bool | None = None
    ) -> tuple[Group, ...]: ...


@dataclass(frozen=True, kw_only=True)
class Trial:
    kind: Kind
    snapshot: Snapshot
    settings: Settings
    how: str
    assumes: str
    # The groups that only this change brings.
    brings: frozenset[str] = frozenset()


def consolidation(snapshot: Snapshot, settings: Settings) -> Trial | None:
    if not (steps := _steps_to_consolidate(snapshot, settings)):
        return None
    return Trial(
        kind=Kind.CONSOLIDATION,
        snapshot=snapshot,
        settings=_consolidating(settings),
        how=_how(steps),
        assumes="pods may be moved, within their PodDisruptionBudgets",
    )


def other_machines(snapshot: Snapshot, settings: Settings, offers: Offers) -> Iterator[Trial]:
    """Other types first. Arm and spot each come on top of those, but not of each other."""
    steps = _steps_to_consolidate(snapshot, settings) + ([] if settings.provisioning else ["--provision"])
    wider = dataclasses.replace(_consolidating(settings), provisioning=settings.provisioning or (Provisioning(),))
    plain = snapshot.offers if settings.provisioning else offers(snapshot.groups, settings=wider)
    in_use = f", and {_how(steps)}" if steps else ""

    def trial(kind: Kind, base: Snapshot, more: Sequence[Group], how: str, assumes: str) -> Trial:
        offered = replace(base, offers=tuple({each.name: each for each in (*plain, *more)}.values()))
        brings = frozenset(each.name for each in more)
        return Trial(kind=kind, snapshot=offered, settings=wider, how=how, assumes=assumes, brings=brings)

    if plain and not settings.provisioning:
        how = f"{_how(steps)}, or add groups of these types yourself"
        yield trial(
            Kind.INSTANCE_TYPES, snapshot, plain, how, "your node image boots on them, and your zones sell them"
        )
    others = [group for group in snapshot.groups if group.estimate.labels.get(ARCHITECTURE) != _ARM]
    if arm := offers([g for g in others if _runs_linux(g)], settings=wider, architecture=_ARM):
        assumes = f"every pod that selects no architecture, DaemonSets' too, has images for {_ARM}"
        yield trial(Kind.ARCHITECTURE, snapshot, arm, f"add a group with an {_ARM} node image{in_use}", assumes)
    on_demand = [group for group in snapshot.groups if not group.listed.template.spot]
    if spot := [_supposed(each) for each in offers(on_demand, settings=wider, spot=True)]:
        cluster = _choosy_about_spot(snapshot.cluster)
        how = f"add a spot group, with a taint that only pods fit for it tolerate{in_use}"
        assumes = (
            "only replicated, stateless pods go on spot, and bear interruptions; spot prices stay as they usually are"
        )
        yield trial(Kind.SPOT, replace(snapshot, cluster=cluster), spot, how, assumes)


def _steps_to_consolidate(snapshot: Snapshot, settings: Settings) -> list[str]:
    policies = [settings.policy_for(group.listed.ruled_by) for group in snapshot.groups]
    globs = sorted({glob for each in policies if each and each.consolidation is not _BY_COST for glob in each.groups})
    in_config = [f"consolidationPolicy: {_BY_COST} in the config's policy for {some_of(globs)}"] if globs else []
    return in_config + (["--consolidate"] if None in policies else [])


def _how(steps: Sequence[str]) -> str:
    flags = " ".join(step for step in steps if step.startswith("--"))
    return "run with " + " and ".join(filter(None, [flags, *(step for step in steps if not step.startswith("--"))]))


def _consolidating(settings: Settings) -> Settings:
    policies = (*settings.policies, Policy(replaces_drifted=False))
    return dataclasses.replace(
        settings, policies=tuple(dataclasses.replace(policy, consolidation=_BY_COST) for policy in policies)
    )


def _runs_linux(group: Group) -> bool:
    return group.estimate.labels.get(OPERATING_SYSTEM) == "linux"


def _supposed(offer: Group) -> Group:
    """The controller trades no node on an estimated spot price, but it would have the live one."""
    estimate = replace(offer.estimate, labels=FrozenMap({**offer.estimate.labels, _SUPPOSED_SPOT: "true"}))
    return dataclasses.replace(offer, estimate=estimate, price_basis=PriceBasis.KNOWN)


def _choosy_about_spot(cluster: Cluster) -> Cluster:
    """Nothing shows that the pods of a PodTemplate, which a request or a buffer keeps room for, would suit it."""
    pods = [pod if _suits_spot(pod, cluster) else replace(pod, shape=_off_spot(pod.shape)) for pod in cluster.pods()]
    templates = {key: replace(each, shape=_off_spot(each.shape)) for key, each in cluster.pod_templates.items()}
    return replace(with_pods(cluster, pods), pod_templates=templates)


def _suits_spot(pod: Pod, cluster: Cluster) -> bool:
    rules = pod.rules
    if rules.daemon or rules.mirror:
        return True
    is_replicated = len(cluster.replicas.get(pod.workload, ())) > 1
    is_stateless = bool(rules.owner and rules.owner.kind in ("ReplicaSet", "ReplicationController")) and (
        set(pod.claims) <= set(pod.ephemeral_claims) and not rules.local_volumes
    )
    opts_out = rules.do_not_disrupt or rules.safe_to_evict in ("false", "on-completion")
    return is_replicated and is_stateless and not opts_out and pod.namespace != "kube-system"


def _off_spot(shape: PodShape) -> PodShape:
    terms = (NodeTerm(),) if shape.node_affinity is None else shape.node_affinity
    affinity = tuple(replace(term, labels=(*term.labels, _OFF_SPOT)) for term in terms)
    return replace(shape, node_affinity=affinity)
