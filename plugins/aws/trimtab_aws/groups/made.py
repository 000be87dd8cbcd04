"""Finds this installation's made groups, which lack the tags that discovery asks for."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from trimtab_aws import keys
from trimtab_aws.api.asg import Asg
from trimtab_aws.api.origin import Origin, origin_of
from trimtab_aws.discovery import Discovery
from trimtab_aws.groups.blueprint import digest
from trimtab_aws.groups.clusters import cluster_of
from trimtab_aws.groups.writes import SETTLING_SECONDS


class MadeGroups:
    """They cost a call of their own. It is made once, and again only while there are any, or any may be made."""

    def __init__(
        self, describe: Callable[..., Iterator[Asg]], discovery: Discovery, clock: Callable[[], float]
    ) -> None:
        self._describe = describe
        self._discovery = discovery
        self._clock = clock
        self.may_be_made = False
        self._may_exist = True
        # What was lately written, which reads may not show yet, and when. None is a deletion.
        self._written: dict[str, tuple[Asg | None, float]] = {}

    @property
    def sought(self) -> bool:
        return self.may_be_made or self._may_exist

    def find(self, users: Mapping[str, Asg]) -> list[Asg]:
        """`users` are the groups that discovery has found."""
        marked = self.believed(self._describe(Filters=[{"Name": "tag-key", "Values": [keys.MADE_FROM]}]))
        origins = {asg.name: origin for asg in marked if (origin := origin_of(asg))}
        clusters = {self._discovery.cluster_name, *(cluster_of(asg.tags) for asg in users.values())}
        ours = {name for name, origin in origins.items() if origin.source in users or self._discovered(origin)}
        # `--nodes` named their sources. If one still exists, it is another installation's flag that names it.
        unclaimed = {
            n: o.source for n, o in origins.items() if n not in ours and not o.found_by and o.cluster in clusters
        }
        for source in set(unclaimed.values()):
            if not any(self._describe(AutoScalingGroupNames=[source])):
                ours |= {name for name in unclaimed if unclaimed[name] == source}
        self._may_exist = bool(ours)
        return [asg for asg in marked if asg.name in ours]

    def wrote(self, name: str, asg: Asg | None) -> None:
        self._written = {**self._recent(), name: (asg, self._clock())}

    def lately_written(self) -> set[str]:
        return {name for name, (asg, _) in self._recent().items() if asg}

    def believed(self, described: Iterable[Asg], names: Collection[str] | None = None) -> list[Asg]:
        """An answer with this process's writes applied. `names` are those that were asked for, if any were."""
        found = {asg.name: asg for asg in described if not (asg.being_deleted and origin_of(asg))}
        for name, (written, _) in self._recent().items():
            if names is None or name in names:
                read = found.pop(name, written)
                if written and read:
                    found[name] = replace(written, desired=read.desired, members=read.members)
        return list(found.values())

    def _discovered(self, origin: Origin) -> bool:
        """Whether these flags would find its source, if that were as it was."""
        return origin.source in self._discovery.named or origin.found_by == digest(self._discovery.tags)

    def _recent(self) -> dict[str, tuple[Asg | None, float]]:
        return {name: each for name, each in self._written.items() if self._clock() < each[1] + SETTLING_SECONDS}
