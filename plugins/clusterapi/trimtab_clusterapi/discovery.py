"""Which groups are ours to scale: `--node-group-auto-discovery`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from trimtab.plugin import InputError
from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.origin import Origin

_EXAMPLE = "Write it like clusterapi:namespace=NAMESPACE,clusterName=CLUSTER,LABEL=VALUE; every part is optional."


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One flag. All of its parts must match."""

    namespace: str = ""
    cluster_name: str = ""
    labels: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        provider, colon, rest = text.partition(":")
        if provider != "clusterapi" or not colon:
            raise InputError(f"--node-group-auto-discovery={text}: it must start with 'clusterapi:'. {_EXAMPLE}")
        parts: dict[str, str] = {}
        for part in filter(None, rest.split(",")):
            key, equals, value = (word.strip() for word in part.partition("="))
            # An empty name, as from an unset template variable, would widen the rule to every cluster.
            if not key or not equals or (not value and key in ("namespace", "clusterName")):
                raise InputError(f"--node-group-auto-discovery={text}: {part!r} needs a key and a value. {_EXAMPLE}")
            if key in parts:
                raise InputError(f"--node-group-auto-discovery={text}: {key} is given twice. Repeat the flag instead.")
            parts[key] = value
        namespace, cluster_name = parts.pop("namespace", ""), parts.pop("clusterName", "")
        return cls(namespace=namespace, cluster_name=cluster_name, labels=tuple(parts.items()))

    def matches(self, namespace: str, cluster_name: str, labels: Mapping[str, str]) -> bool:
        return (
            self.namespace in ("", namespace)
            and self.cluster_name in ("", cluster_name)
            and all(labels.get(key) == value for key, value in self.labels)
        )


class AutoDiscovery:
    """All the flags. Any one may match, and with none everything does. Raises InputError."""

    def __init__(self, flags: Iterable[str], installation: str = "") -> None:
        self.installation = installation
        self._rules = [Rule.parse(flag) for flag in flags] or [Rule()]
        named = {rule.namespace for rule in self._rules}
        # An empty name is all namespaces. Watching only those named lets a namespaced Role suffice.
        self.namespaces = ("",) if "" in named else tuple(sorted(named))

    def includes(self, family: Family) -> bool:
        return any(r.matches(family.namespace, family.cluster_name, family.head.metadata.labels) for r in self._rules)

    def had(self, origin: Origin) -> bool:
        """Whether this installation was the last to manage a made group."""
        return bool(origin.installation) and origin.installation == self.installation
