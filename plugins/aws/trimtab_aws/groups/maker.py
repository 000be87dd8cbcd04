"""Makes single-zone Auto Scaling groups on a source's launch template, each of one other type."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from trimtab.plugin import DeniedError, GoneError, InstanceType, NodeGroup, ProviderError, RefusedError, ThrottledError
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg, Json, parse_asg
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.origin import Origin, origin_of
from trimtab_aws.groups.blueprint import Blueprint
from trimtab_aws.groups.cache import AsgCache
from trimtab_aws.groups.node_groups import NodeGroups
from trimtab_aws.groups.offers import Offers, Survey

T = TypeVar("T")

_TAGS_PER_CALL = 25
_BALANCERS_PER_CALL = 10
# Each field, with what the calls that attach and detach it end in.
_BALANCERS = {"TargetGroupARNs": "LoadBalancerTargetGroups", "LoadBalancerNames": "LoadBalancers"}


class AsgMaker:
    def __init__(self, api: AwsApi, cache: AsgCache, node_groups: NodeGroups, clock: Callable[[], float]) -> None:
        self._api = api
        self._cache = cache
        self._node_groups = node_groups
        self._offers = Offers(api, clock)

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> list[NodeGroup]:
        self._cache.made.may_be_made = True
        return self._offers.of(self._node_groups.blueprint(source.name), types)

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        self._cache.made.may_be_made = True
        blueprint, origin, survey = self._plan(group, source)
        tags = blueprint.tags(origin, survey.rule.max_pods)
        request = _settings(blueprint, origin, survey) | {"MinSize": 0, "MaxSize": group.max_size, "DesiredCapacity": 0}
        hooks = {"LifecycleHookSpecificationList": survey.hooks} if survey.hooks else {}
        try:
            with _checked_against_the_template():
                self._api.write("autoscaling:CreateAutoScalingGroup", **request, **hooks, Tags=tags[:_TAGS_PER_CALL])
        except ProviderError as error:
            if error.code != "AlreadyExists":
                raise
            if keys.MADE_REVISION not in self._adopt(group.name).tags:
                self.follow(group, source)
            return
        self._tag("autoscaling:CreateOrUpdateTags", group.name, tags[_TAGS_PER_CALL:])
        self._cache.show(group.name, _described(request, origin, tags))

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        shown, asg = self._reread(group.name)
        blueprint, origin, survey = self._plan(group, source)
        if (asg.markets == {"spot"}) != survey.rule.spot:
            raise RefusedError(f"{source.name} has changed its market, for which AWS would replace instances undrained")
        with self._cache.writes(asg.name) as writes:
            # Below the desired capacity, a maximum would lower that too, and AWS would pick the instances.
            maximum = max(group.max_size, shown.desired, asg.desired, *writes.maybe_desired)
        if maximum == asg.maximum and blueprint.is_followed_by(asg):
            return
        request = _settings(blueprint, origin, survey) | {"MaxSize": maximum}
        with _checked_against_the_template():
            updated = {field: value for field, value in request.items() if field not in _BALANCERS}
            self._api.write("autoscaling:UpdateAutoScalingGroup", **updated)
        self._match_balancers(asg, request)
        tags = blueprint.tags(origin, survey.rule.max_pods)
        dropped = sorted(key for key in asg.tags.keys() - {tag["Key"] for tag in tags} if not key.startswith("aws:"))
        self._tag("autoscaling:DeleteTags", asg.name, [{"Key": key} for key in dropped])
        self._tag("autoscaling:CreateOrUpdateTags", asg.name, tags)
        updated_asg = _described(request | {"MinSize": 0, "DesiredCapacity": shown.desired}, origin, tags)
        self._cache.show(asg.name, replace(updated_asg, members=shown.members))

    def delete(self, group: NodeGroup) -> None:
        with suppress(GoneError):
            shown, asg = self._reread(group.name)
            if shown.desired or asg.desired or shown.members:
                raise ProviderError(f"{asg.name} is not empty")
            # Without ForceDelete, AWS refuses if an instance has come since.
            self._api.write("autoscaling:DeleteAutoScalingGroup", AutoScalingGroupName=asg.name)
        self._cache.show(group.name, None)

    def tidy(self) -> None:
        """A made group has no parts: its launch template is its source's."""

    def _plan(self, group: NodeGroup, source: NodeGroup) -> tuple[Blueprint, Origin, Survey]:
        blueprint, made = self._node_groups.blueprint(source.name), group.made
        if not made or (origin := blueprint.origin(made.instance_type, made.zone)).group_name != group.name:
            raise RefusedError(f"{group.name} is not a group that {source.name} gives in cluster {blueprint.cluster}")
        survey = self._offers.survey(blueprint)
        if made.zone not in blueprint.asg.zones:
            raise RefusedError(f"{source.name} no longer launches in {made.zone}")
        if not self._offers.booting(survey, made.zone, [made.instance_type]):
            raise RefusedError(f"{made.instance_type} is not sold in {made.zone}, or cannot boot {blueprint.template}")
        return blueprint, origin, survey

    def _adopt(self, name: str) -> Asg:
        asg = next(self._cache.describe(AutoScalingGroupNames=[name]), None)
        if asg and not origin_of(asg):
            raise RefusedError(f"the Auto Scaling group {name} exists, and trimtab did not make it")
        if not asg or asg.being_deleted:
            raise ThrottledError(f"AWS has yet to finish making or deleting {name}")
        self._cache.show(name, asg)
        return asg

    def _reread(self, name: str) -> tuple[Asg, Asg]:
        shown, asg = self._cache.reread(name)
        if not origin_of(asg):
            raise ProviderError(f"{name} lacks trimtab's mark, so it is left as it is")
        return shown, asg

    def _match_balancers(self, asg: Asg, request: Json) -> None:
        for field, noun in _BALANCERS.items():
            had, wanted = set(asg.settings.get(field, ())), set(request.get(field, ()))
            for verb, names in (("Attach", wanted - had), ("Detach", had - wanted)):
                for batch in _batches(sorted(names), _BALANCERS_PER_CALL):
                    self._api.write(f"autoscaling:{verb}{noun}", AutoScalingGroupName=asg.name, **{field: batch})

    def _tag(self, action: str, name: str, tags: Sequence[Json]) -> None:
        for batch in _batches(tags, _TAGS_PER_CALL):
            self._api.write(
                action, Tags=[{"ResourceId": name, "ResourceType": "auto-scaling-group", **t} for t in batch]
            )


def _settings(blueprint: Blueprint, origin: Origin, survey: Survey) -> dict[str, Any]:
    balancers = {field: blueprint.asg.settings[field] for field in _BALANCERS if blueprint.asg.settings.get(field)}
    return blueprint.launching(origin, survey.subnets.get(origin.zone, [])) | balancers


def _described(request: Json, origin: Origin, tags: Sequence[Json]) -> Asg:
    """The group as AWS will come to describe it."""
    return parse_asg({**request, "AvailabilityZones": [origin.zone], "Tags": tags})


@contextmanager
def _checked_against_the_template() -> Iterator[None]:
    try:
        yield
    except DeniedError as error:
        also = "AWS also asks of the caller ec2:RunInstances, ec2:CreateTags, and iam:PassRole on the nodes' role"
        raise DeniedError(f"{error}. {also}", code=error.code) from error


def _batches(items: Sequence[T], size: int) -> list[list[T]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]
