"""YAML that kubectl reads back as it was meant."""

import re
from collections.abc import Iterable

import yaml


class _Dumper(yaml.SafeDumper):
    """PyYAML leaves `y` and `12e4567` unquoted, but to Kubernetes they are a boolean and a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), "yYnN")
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?([\d_.]+([eE][-+]?\d+)?|0[oOxXbB]\w+)$"), "-+.0123456789"
)


def yaml_documents(objects: Iterable[object]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False)
