"""Builds a world that starts as a snapshot."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from msgspec import structs

from trimtab.clusterstate.made_groups import as_its_source
from trimtab.clusterstate.prices import basis_of
from trimtab.inputs.dumps.gaps import DUMP_COMMAND, PODS_LEFT_OUT
from trimtab.inputs.dumps.revisions import without_old_revisions
from trimtab.inputs.observation import Observation
from trimtab.model.cluster.index import ClusterObject
from trimtab.model.cluster.objects import DisruptionBudget
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError
from trimtab.model.groups import Group, Instance, InstanceState, NodeGroup
from trimtab.model.plan import Plan
from trimtab.model.policy import NodeCount
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.decide import decide
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.cluster.budgets import PodBudget
from trimtab.simulation.cluster.devices import device_objects
from trimtab.simulation.cluster.workloads import SimulatedWorkload
from trimtab.simulation.world import World

_DEFAULTS = Settings()


def starting_point(seen: Observation, cluster_name: str) -> tuple[Snapshot, tuple[str, ...]]:
    """What of a cluster can be simulated, and what that assumes. `seen` keeps its ReplicaSets. Raises InputError."""
    snapshot = structs.replace(seen.snapshot, cluster=without_old_revisions(seen.snapshot.cluster, seen.kept))
    if (stopped := snapshot.history.removals_stopped) == PODS_LEFT_OUT:
        raise InputError(f"cannot simulate: {stopped}. Dump the cluster with `{DUMP_COMMAND}`")
    plan = _first_plan(snapshot, seen.now, cluster_name)
    assumptions = plan.assumptions
    if stopped:
        assumptions += (f"the runs remove nodes, though the real cluster would not: {stopped}",)
    # Another cluster's instances would be given nodes in this one.
    ours = tuple(group for group in snapshot.groups if not plan.groups[group.name].left_alone)
    return structs.replace(snapshot, groups=ours), assumptions


def _first_plan(snapshot: Snapshot, now: float, cluster_name: str = "") -> Plan:
    """It knows what each group's next node will be like, and has a price for it even where no catalog does."""
    return decide(snapshot, Settings(scale_down_enabled=False, cluster_name=cluster_name), now)


def world_like(
    snapshot: Snapshot,
    *,
    seed: int,
    start: float,
    node_startup: float,
    plugins: Plugins | None = None,
    settings: Settings = _DEFAULTS,
) -> World:
    """`plugins` and `settings` size and price the groups that are made in it."""
    cluster = snapshot.cluster
    statuses = _first_plan(snapshot, start).groups
    groups = {
        group.name: replace(
            group,
            hourly_price=statuses[group.name].hourly_price,
            price_basis=basis_of(group),
            # The price is final.
            markup=group.markup or 1.0,
        )
        for group in snapshot.groups
    }

    def described(listed: NodeGroup) -> Group:
        if listed.name not in groups:
            groups[listed.name] = as_its_source(describe(listed, world.plugins, settings), groups[listed.ruled_by])
        return replace(groups[listed.name], listed=listed)

    world = World(describe=described, plugins=plugins, seed=seed, start=start)
    world.store.unseen_kinds = cluster.unseen_kinds
    for workload in _workloads(cluster):
        world.workloads.add(workload)
    for obj in _as_they_are(cluster):
        world.store.put(obj)
    for key in sorted(cluster.disruption_budgets):
        world.budgets.add(_spec_of(cluster.disruption_budgets[key], cluster))
    node_names = {node.provider_id: node.name for node in cluster.nodes.values() if node.provider_id}
    for group in snapshot.groups:
        status = statuses[group.name]
        unaccounted = tuple(pod for pod in status.daemons if not cluster.controller_of(pod))
        traits = Traits(node=status.template, static_pods=unaccounted)
        world.add_group(_with_node_names(group, node_names), traits.ready_after(node_startup))
    return world


def _as_they_are(cluster: Cluster) -> Iterator[ClusterObject]:
    for objects in (
        cluster.namespaces,
        cluster.config_maps,
        cluster.pod_templates,
        cluster.quotas,
        cluster.buffers,
        cluster.provisioning_requests,
        cluster.pod_groups,
        cluster.claims,
        cluster.volumes,
        cluster.storage_classes,
        cluster.csi_nodes,
        cluster.csi_drivers,
        cluster.storage_capacities,
        cluster.nodes,
    ):
        yield from (objects[key] for key in sorted(objects))
    yield from device_objects(cluster)
    yield from cluster.daemon_sets()
    # Files written by hand have no uids, by which drains tell pods apart.
    yield from (structs.replace(pod, uid=pod.uid or pod.key) for pod in sorted(cluster.pods(), key=lambda pod: pod.key))


def _workloads(cluster: Cluster) -> Iterator[SimulatedWorkload]:
    owned: dict[tuple[str, str, str], list[Pod]] = defaultdict(list)
    for pod in cluster.pods():
        if (owner := pod.rules.owner) and not (pod.rules.daemon or pod.rules.mirror):
            owned[owner.kind, pod.namespace, owner.name].append(pod)
    declared = {(c.kind, c.namespace, c.name): c for c in cluster.controllers.values() if c.kind != "DaemonSet"}
    for key in sorted(owned.keys() | declared.keys()):
        (kind, _, name), pods, controller = key, owned[key], declared.get(key)
        # A Job's parallelism says nothing of how much work it has left.
        replicas = controller.replicas if controller and kind != "Job" else None
        replicas = sum(pod.deleted is None for pod in pods) if replicas is None else replicas
        shown = controller.deployment if controller else None
        workload = partial(
            SimulatedWorkload,
            kind=kind,
            name=name,
            replicas=replicas,
            deployment=cluster.deployments.get(shown.key, shown) if shown else None,
        )
        if pods:
            # A real pod shows what admission adds to the template: priority, sidecars, default requests.
            newest = max(pods, key=lambda pod: (pod.created, pod.name))
            shared = tuple(claim for claim in newest.claims if claim not in newest.ephemeral_claims)
            claims = () if kind == "StatefulSet" else shared
            yield workload(shape=newest.shape, rules=newest.rules, claims=claims)
        elif controller and controller.template:
            shape = structs.replace(controller.template, namespace=controller.namespace)
            yield workload(shape=shape)


def _spec_of(status: DisruptionBudget, cluster: Cluster) -> PodBudget:
    """A snapshot has only a budget's status. This is the maxUnavailable that would give it."""
    spec = PodBudget(namespace=status.namespace, name=status.name, selector=status.selector)
    if status.keeps_one:
        return replace(spec, min_available=NodeCount(1))
    covered = [pod for pod in cluster.pods() if spec.covers(pod.shape) and pod.deleted is None]
    unready = sum(not pod.ready for pod in covered)
    # With no pod ready, any budget allows none. It will not stay so once they run.
    unavailable = status.allowed + unready if unready < len(covered) else 1
    return replace(spec, max_unavailable=NodeCount(unavailable))


def _with_node_names(group: Group, by_provider_id: Mapping[str, str]) -> NodeGroup:
    def settled(instance: Instance) -> Instance:
        node = by_provider_id.get(instance.provider_id, instance.node_name)
        state = InstanceState.RUNNING if instance.state is InstanceState.CREATING else instance.state
        return replace(instance, node_name=node, state=state)

    return replace(group.listed, instances=tuple(map(settled, group.listed.instances)))
