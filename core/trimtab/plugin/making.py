"""The optional part of a provider: making groups like a user's own, of other instance types."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, runtime_checkable

from trimtab.model.catalog import InstanceType
from trimtab.model.cluster.nodes import is_about_type
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import PRICE_KEY, Made, NodeGroup
from trimtab.model.quantity import CPU, MEMORY, PODS, is_gpu

# Short enough for a DNS label, with room for the suffix that a cloud gives an instance.
_LONGEST_NAME = 52


@runtime_checkable
class GroupMaker(Protocol):
    """A Provider may have these methods too. A *source* is a user's group, and a *made* group is ours.

    A made group bears a mark, written in the call that creates it, from which `groups` fills in `NodeGroup.made`.
    It is listed if its source is, and otherwise only if its mark names this `ProviderConfig.installation`: the core
    then drains and deletes it, so it must be `unknown` while its source merely cannot be read. One whose mark names
    another installation is behind, and following takes it over. It grows and shrinks like any other.

    Each write may be cut short at any point, and repeated by the next process.
    """

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> Sequence[NodeGroup]:
        """The groups that could be made: one for each of these types that can boot, in each zone that sells it.

        Build them with `made_like`, and include those that exist. `types` may be hundreds, all of the source's
        architecture. Raise RefusedError if the source cannot be copied safely. This changes nothing, and is called
        when the source's template changes and every few minutes.
        """

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        """Create an offered group, with a target of 0 and a maximum of `group.max_size`.

        Finish what an earlier call left half done, and do nothing if the group exists. Raise RefusedError if its name
        is taken by something without the mark.
        """

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        """Have a made group launch what its source now does, up to `group.max_size`. Terminate no instance.

        Called while `group.made.behind` is set, or to change the maximum. Older instances then show `drift`, unless
        the platform rolls them as it does the source's: say so beforehand, in `Made.rolls`.
        Raise RefusedError if its type cannot boot from the source any more.
        """

    def delete(self, group: NodeGroup) -> None:
        """Delete a made group and all that was made for it. If it is gone, do nothing.

        Read it afresh, and raise a ProviderError if it lacks the mark, has a target above 0 or has an instance.
        """

    def tidy(self) -> None:
        """Delete marked parts, such as a template, that no made group uses: what a `make` or `delete` cut short left.

        Called by the leader at its start and every few minutes, but never during another of these three writes.
        """


def made_name(source: NodeGroup, instance_type: str, zone: str) -> str:
    """A DNS label that is the same in every process and release, and differs between sources and clusters."""
    digest = hashlib.sha256("\n".join((source.cluster, source.name, instance_type, zone)).encode()).hexdigest()[:8]
    words = re.sub("[^a-z0-9]+", "-", f"trimtab-{instance_type}-{zone}".lower())
    return f"{words[: _LONGEST_NAME - len(digest) - 1].rstrip('-')}-{digest}"


def made_like(source: NodeGroup, instance_type: InstanceType, zone: str) -> NodeGroup:
    """The empty group that has the source's labels, taints, image and market, but not its size or price.

    Its name is the source's up to the last slash, then `made_name`. An empty `zone` leaves that to the cloud. The core
    sets `max_size`.
    """
    template = source.template
    labels = {
        key: zone if zone and value in template.zones else value
        for key, value in template.labels.items()
        if not is_about_type(key)
    }
    stated = {name: n for name, n in template.stated.items() if name not in (CPU, MEMORY, PODS) and not is_gpu(name)}
    folder, slash, _ = source.name.rpartition("/")
    return NodeGroup(
        name=folder + slash + made_name(source, instance_type.name, zone),
        provider=source.provider,
        min_size=0,
        max_size=source.max_size,
        target=0,
        template=replace(
            template,
            instance_type=instance_type.name,
            capacity=EMPTY,
            reserved=None,
            stated=FrozenMap(stated),
            labels=FrozenMap(labels),
            zones=(zone,) if zone else (),
            mixed=False,
        ),
        cluster=source.cluster,
        metadata={key: value for key, value in source.metadata.items() if key != PRICE_KEY},
        made=Made(source=source.name, instance_type=instance_type.name, zone=zone),
    )
