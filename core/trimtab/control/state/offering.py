"""The groups that could be made, asked of the provider in the background and kept until their source changes."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Trouble
from trimtab.control.state.group_cache import GroupCache
from trimtab.model.errors import DeniedError, RefusedError
from trimtab.model.groups import Group
from trimtab.model.settings import Settings
from trimtab.plugin.offers import Ask, refusals_in_words, sources_among

FindOffers = Callable[[Group, Ask, Settings], tuple[Group, ...]]

_FRESH_SECONDS = 600
_RETRY_SECONDS = 60
_CALL_SECONDS = 60
# Pods that were pending at the start wait this long for the first offers, or they would all get the sources' type.
_FIRST_WAIT_SECONDS = 5


class _Answer(NamedTuple):
    # What it depends on.
    basis: object
    until: float
    offers: tuple[Group, ...] = ()
    refusal: str | None = None


class Offers:
    def __init__(self, context: LoopContext, group_cache: GroupCache, ask: Ask, find: FindOffers) -> None:
        self._context, self._group_cache, self._ask, self._find = context, group_cache, ask, find
        self._answers: dict[str, _Answer] = {}
        self._asking: asyncio.Task[None] | None = None
        # The same tuple for as long as nothing changes.
        self.groups: tuple[Group, ...] = ()
        self.assumptions: tuple[str, ...] = ()

    def named(self, name: str) -> Group | None:
        return next((offer for offer in self.groups if offer.name == name), None)

    async def refresh(self) -> None:
        """Withdraws what is out of date, and asks for more. Only the first time does it wait for an answer."""
        sources = {each.name: each for each in sources_among(self._group_cache.groups(), self._context.settings)}
        standing = {
            name: answer
            for name, answer in self._answers.items()
            if name in sources and answer.basis == self._basis(sources[name])
        }
        if len(standing) < len(self._answers):
            self._answers = standing
            self._publish()
        now, earlier = self._context.now(), self._asking
        due = [source for name, source in sources.items() if name not in standing or now >= standing[name].until]
        if due and (earlier is None or earlier.done()):
            self._asking = self._context.spawn(self._ask_about(due))
            if earlier is None:
                await asyncio.wait([self._asking], timeout=_FIRST_WAIT_SECONDS)

    def _basis(self, source: Group) -> object:
        return source.listed.template, source.listed.max_size, source.listed.metadata, self._context.settings

    async def _ask_about(self, sources: list[Group]) -> None:
        for source in sources:
            known, answer = self._answers.get(source.name), await self._answer_for(source)
            if known and (known.offers, known.refusal) == (answer.offers, answer.refusal):
                self._answers[source.name] = known._replace(until=answer.until)
            else:
                self._answers[source.name] = answer
                self._publish()
                self._context.wake(urgent=True)

    async def _answer_for(self, source: Group) -> _Answer:
        context, basis = self._context, self._basis(source)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                offers = await context.runtime.call(self._find, source, self._ask, context.settings)
        except (RefusedError, DeniedError) as error:
            return _Answer(basis, context.now() + _FRESH_SECONDS, refusal=str(error))
        except Exception as error:
            message = f"could not learn which groups can be made like {source.name}: {str(error) or repr(error)}"
            context.report(Trouble(source="cloudProviderError", message=message))
            return self._answers.get(source.name, _Answer(basis, 0))._replace(until=context.now() + _RETRY_SECONDS)
        return _Answer(basis, context.now() + _FRESH_SECONDS, offers)

    def _publish(self) -> None:
        answers, refused = sorted(self._answers.items()), defaultdict(list)
        for name, answer in answers:
            if answer.refusal:
                refused[answer.refusal].append(name)
        self.groups = tuple(offer for _, answer in answers for offer in answer.offers)
        self.assumptions = tuple(refusals_in_words(refused))
