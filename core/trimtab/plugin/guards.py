"""Keeps a plugin's faults, and its writes, within bounds."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from trimtab.model.catalog import InstanceType
from trimtab.model.errors import PluginError, TrimtabError
from trimtab.model.expanders import Expander, ExpansionContext, ExpansionOption
from trimtab.model.groups import NodeGroup
from trimtab.plugin.making import GroupMaker
from trimtab.plugin.provider import Provider

T = TypeVar("T")
BeforeWrite = Callable[[str, str, object], None]

# Far more than choosing among a few hundred options takes, even on a busy core.
EXPANDER_SECONDS = 5.0
# So that one which is always late does not cost every decision the wait.
EXPANDER_REST_SECONDS = 300.0


def in_background(call: Callable[[], T]) -> Future[T]:
    """Not an executor, whose threads would keep the process from ending if the call hangs."""
    answer: Future[T] = Future()

    def work() -> None:
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(call())
            except Exception as error:
                answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return answer


@contextmanager
def blamed_on(provider: str) -> Iterator[None]:
    try:
        yield
    except TrimtabError:
        raise
    except Exception as error:
        raise PluginError(f"the provider {provider} failed: {error!r}") from error


class InterceptedProvider:
    """Calls `before_write` with each write's verb, group's name and argument. It refuses the write by raising."""

    def __init__(self, provider: Provider, before_write: BeforeWrite) -> None:
        self._provider = provider
        self._before_write = before_write

    def groups(self) -> Sequence[NodeGroup]:
        return self._provider.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        self._before_write("grow", group.name, by)
        self._provider.grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        self._before_write("remove", group.name, instance_id)
        self._provider.remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._before_write("give up", group.name, count)
        self._provider.give_up(group, count)


class _InterceptedMaker(InterceptedProvider):
    def __init__(self, provider: Provider, before_write: BeforeWrite, maker: GroupMaker) -> None:
        super().__init__(provider, before_write)
        self._maker = maker

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> Sequence[NodeGroup]:
        return self._maker.offers(source, types)

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        self._before_write("make", group.name, source.name)
        self._maker.make(group, source)

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        self._before_write("follow", group.name, source.name)
        self._maker.follow(group, source)

    def delete(self, group: NodeGroup) -> None:
        self._before_write("delete", group.name, None)
        self._maker.delete(group)

    def tidy(self) -> None:
        self._before_write("tidy", "", None)
        self._maker.tidy()


def intercepted(provider: Provider, before_write: BeforeWrite) -> Provider:
    """It can make groups if `provider` can."""
    if isinstance(provider, GroupMaker):
        return _InterceptedMaker(provider, before_write, provider)
    return InterceptedProvider(provider, before_write)


class GuardedExpander:
    """Turns a hang into an error, for which planning passes an expander over."""

    def __init__(self, expander: Expander) -> None:
        self._expander = expander
        self._late: Future[list[ExpansionOption]] | None = None
        self._rests_until = 0.0

    def choose(self, options: Sequence[ExpansionOption], context: ExpansionContext) -> Sequence[ExpansionOption]:
        # A thread cannot be ended, so none is added to one that still hangs.
        if self._late is None or (self._late.done() and time.monotonic() >= self._rests_until):
            answer = in_background(lambda: list(self._expander.choose(options, context)))
            if wait([answer], EXPANDER_SECONDS).done:
                return answer.result()
            self._late, self._rests_until = answer, time.monotonic() + EXPANDER_REST_SECONDS
        raise TimeoutError(f"it gave no answer within {EXPANDER_SECONDS:g} s")
