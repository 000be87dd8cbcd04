"""The provider's flags, checked with no network access."""

import configparser
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from trimtab.plugin import Flag, InputError, ProviderConfig, parse_duration
from trimtab_gce.api.refs import Mig

T = TypeVar("T")

_REGIONAL = Flag(
    name="regional",
    help="Discover groups in every zone of the region, and regional groups, not only in the local zone.",
    default=False,
)
_REFRESH = Flag(
    name="gce-mig-instances-min-refresh-wait-time", help="The least time between two readings of a zone.", default="5s"
)
_TIMEOUT = Flag(name="gce-call-timeout", help="How long to wait for one answer from Compute Engine.", default="10s")
_ENDPOINT = Flag(name="gce-endpoint", help="An emulator to call, with no credentials, in place of Compute Engine.")
FLAGS = (_REGIONAL, _REFRESH, _TIMEOUT, _ENDPOINT)

HOME_ADVICE = "set project-id and local-zone under [global] in the file that --cloud-config names"


@dataclass(frozen=True)
class MigBounds:
    min_size: int
    max_size: int


@dataclass(frozen=True, kw_only=True)
class GceConfig:
    named: Mapping[Mig, MigBounds]
    prefixes: tuple[tuple[str, MigBounds], ...]
    # Where to discover groups. Empty leaves it to the metadata server.
    project: str
    zone: str
    regional: bool
    refresh_interval: float
    timeout: float
    endpoint: str
    cluster_name: str
    installation: str
    handle_interruptions: bool

    def discovered_bounds(self, name: str) -> MigBounds | None:
        return next((bounds for prefix, bounds in self.prefixes if name.startswith(prefix) and name != prefix), None)


def parse_config(given: ProviderConfig) -> GceConfig:
    """Raises InputError."""

    def value(flag: Flag, parse: Callable[[str], T]) -> T:
        return _parsed(flag.name, str(given.flags.get(flag.name, flag.default)), parse)

    if not given.nodes and not given.node_group_auto_discovery:
        raise InputError(
            "--cloud-provider=gce has no group to manage. Add --nodes=MIN:MAX:URL or "
            "--node-group-auto-discovery=mig:namePrefix=PREFIX,min=0,max=10."
        )
    named: dict[Mig, MigBounds] = {}
    for text in given.nodes:
        mig, bounds = _parsed("nodes", text, _named_group)
        if named.setdefault(mig, bounds) != bounds:
            raise InputError(f"--nodes={text}: {mig.name} is also given with other sizes. Keep one of the two.")
    home = _parsed("cloud-config", given.cloud_config, _global_section) if given.cloud_config else {}
    config = GceConfig(
        named=named,
        prefixes=tuple(_parsed("node-group-auto-discovery", t, _prefix) for t in given.node_group_auto_discovery),
        project=home.get("project-id", ""),
        zone=home.get("local-zone", ""),
        regional=bool(given.flags.get(_REGIONAL.name)),
        handle_interruptions=given.handle_interruptions,
        refresh_interval=value(_REFRESH, parse_duration),
        timeout=value(_TIMEOUT, _positive_duration),
        endpoint=value(_ENDPOINT, _endpoint),
        cluster_name=given.cluster_name,
        installation=given.installation,
    )
    if config.endpoint and config.prefixes and not (config.project and config.zone):
        raise InputError(f"--gce-endpoint leaves no metadata server to say where to discover groups: {HOME_ADVICE}.")
    return config


def _parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"--{flag}={text}: {error}.") from error


def _named_group(text: str) -> tuple[Mig, MigBounds]:
    parts = text.split(":", 2)
    if len(parts) < 3:
        raise ValueError("write it as MIN:MAX:URL")
    bounds = _bounds(parts[0], parts[1])
    return Mig.parse(parts[2]), bounds


def _prefix(text: str) -> tuple[str, MigBounds]:
    kind, _, rest = text.partition(":")
    fields = dict(field.partition("=")[::2] for field in rest.split(","))
    if kind != "mig" or not fields.get("namePrefix") or "max" not in fields:
        raise ValueError("write it as mig:namePrefix=PREFIX,min=0,max=10")
    if unknown := sorted(fields.keys() - {"namePrefix", "min", "max"}):
        raise ValueError(f"remove {unknown[0]!r}; the keys are namePrefix, min and max")
    if not re.fullmatch(r"[a-z][-a-z0-9]*", fields["namePrefix"]):
        raise ValueError("namePrefix must be the start of a group's name (a-z, 0-9 and -), not a pattern")
    bounds = _bounds(fields.get("min", "0"), fields["max"])
    if bounds.max_size < 1:
        raise ValueError("max must be at least 1")
    return fields["namePrefix"], bounds


def _bounds(low: str, high: str) -> MigBounds:
    if not (low.isdecimal() and high.isdecimal()):
        raise ValueError(f"the minimum ({low}) and the maximum ({high}) must be whole numbers, 0 or more")
    if int(low) > int(high):
        raise ValueError(f"the minimum ({low}) is above the maximum ({high}); lower the one or raise the other")
    return MigBounds(int(low), int(high))


def _global_section(path: str) -> dict[str, str]:
    # The file is in git's dialect of INI, where keys repeat, values may be quoted and names ignore case.
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, allow_no_value=True, inline_comment_prefixes=(";", "#")
    )
    try:
        parser.read_file(line.strip() for line in Path(path).read_text(encoding="utf-8-sig").splitlines())
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}") from error
    except configparser.Error as error:
        raise ValueError("it is not an INI file; write [global], then project-id = P and local-zone = Z") from error
    sections = [parser[name] for name in parser.sections() if name.lower() == "global"]
    return {key: (value or "").strip('"') for section in sections for key, value in section.items()}


def _positive_duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds <= 0:
        raise ValueError("it must be above zero, such as 10s")
    return seconds


def _endpoint(text: str) -> str:
    if text and not re.fullmatch(r"https?://[^/\s]+/?", text):
        raise ValueError("give a scheme and a host with no path, such as http://127.0.0.1:8080")
    return text.rstrip("/")
