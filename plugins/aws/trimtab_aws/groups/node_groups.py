"""Puts together what trimtab sees of each Auto Scaling group. It never waits for AWS: look-ups fill in later."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.plugin import (
    DeniedError,
    GoneError,
    Instance,
    InstanceState,
    InstanceType,
    Made,
    NodeGroup,
    ProviderError,
    ThrottledError,
)
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg, AsgInstance, Source
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background, NotYetError
from trimtab_aws.api.origin import origin_of
from trimtab_aws.catalog.ec2 import built_in_types
from trimtab_aws.discovery import Discovery
from trimtab_aws.groups import restrictions
from trimtab_aws.groups.activities import LaunchFailures
from trimtab_aws.groups.blueprint import Blueprint
from trimtab_aws.groups.cache import ObservedAsg
from trimtab_aws.groups.clusters import cluster_of
from trimtab_aws.groups.drift import drift_of
from trimtab_aws.groups.prices import LivePrices
from trimtab_aws.groups.rollouts import Rollouts
from trimtab_aws.templates.launch_specs import LaunchSpec, LaunchSpecs
from trimtab_aws.templates.managed import ManagedGroup, ManagedGroups
from trimtab_aws.templates.node import node_template
from trimtab_aws.templates.offered_types import OfferedTypes
from trimtab_aws.templates.tags import Stated, read_tags


class NodeGroups:
    def __init__(self, api: AwsApi, background: Background, discovery: Discovery, *, static_types: bool) -> None:
        self._region = api.region
        self._discovery = discovery
        self._bounds = discovery.named
        self._specs = LaunchSpecs(api, background)
        self._types = OfferedTypes(api, background, static=static_types)
        self._managed = ManagedGroups(api, background)
        self._failures = LaunchFailures(api, background)
        self._rollouts = Rollouts(api, background)
        self._prices = LivePrices(api, background)
        self._background = background
        self._seen: Sequence[ObservedAsg] = ()
        self._built: list[NodeGroup] = []

    def build(self, seen: Sequence[ObservedAsg]) -> list[NodeGroup]:
        """Builds afresh only if a group has changed, a look-up has ended, or a rollout may have."""
        if seen != self._seen or self._background.ended.is_set() or any(group.rollout for group in self._built):
            self._background.ended.clear()
            self._specs.expect({choice.source for each in seen for choice in each.asg.choices})
            self._built, self._seen = self._with_marks([self._build(each) for each in seen], seen), seen
            for lookups in self._background.kinds:
                lookups.forget_unused()
        return self._built

    def blueprint(self, name: str) -> Blueprint:
        """Of a group as it was last listed."""
        asg = next((each.asg for each in self._seen if each.asg.name == name), None)
        group = next((each for each in self._built if each.name == name), None)
        if not (asg and group):
            raise GoneError(f"the Auto Scaling group {name} is no longer managed")
        return self._blueprint(asg, group)

    def _blueprint(self, asg: Asg, group: NodeGroup) -> Blueprint:
        if group.unknown:
            raise ProviderError(f"{group.name} cannot be read: {group.unknown}")
        return Blueprint(
            asg=asg, group=group, spec=self._specs.get(asg.choices[0].source)[0], discovery=self._discovery
        )

    def _with_marks(self, groups: list[NodeGroup], seen: Sequence[ObservedAsg]) -> list[NodeGroup]:
        asgs = {each.asg.name: each.asg for each in seen}
        origins = {name: origin for name, asg in asgs.items() if (origin := origin_of(asg))}
        sources, blueprints = {origin.source for origin in origins.values()}, {}
        for group in groups:
            if group.name in sources:
                with suppress(ProviderError):
                    blueprints[group.name] = self._blueprint(asgs[group.name], group)

        def marked(group: NodeGroup) -> NodeGroup:
            origin = origins[group.name]
            blueprint = blueprints.get(origin.source)
            lags = blueprint and not blueprint.is_followed_by(asgs[group.name])
            behind = f"{origin.source} has changed" if lags else None
            made = Made(source=origin.source, instance_type=origin.instance_type, zone=origin.zone, behind=behind)
            return replace(group, made=made)

        return [marked(group) if group.name in origins else group for group in groups]

    def _build(self, seen: ObservedAsg) -> NodeGroup:
        asg = seen.asg
        least, most = asg.bounds()
        notes = list(restrictions.caveats(asg))
        if asg.name in self._bounds:
            least, most = _narrowed(self._bounds[asg.name], least, most, notes)
        group = NodeGroup(
            name=asg.name,
            provider=keys.PROVIDER,
            min_size=least,
            max_size=most,
            target=asg.target,
            cluster=cluster_of(asg.tags),
            levels_zones=asg.levels_zones,
            metadata=asg.tags,
            failure=self._failures.get(seen),
            unknown=seen.unknown,
            cannot_grow=restrictions.why_not_grow(asg),
            cannot_shrink=restrictions.why_not_shrink(asg),
        )
        try:
            group = self._with_launch_details(group, seen, notes)
        except ProviderError as error:
            instances = tuple(_instance(member, seen, "", None) for member in asg.members)
            group = replace(group, instances=instances, unknown=seen.unknown or str(error))
        return replace(group, assumptions=tuple(f"group {asg.name}: {note}" for note in notes))

    def _with_launch_details(self, group: NodeGroup, seen: ObservedAsg, notes: list[str]) -> NodeGroup:
        asg = seen.asg
        specs = [self._spec(asg, choice.source) for choice in asg.choices]
        managed = self._managed_group(asg, notes)
        # EKS does not pass a node group's tags on to its Auto Scaling group.
        tags = {**asg.tags, **managed.tags} if managed else asg.tags
        stated = read_tags(tags)
        notes += stated.notes
        notes += sorted({f"its disk and its market are guessed: {spec.denied}" for spec, _ in specs if spec.denied})
        offered = self._offered(seen, [spec for spec, _ in specs], stated, managed, notes)
        names = _expected(seen, offered, notes)
        types = self._types.facts(names)
        template = node_template(
            asg, region=self._region, specs=[spec for spec, _ in specs], types=types, stated=stated, managed=managed
        )
        planned = template.instance_type.name if isinstance(template.instance_type, InstanceType) else ""
        planned = planned or min(names, default="")
        if len(names) > 1:
            notes.append(f"it may launch any of {len(names)} types, and is planned for the smallest, {planned}")
        if types and len(types) < len(names):
            unheard_of = ", ".join(sorted(set(names) - {known.name for known in types}))
            notes.append(f"nothing is known of {unheard_of}, taken to be no smaller than {planned}")
        drifts = {member.id: drift_of(member, seen.first_listed[member.id], asg, specs) for member in asg.members}
        return replace(
            group,
            instances=tuple(_instance(member, seen, planned, drifts[member.id]) for member in asg.members),
            template=template if types else replace(template, instance_type=planned or None),
            metadata=tags,
            repaired_by="EKS node repair" if managed and managed.repairs_nodes else None,
            hourly_price=self._prices.get(planned, asg.zones, spot=template.spot) if planned else None,
            rollout=self._rollouts.get(seen, managed, outdated=any(drifts[member.id] for member in asg.in_capacity)),
        )

    def _spec(self, asg: Asg, source: Source) -> tuple[LaunchSpec, float]:
        try:
            return self._specs.get(source)
        except ProviderError as error:
            if not (error.code.endswith("NotFound") and origin_of(asg)):
                raise
            # The template is often deleted with the source. Left unknown, the made group could never be emptied.
            return LaunchSpec(source=source, image=str(source)), math.inf

    def _offered(
        self,
        seen: ObservedAsg,
        specs: Sequence[LaunchSpec],
        stated: Stated,
        managed: ManagedGroup | None,
        notes: list[str],
    ) -> set[str]:
        """The types that the group may launch."""
        known = (built_in_types().get(name) for name in sorted(seen.last_types))
        architecture = stated.labels.get(keys.ARCHITECTURE) or next((each.architecture for each in known if each), "")
        choices = zip(seen.asg.choices, specs, strict=True)
        try:
            return {name for choice, spec in choices for name in self._types.names(choice, spec, architecture)}
        except DeniedError as error:
            notes.append(
                f"its type is taken from its instances or from the tag {keys.LABEL_TAGS}{keys.INSTANCE_TYPE}: {error}"
            )
        if tagged := stated.labels.get(keys.INSTANCE_TYPE):
            return {tagged}
        return set((managed and managed.instance_types) or seen.last_types)

    def _managed_group(self, asg: Asg, notes: list[str]) -> ManagedGroup | None:
        try:
            return self._managed.get(asg)
        except (NotYetError, ThrottledError):
            # The answer will come shortly, and may hold taints or scale-down options.
            raise
        except ProviderError as error:
            # A private cluster may have no route to EKS's API at all, and must still scale.
            notes.append(f"the labels and taints that it has in EKS are not known: {error}")
            return None


def _expected(seen: ObservedAsg, offered: set[str], notes: list[str]) -> list[str]:
    """A prioritized group launches its first type, unless its recent launches show that it has had to fall back."""
    if not seen.asg.prioritized:
        return sorted(offered)
    first = seen.asg.choices[0].instance_type
    expected = sorted(seen.launched_types & offered) or [first]
    if expected != [first]:
        notes.append(f"it prefers {first}, but has lately launched {', '.join(expected)}")
    return expected


def _narrowed(asked: tuple[int, int], least: int, most: int, notes: list[str]) -> tuple[int, int]:
    """AWS enforces the group's own bounds whatever `--nodes` says."""
    low, high = (min(max(bound, least), most) for bound in asked)
    if (low, high) != asked:
        notes.append(f"--nodes allows {asked[0]} to {asked[1]} nodes, but AWS only {least} to {most}")
    return low, high


def _instance(member: AsgInstance, seen: ObservedAsg, planned_type: str, drift: str | None) -> Instance:
    state = InstanceState.CREATING if member.booting else InstanceState.RUNNING
    return Instance(
        id=member.id,
        state=InstanceState.DELETING if member.leaving else state,
        provider_id=f"aws:///{member.zone}/{member.id}",
        zone=member.zone,
        instance_type="" if member.instance_type == planned_type else member.instance_type,
        drift=drift,
        protected=restrictions.why_not_remove(member, seen.asg),
        given_up=member.id in seen.late,
        rebalanced=seen.asg.rebalances(member) and not member.leaving,
    )
