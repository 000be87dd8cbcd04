"""The mark on an Auto Scaling group that trimtab made."""

from dataclasses import dataclass

from trimtab.plugin import NodeGroup, made_name
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg


@dataclass(frozen=True, kw_only=True)
class Origin:
    source: str
    cluster: str
    instance_type: str
    zone: str
    # The one that last managed it.
    installation: str

    @property
    def group_name(self) -> str:
        source = NodeGroup(name=self.source, provider="", min_size=0, max_size=0, target=0, cluster=self.cluster)
        return made_name(source, self.instance_type, self.zone)

    def tags(self) -> dict[str, str]:
        return {
            keys.MADE_FROM: self.source,
            keys.MADE_FOR: self.cluster,
            keys.MADE_AS: f"{self.instance_type}/{self.zone}",
            keys.MADE_BY: self.installation,
        }


def origin_of(asg: Asg) -> Origin | None:
    """A user's copy of a made group has the tags too, but not the name that they give."""
    if keys.MADE_FROM not in asg.tags:
        return None
    instance_type, _, zone = asg.tags.get(keys.MADE_AS, "").partition("/")
    origin = Origin(
        source=asg.tags[keys.MADE_FROM],
        cluster=asg.tags.get(keys.MADE_FOR, ""),
        instance_type=instance_type,
        zone=zone,
        installation=asg.tags.get(keys.MADE_BY, ""),
    )
    return origin if origin.group_name == asg.name else None
