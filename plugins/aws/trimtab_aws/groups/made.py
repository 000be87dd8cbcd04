"""Finds this installation's made groups, which lack the tags that discovery asks for."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from trimtab_aws import keys
from trimtab_aws.api.asg import Asg
from trimtab_aws.api.origin import Origin, origin_of
from trimtab_aws.discovery import Discovery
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

    def find(self, users: Collection[str]) -> list[Asg]:
        """`users` are the groups that discovery has found."""
        marked = self.believed(self._describe(Filters=[{"Name": "tag-key", "Values": [keys.MADE_FROM]}]))
        ours = [asg for asg in marked if (origin := origin_of(asg)) and (origin.source in users or self._had(origin))]
        self._may_exist = bool(ours)
        return ours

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

    def _had(self, origin: Origin) -> bool:
        return bool(origin.installation) and origin.installation == self._discovery.installation

    def _recent(self) -> dict[str, tuple[Asg | None, float]]:
        return {name: each for name, each in self._written.items() if self._clock() < each[1] + SETTLING_SECONDS}
