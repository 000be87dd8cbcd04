"""Keeps a plugin's faults, and its writes, within bounds."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from trimtab.model.errors import PluginError, TrimtabError
from trimtab.model.expanders import Expander, ExpansionContext, ExpansionOption
from trimtab.model.groups import NodeGroup
from trimtab.plugin.provider import Provider

T = TypeVar("T")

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
    """Calls `before_write` with each write's verb, group and argument. It refuses the write by raising."""

    def __init__(self, provider: Provider, before_write: Callable[[str, NodeGroup, object], None]) -> None:
        self._provider = provider
        self._before_write = before_write

    def groups(self) -> Sequence[NodeGroup]:
        return self._provider.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        self._before_write("grow", group, by)
        self._provider.grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        self._before_write("remove", group, instance_id)
        self._provider.remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._before_write("give up", group, count)
        self._provider.give_up(group, count)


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
