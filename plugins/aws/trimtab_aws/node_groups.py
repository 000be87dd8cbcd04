"""Puts together what trimtab sees of each Auto Scaling group. It never waits for AWS: look-ups fill in later."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.plugin import Instance, InstanceState, InstanceType, NodeGroup, ProviderError, ThrottledError
from trimtab_aws import keys, restrictions
from trimtab_aws.activities import LaunchFailures
from trimtab_aws.api import Api
from trimtab_aws.asg import Asg, Member
from trimtab_aws.drift import drift_of
from trimtab_aws.inventory import Seen
from trimtab_aws.launch_specs import LaunchSpecs
from trimtab_aws.lookups import Background, NotYetError
from trimtab_aws.managed import ManagedGroup, ManagedGroups
from trimtab_aws.offered_types import OfferedTypes
from trimtab_aws.prices import LivePrices
from trimtab_aws.tags import read_tags
from trimtab_aws.template import node_template


class NodeGroups:
    def __init__(
        self, api: Api, background: Background, bounds: Mapping[str, tuple[int, int]], *, static_types: bool
    ) -> None:
        self._region = api.region
        self._bounds = bounds
        self._specs = LaunchSpecs(api, background)
        self._types = OfferedTypes(api, background, static=static_types)
        self._managed = ManagedGroups(api, background)
        self._failures = LaunchFailures(api, background)
        self._prices = LivePrices(api, background)
        self._background = background
        self._seen: Sequence[Seen] = ()
        self._built: list[NodeGroup] = []

    def build(self, seen: Sequence[Seen]) -> list[NodeGroup]:
        """Builds afresh only if a group has changed or a look-up has ended."""
        if seen != self._seen or self._background.ended.is_set():
            self._background.ended.clear()
            self._specs.expect({choice.source for each in seen for choice in each.asg.choices})
            self._built, self._seen = [self._build(each) for each in seen], seen
            for lookups in self._background.kinds:
                lookups.forget_unused()
        return self._built

    def _build(self, seen: Seen) -> NodeGroup:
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
            metadata=asg.tags,
            failure=self._failures.get(seen),
            unknown=seen.unknown,
            cannot_grow=restrictions.why_not_grow(asg),
            cannot_shrink=restrictions.why_not_shrink(asg),
        )
        try:
            group = self._with_launch_details(group, seen, notes)
        except ProviderError as error:
            instances = tuple(_instance(member, asg, "", None) for member in asg.members)
            group = replace(group, instances=instances, unknown=seen.unknown or str(error))
        return replace(group, assumptions=tuple(f"group {asg.name}: {note}" for note in notes))

    def _with_launch_details(self, group: NodeGroup, seen: Seen, notes: list[str]) -> NodeGroup:
        asg = seen.asg
        specs = [self._specs.get(choice.source) for choice in asg.choices]
        managed = self._managed_group(asg, notes)
        # EKS does not pass a node group's tags on to its Auto Scaling group.
        tags = {**asg.tags, **managed.tags} if managed else asg.tags
        stated = read_tags(tags)
        notes += stated.notes
        architecture = stated.labels.get(keys.ARCHITECTURE, "")
        offers = (self._types.names(c, spec, architecture) for c, (spec, _) in zip(asg.choices, specs, strict=True))
        names = sorted({name for offer in offers for name in offer})
        types = self._types.facts(names)
        template = node_template(
            asg, region=self._region, specs=[spec for spec, _ in specs], types=types, stated=stated, managed=managed
        )
        planned = template.instance_type.name if isinstance(template.instance_type, InstanceType) else names[0]
        if len(names) > 1:
            notes.append(f"it may launch any of {len(names)} types, and is planned for the smallest, {planned}")
        if types and len(types) < len(names):
            unheard_of = ", ".join(sorted(set(names) - {known.name for known in types}))
            notes.append(f"nothing is known of {unheard_of}, taken to be no smaller than {planned}")
        return replace(
            group,
            instances=tuple(
                _instance(member, asg, planned, drift_of(member, seen.first_listed[member.id], asg, specs))
                for member in asg.members
            ),
            template=template if types else replace(template, instance_type=planned),
            metadata=tags,
            hourly_price=self._prices.get(planned, asg.zones, spot=template.spot),
            rollout="EKS is updating the managed node group" if managed and managed.updating else None,
        )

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


def _narrowed(asked: tuple[int, int], least: int, most: int, notes: list[str]) -> tuple[int, int]:
    """AWS enforces the group's own bounds whatever `--nodes` says."""
    low, high = (min(max(bound, least), most) for bound in asked)
    if (low, high) != asked:
        notes.append(f"--nodes allows {asked[0]} to {asked[1]} nodes, but AWS only {least} to {most}")
    return low, high


def _instance(member: Member, asg: Asg, planned_type: str, drift: str | None) -> Instance:
    state = InstanceState.CREATING if member.booting else InstanceState.RUNNING
    return Instance(
        id=member.id,
        state=InstanceState.DELETING if member.leaving else state,
        provider_id=f"aws:///{member.zone}/{member.id}",
        zone=member.zone,
        instance_type="" if member.instance_type == planned_type else member.instance_type,
        drift=drift,
        protected=restrictions.why_not_remove(member, asg),
    )
