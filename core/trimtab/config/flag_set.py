"""Splits a command line as Go's pflag does, so that Cluster Autoscaler's arguments mean the same here."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trimtab.config.flag import FLAG_WORDS, FlagSpec, did_you_mean
from trimtab.model.errors import InputError


class FlagSet:
    """The flags that one command takes. Of two with one name, the earlier counts."""

    def __init__(self, flags: Iterable[FlagSpec]) -> None:
        self._by_name: dict[str, FlagSpec] = {}
        for flag in flags:
            for name in flag.names:
                self._by_name.setdefault(name, flag)
        self.flags: Mapping[str, FlagSpec] = {flag.name: flag for flag in self._by_name.values()}
        self._by_letter = {flag.short: flag for flag in self.flags.values() if flag.short}

    def get(self, name: str) -> FlagSpec | None:
        return self._by_name.get(name.replace("_", "-"))

    def suggestion(self, name: str, *, prefix: str = "--") -> str:
        return did_you_mean(name.replace("_", "-"), self._by_name, prefix=prefix)

    def split(self, words: Sequence[str]) -> tuple[dict[str, Any], tuple[str, ...]]:
        """The values of the flags among `words`, by name, and the words that are left."""
        values: dict[str, Any] = {}
        left: list[str] = []
        queue = deque(words)
        while queue:
            word = queue.popleft()
            if word == "--":
                return values, (*left, *queue)
            if word == "-" or not word.startswith("-"):
                left.append(word)
                continue
            flag, typed = self._long(word) if word.startswith("--") else self._short(word)
            if typed is None:
                typed = "true" if flag.is_switch else _next_value(flag, queue)
            value = flag.read(typed, f"--{flag.name}")
            values[flag.name] = (*values.get(flag.name, ()), value) if flag.repeats else value
        return values, tuple(left)

    def _long(self, word: str) -> tuple[FlagSpec, str | None]:
        name, equals, typed = word[2:].partition("=")
        if flag := self.get(name):
            return flag, typed if equals else None
        if name.startswith("no-") and (negated := self.get(name[3:])) and negated.is_switch:
            raise InputError(f"unknown flag --{name}. Did you mean --{negated.name}=false?")
        if " " in name and self.get(name.split()[0] if name.strip() else ""):
            raise InputError(f"{word!r} is one argument; join the flag and its value with =")
        raise InputError(f"unknown flag --{name}.{self.suggestion(name) or ' See --help.'}")

    def _short(self, word: str) -> tuple[FlagSpec, str | None]:
        name = word[1:].partition("=")[0]
        # Otherwise `-file=x` would quietly read as `-f ile=x`.
        if len(name) > 1 and self.get(name):
            raise InputError(f"unknown flag -{name}. Did you mean --{name}?")
        if flag := self._by_letter.get(word[1]):
            return flag, word[2:].removeprefix("=") if word[2:] else None
        raise InputError(f"unknown flag -{name}.{self.suggestion(name) or ' See --help.'}")


def _next_value(flag: FlagSpec, queue: deque[str]) -> str:
    # Go would take a following flag as the value, so that `--cluster-name $UNSET --dry-run` would be no dry run.
    if not queue or (queue[0].startswith("--") and flag.kind is not FLAG_WORDS):
        raise InputError(f"--{flag.name} needs a value: --{flag.name}={flag.kind.placeholder}")
    return queue.popleft()
