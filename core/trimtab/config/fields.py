"""A value in the config file that knows where it is, so that every error can name its place."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from trimtab.config.flag import did_you_mean
from trimtab.model.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Field:
    value: Any
    file: str
    path: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}: {self.path}" if self.path else self.file

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}{'' if message.endswith(('.', '?')) else '.'}")

    def entries(self) -> dict[str, "Field"]:
        if not isinstance(self.value, dict):
            raise self.error(
                f"must be a mapping of `name: value` lines, not {self._described()}. Check the indentation"
            )
        return {key: self._child(key) for key in self.value}

    def fields(self, *known: str) -> dict[str, "Field"]:
        entries = self.entries()
        for key, child in entries.items():
            if key not in known:
                hint = did_you_mean(key, known) or f" The fields here are {', '.join(known)}. Check its indentation"
                raise child.error(f"unknown field.{hint}")
        return entries

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list):
            raise self.error(f"must be a list, not {self._described()}. Start each entry with a dash")
        return [Field(item, self.file, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def one_or_more(self) -> list["Field"]:
        return self.items() if isinstance(self.value, list) else [self]

    def parsed(self, parse: Callable[[str], T]) -> T:
        """Reads a scalar as the text that was typed, so that 5 and "5" mean the same."""
        # A template that left a limit or a list of groups blank must not pass for one that sets none.
        if self.value is None:
            raise self.error("has no value. Give it one, or remove it")
        if isinstance(self.value, dict | list):
            raise self.error(f"must be a single value, not {self._described()}")
        try:
            return parse(self.value.strip() if isinstance(self.value, str) else json.dumps(self.value))
        except ValueError as error:
            raise self.error(str(error)) from None

    def _child(self, key: str) -> "Field":
        return Field(self.value[key], self.file, f"{self.path}.{key}".removeprefix("."))

    def _described(self) -> str:
        if isinstance(self.value, dict | list):
            return "a mapping" if isinstance(self.value, dict) else "a list"
        return "nothing" if self.value is None else repr(self.value)[:60]
