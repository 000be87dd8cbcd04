"""All that a plugin may import."""

from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.cluster.nodes import Taint
from trimtab.model.errors import (
    DeniedError,
    GoneError,
    InputError,
    KubeError,
    NoCapacityError,
    ProviderError,
    RefusedError,
    ThrottledError,
)
from trimtab.model.expanders import Expander, ExpansionContext, ExpansionOption
from trimtab.model.groups import GroupOptions, Instance, InstanceState, LaunchFailure, Made, NodeGroup, NodeTemplate
from trimtab.model.notices import NodeSignal, Notice, NoticeKind, NoticeMessage
from trimtab.model.quantity import parse_resources
from trimtab.model.times import parse_duration
from trimtab.plugin.group_options import with_option
from trimtab.plugin.hookspecs import hookimpl
from trimtab.plugin.making import GroupMaker, made_like, made_name
from trimtab.plugin.provider import (
    Flag,
    KubeClient,
    NoticeQueue,
    Provider,
    ProviderConfig,
    ProviderContext,
    ProviderFactory,
    Watch,
)

__all__ = [
    "Catalog",
    "DeniedError",
    "Expander",
    "ExpansionContext",
    "ExpansionOption",
    "Flag",
    "GoneError",
    "GroupMaker",
    "GroupOptions",
    "InputError",
    "Instance",
    "InstanceState",
    "InstanceType",
    "KubeClient",
    "KubeError",
    "LaunchFailure",
    "Made",
    "NoCapacityError",
    "NodeGroup",
    "NodeSignal",
    "NodeTemplate",
    "Notice",
    "NoticeKind",
    "NoticeMessage",
    "NoticeQueue",
    "Provider",
    "ProviderConfig",
    "ProviderContext",
    "ProviderError",
    "ProviderFactory",
    "RefusedError",
    "Taint",
    "ThrottledError",
    "Watch",
    "hookimpl",
    "made_like",
    "made_name",
    "parse_duration",
    "parse_resources",
    "with_option",
]
