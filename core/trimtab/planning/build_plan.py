"""Turns the planned cluster, once all is settled, into a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

from trimtab.clusterstate.templates.next_node import named
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import GroupStatus, NewNode, Plan, Step
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Reservation
from trimtab.planning.disruption.finishing import finishing_nodes
from trimtab.planning.disruption.methods.interruption import interrupted
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.disruption.waiting import in_cooldown
from trimtab.planning.expanders import parse_priorities
from trimtab.planning.guesses import guesses
from trimtab.planning.placement.margin import is_loose
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.orchestrator import ScaleUp
from trimtab.planning.scale_up.statuses import batch_reports, buffer_reports, status_updates
from trimtab.scheduling.devices.needs import why_unmodelled


def build_plan(cluster: PlannedCluster, growth: ScaleUp, removals: Removals) -> Plan:
    cluster_state, launched = cluster.state, growth.launched
    writer = _Writer(cluster, [*launched, *(row for change in removals.changes for row in change.bought)])
    reasons: dict[int | None, str] = dict.fromkeys(growth.for_min_size, "MinSize")
    reasons |= dict.fromkeys(growth.for_interrupted, Reason.INTERRUPTED)
    reasons[growth.spare] = "Spare"
    reasons |= dict.fromkeys(growth.room.bought, "CapacityBuffer")
    reasons |= {row: "ProvisioningRequest" for o in growth.batches.values() if o.batch.request for row in o.bought}
    launches = tuple(writer.new_node(row, reasons.get(row, "PendingPods")) for row in launched)
    steps = tuple(map(writer.step, removals.changes))
    evacuation = Step(
        remove=tuple(interrupted(cluster_state, growth.stranded)),
        moves={key: writer.name(row) for key, row in sorted(growth.moved.items())},
    )
    return Plan(
        now=cluster_state.clock.now,
        launches=launches,
        evacuation=evacuation,
        steps=steps,
        size_moves=growth.size_moves,
        cleanups=tuple(
            cleanup
            for state in cluster_state.groups.values()
            for cleanup in (state.cleanup, state.at_deadline)
            if cleanup and not state.group.listed.unknown
        ),
        pending_placements={key: writer.name(row) for key, row in sorted(growth.placed.items())},
        reservations=writer.reservations(growth, evacuation),
        unschedulable=dict(sorted(growth.unschedulable.items())),
        notices={name: tuple(standing.values()) for name, standing in sorted(cluster_state.notices.items())},
        batches=batch_reports(growth, writer.name),
        buffers=buffer_reports(cluster, growth, writer.name),
        attempts=growth.attempts,
        statuses=tuple(status_updates(cluster, growth)),
        kept=dict(sorted(removals.kept.items())),
        unneeded=frozenset(removals.unneeded),
        finishing=finishing_nodes(removals),
        set_aside=growth.room.set_aside,
        budgets=removals.limits.in_force,
        groups=_group_statuses(cluster, (evacuation, *steps)),
        spot_pools=cluster.spot.statuses(
            cluster.purchases().values(), [*cluster_state.interrupted, *(r.name for step in steps for r in step.remove)]
        ),
        node_prices=dict(sorted(cluster_state.prices.items())),
        counts=cluster_state.counts,
        healthy=cluster_state.healthy,
        in_cooldown=in_cooldown(cluster_state),
        assumptions=tuple(dict.fromkeys(_assumptions(cluster, growth))),
        valid_until=cluster_state.clock.next_change,
    )


class _Writer:
    def __init__(self, cluster: PlannedCluster, bought: Sequence[int]) -> None:
        self._cluster, self._offerings = cluster, cluster.purchases()
        unused = (name for number in count(1) if (name := f"new-{number}") not in cluster.observed.nodes)
        self._names = dict(zip(bought, unused, strict=False))

    def name(self, row: int) -> str:
        return self._names.get(row) or self._cluster.layout.nodes[row].name

    def new_node(self, row: int, reason: str) -> NewNode:
        layout, group = self._cluster.layout, self._offerings[row].group
        # Planned pods have no node yet; its own daemons do.
        daemons = tuple(pod for pod in layout.pods_on(row) if pod.node is not None)
        node = named(layout.nodes[row], self.name(row))
        return NewNode(node=node, group=group.name, hourly_price=group.price, reason=reason, daemons=daemons)

    def step(self, change: Change) -> Step:
        add = tuple(self.new_node(row, change.leaving[0].reason) for row in change.bought)
        paid, freed = sum(node.hourly_price for node in add), sum(candidate.price for candidate in change.leaving)
        remove = tuple(
            c.removal(c.price * (1 - paid / freed) if freed else -paid / len(change.leaving)) for c in change.leaving
        )
        placeholders = {pod.key for candidate in change.leaving for pod in candidate.placeholders}
        moves = {key: self.name(row) for key, row in sorted(change.moves.items()) if key not in placeholders}
        buffered = (pod for each in change.leaving for pod in self._cluster.buffered.get(each.row, ()))
        heirs = {self.name(change.moves[pod.key]) for pod in buffered if pod.key in change.moves}
        keep_clear = frozenset(heirs & self._cluster.observed.nodes.keys())
        return Step(remove=remove, add=add, moves=moves, keep_clear=keep_clear, payers=change.payers)

    def reservations(self, growth: ScaleUp, evacuation: Step) -> dict[str, Reservation]:
        cluster = self._cluster
        pods: dict[int, list[str]] = defaultdict(list)
        for key, row in sorted(growth.placed.items()):
            pods[row].append(key)
        movers: dict[int, list[Pod]] = defaultdict(list)
        for pod in (pod for removal in evacuation.remove for pod in removal.pods if pod.key in growth.moved):
            movers[growth.moved[pod.key]].append(pod)
        groups = {**cluster.arriving, **{row: self._offerings[row].group for row in growth.launched}}
        # A node that placeholders wait for is followed too, so that its group is backed off if it never starts.
        for_room = {*growth.room.bought, *(row for outcome in growth.batches.values() for row in outcome.bought)}
        return {
            cluster.reserved.get(row) or self.name(row): Reservation(
                group=group.name,
                zone=cluster.layout.nodes[row].labels.get(ZONE, ""),
                node=self.name(row) if self.name(row) in cluster.observed.nodes else None,
                pods=tuple(pods[row]),
                movers=tuple(movers[row]),
                # Left open, it would collect the pods that are meant for other nodes.
                spare=row == growth.spare or (row in for_room and bool(growth.placed)),
            )
            for row, group in groups.items()
            if pods[row] or movers[row] or row in cluster.reserved or row == growth.spare or row in for_room
        }


def _group_statuses(cluster: PlannedCluster, steps: Sequence[Step]) -> dict[str, GroupStatus]:
    cluster_state = cluster.state
    change: dict[str, float] = defaultdict(float)
    for offering in cluster.purchases().values():
        change[offering.group.name] += offering.group.price
    for removal in (removal for step in steps for removal in step.remove):
        change[removal.group] -= removal.hourly_price
    upcoming = Counter(state.name for state in cluster.arriving.values())
    statuses = {}
    bought_from = {offering.group.name: offering.group for offering in cluster.purchases().values()}
    for name, state in (cluster_state.groups | bought_from).items():
        template, priced = state.template, state.group.hourly_price is not None
        cost = sum(cluster_state.prices[node.name] for node in state.nodes) + len(state.awaited) * state.price
        statuses[name] = GroupStatus(
            nodes=tuple(node.name for node in state.nodes),
            counts=state.counts,
            healthy=not state.unhealthy,
            upcoming=upcoming[name],
            backoff=state.backoff,
            barred=state.barred,
            left_alone=state.left_alone,
            repair_stopped=state.repair_stopped,
            template=template.node if template else None,
            daemons=cluster.daemons.on_new(template.node, template.sample) if template else (),
            learned=template.learned if template else None,
            size_source=template.size_source if template else "",
            hourly_price=state.price,
            price_source=state.group.price_source if priced else "an estimate by size",
            cost_before=cost,
            cost_after=max(cost + change[name], 0),
        )
    return statuses


def _about_groups(cluster: PlannedCluster) -> Iterator[str]:
    for state in cluster.state.groups.values():
        if state.left_alone:
            yield f"group {state.name} is left alone: {state.left_alone}"
            continue
        yield from state.group.listed.assumptions
        if state.group.hourly_price is None and state.template:
            yield f"no price for {state.group.instance_type or state.name}: estimated from its size"


def _assumptions(cluster: PlannedCluster, growth: ScaleUp) -> Iterator[str]:
    yield from cluster.state.snapshot.assumptions
    yield from cluster.assumptions
    yield from cluster.stand_ins.assumptions()
    yield from _about_groups(cluster)
    yield from guesses(cluster, growth.unschedulable)
    for row, offering in cluster.purchases().items():
        zonal = (
            pod
            for pod in cluster.layout.pods_on(row)
            if pod.claims or pod.shape.spread or ZONE in pod.shape.node_selector
        )
        if not offering.zone_is_certain and any(pod.node is None for pod in zonal):
            yield f"group {offering.group.name} spans several zones and the cloud picks one, so a new node may miss"
    if cluster.settings.steer and not cluster.state.history.timers and cluster.purchases():
        by_zone = Counter(
            (cluster.observed.unbound[k].shape, cluster.layout.nodes[r].labels.get(ZONE))
            for k, r in growth.placed.items()
        )
        if len({shape.requests for (shape, _), replicas in by_zone.items() if is_loose(shape, replicas)}) > 1:
            yield "pods with zone spread cannot be steered, so `trimtab run` may buy a little room to spare for them"
        elif spare := growth.spare_offering:
            yield f"`trimtab run` would also buy one spare node of {spare.group.name}, for pods that steering misses"
    for key in growth.placed:
        if unmodelled := why_unmodelled(cluster.observed.unbound[key], cluster.observed):
            yield f"a pending pod {unmodelled}, which was left out of its placement"
    if "priority" in cluster.settings.expander:
        try:
            parse_priorities(cluster.priorities or "")
        except ValueError as error:
            problem = "is missing" if cluster.priorities is None else f"is invalid ({error})"
            yield f"the priority expander's ConfigMap {problem}, so all groups rank alike"
