"""What this plugin offers trimtab. Everything here but `_connect` works without boto3 and without a network."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from trimtab.plugin import (
    Catalog,
    Flag,
    GroupOptions,
    InputError,
    NodeGroup,
    NodeSignal,
    Provider,
    ProviderConfig,
    ProviderContext,
    ProviderFactory,
    hookimpl,
)
from trimtab_aws import keys
from trimtab_aws.catalog import ec2, spot
from trimtab_aws.discovery import parse_discovery
from trimtab_aws.dumps import groups_from_nodes
from trimtab_aws.notices.node_signals import NODE_SIGNALS
from trimtab_aws.templates.tags import read_tags

_STATIC_LIST = Flag(
    name="aws-use-static-instance-list",
    help="Size nodes from the built-in list of EC2 types alone, without asking EC2.",
    default=False,
)
_QUEUE = Flag(
    name="aws-interruption-queue",
    help="The name or URL of an SQS queue of EC2's notices. Nothing else may read it.",
)
_QUEUE_NAME_OR_URL = re.compile(r"(https?://[^/\s]+/\d+/)?[\w-]{1,80}(\.fifo)?", re.ASCII)


def _check(config: ProviderConfig) -> None:
    if not find_spec("boto3"):
        raise InputError("--cloud-provider=aws needs boto3. Install it with: pip install 'trimtab[aws]'")
    parse_discovery(config)
    queue = str(config.flags.get(_QUEUE.name, ""))
    if queue and not _QUEUE_NAME_OR_URL.fullmatch(queue):
        name = queue.rpartition(":")[2] if queue.startswith("arn:") else "trimtab-prod"
        raise InputError(f"--{_QUEUE.name}: {queue!r} is not a queue's name or URL; write it like {name}")


def _connect(context: ProviderContext) -> Provider:
    _check(context.config)
    from trimtab_aws.api.client import AwsApi
    from trimtab_aws.provider import AwsProvider

    return AwsProvider(
        AwsApi(),
        parse_discovery(context.config),
        static_types=bool(context.config.flags.get(_STATIC_LIST.name)),
        handle_interruptions=context.config.handle_interruptions,
        queue=str(context.config.flags.get(_QUEUE.name, "")),
        changed=context.changed,
    )


@hookimpl
def trimtab_providers() -> Sequence[ProviderFactory]:
    return [
        ProviderFactory(
            name=keys.PROVIDER,
            connect=_connect,
            check=_check,
            flags=(_STATIC_LIST, _QUEUE),
            gpu_label=keys.GPU_LABEL,
            transient_taints=keys.TRANSIENT_TAINTS,
            spot_labels=keys.SPOT_LABELS,
        )
    ]


@hookimpl
def trimtab_instance_catalog() -> Catalog:
    return Catalog(
        name=keys.PROVIDER,
        source=f"{ec2.source()}; {spot.source()}",
        region=ec2.priced_region(),
        load=ec2.built_in_types,
        usual_types=ec2.USUAL_TYPES,
    )


@hookimpl
def trimtab_balancing_ignored_labels() -> Iterable[str]:
    return keys.BALANCING_IGNORED_LABELS


@hookimpl
def trimtab_node_signals() -> Sequence[NodeSignal]:
    return NODE_SIGNALS


@hookimpl
def trimtab_group_options(group: NodeGroup) -> GroupOptions:
    return read_tags(group.metadata).options


@hookimpl
def trimtab_annotation_keys() -> Mapping[str, str]:
    return {
        "labels": keys.LABEL_TAGS,
        "taints": keys.TAINT_TAGS,
        "resources": keys.RESOURCE_TAGS,
        "options": keys.OPTION_TAGS,
    }


@hookimpl
def trimtab_groups_from_objects(objects: Mapping[str, Sequence[dict[str, Any]]]) -> Sequence[NodeGroup]:
    return groups_from_nodes(objects.get("Node", ()))
