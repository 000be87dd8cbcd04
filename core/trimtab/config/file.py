"""The config file: disruption policies, provisioning, discounts and flag values."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.config.fields import Field
from trimtab.config.flag import COUNT, FRACTION, number
from trimtab.config.flag_set import FlagSet
from trimtab.config.policies import policy_warnings, read_globs, read_policy
from trimtab.model.errors import InputError
from trimtab.model.frozen import EMPTY
from trimtab.model.policy import Policy
from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Discount

API_VERSION = "trimtab.dev/v1alpha1"
_HEADER = f"`apiVersion: {API_VERSION}` and `kind: Config`"


@dataclass(frozen=True, kw_only=True)
class Config:
    policies: tuple[Policy, ...] = ()
    provisioning: tuple[Provisioning, ...] = ()
    discounts: tuple[Discount, ...] = ()
    flags: Mapping[str, Any] = EMPTY
    warnings: tuple[str, ...] = ()


def load_config(path: str, settable: FlagSet) -> Config:
    """`settable` holds the flags that the file may set. Raises InputError."""
    # Imported here so that a command with no config does not wait for the YAML parser.
    from trimtab.inputs.files.objects import read_objects

    objects = list(read_objects([path], if_no_kind=f"Begin it with {_HEADER}."))
    configs = [found for found in objects if found.kind == "Config"]
    if len(configs) > 1:
        raise InputError(f"{path}: holds {len(configs)} Config documents. Merge them into one.")
    if not configs:
        held = f"has the kind {objects[0].kind!r}" if objects else "holds no Config"
        raise InputError(f"{path}: {held}. Begin it with {_HEADER}.")
    root = Field(configs[0].json(), configs[0].source)
    if "clusters" in root.value and "contexts" in root.value:
        raise root.error("is a kubeconfig. Give it to --kubeconfig")
    if configs[0].api_version != API_VERSION:
        raise root.error(
            f"apiVersion: {configs[0].api_version!r} is not one that this release reads. Use {API_VERSION}"
        )
    sections = root.fields("apiVersion", "kind", "metadata", "disruption", "provisioning", "discounts", "flags")
    # A section whose entries are all commented out.
    fields = {name: section for name, section in sections.items() if section.value is not None}
    listed = fields["disruption"].items() if "disruption" in fields else []
    policies = tuple(map(read_policy, listed))
    strangers = [f"{other.where} is ignored: only the Config is read." for other in objects if other.kind != "Config"]
    return Config(
        policies=policies,
        provisioning=tuple(map(_provisioning, fields["provisioning"].items())) if "provisioning" in fields else (),
        discounts=tuple(map(_discount, fields["discounts"].items())) if "discounts" in fields else (),
        flags=_flags(fields["flags"], settable) if "flags" in fields else EMPTY,
        warnings=(*strangers, *_warnings(listed, policies)),
    )


def _warnings(listed: Sequence[Field], policies: Sequence[Policy]) -> Iterator[str]:
    taken: set[str] = set()
    for field, policy in zip(listed, policies, strict=True):
        if "*" in taken or taken.issuperset(policy.groups):
            yield f"{field.place} never applies, because earlier policies match all its groups. Move it up."
        taken.update(policy.groups)
        yield from policy_warnings(field, policy, time.time())


def _provisioning(field: Field) -> Provisioning:
    fields, usual = field.fields("groups", "instanceTypes", "maxGroups"), Provisioning()
    return Provisioning(
        groups=read_globs(fields["groups"]) if "groups" in fields else usual.groups,
        instance_types=read_globs(fields["instanceTypes"]) if "instanceTypes" in fields else None,
        max_groups=fields["maxGroups"].parsed(COUNT.parse) if "maxGroups" in fields else usual.max_groups,
    )


def _discount(field: Field) -> Discount:
    fields = field.fields("share", "groups", "instanceTypes")
    if "share" not in fields:
        raise field.error('needs the share that comes off the price, such as `share: "28%"`')
    return Discount(
        share=fields["share"].parsed(_share),
        groups=read_globs(fields["groups"]) if "groups" in fields else ("*",),
        instance_types=read_globs(fields["instanceTypes"]) if "instanceTypes" in fields else ("*",),
    )


def _share(text: str) -> float:
    share: float = number(0, 100).parse(text[:-1].strip()) / 100 if text.endswith("%") else FRACTION.parse(text)
    return share


def _flags(field: Field, settable: FlagSet) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, child in field.entries().items():
        name = key.lstrip("-")
        if not (flag := settable.get(name)):
            hint = settable.suggestion(name, prefix="") or " See `trimtab run --help`"
            raise child.error(f"is not a flag that a config file can set.{hint}")
        if flag.name in values:
            raise child.error(f"sets {flag.name} a second time. Remove one")
        parse = flag.kind.parse
        values[flag.name] = (
            tuple(item.parsed(parse) for item in child.one_or_more()) if flag.repeats else child.parsed(parse)
        )
    return values
