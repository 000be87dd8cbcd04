"""What a provider does, and what it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable

from trimtab.model.frozen import EMPTY
from trimtab.model.groups import NodeGroup
from trimtab.model.notices import NoticeMessage

Json = dict[str, Any]


class Provider(Protocol):
    """A source of node groups.

    Calls block, come from several threads at once, and fail by raising a ProviderError. Writes to one group never
    overlap. Each is given the group as it was last listed, and once it returns, `groups` must show its effect.
    """

    def groups(self) -> Sequence[NodeGroup]:
        """Every managed group. Called every few seconds: cache as your API's limits require.

        Return a group that cannot be read with `unknown` set; leaving it out says that it is no longer managed.
        """

    def grow(self, group: NodeGroup, by: int) -> None:
        """Raise the target to `group.target + by`. Never lower it, so that a repeat is harmless."""

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        """Terminate exactly this instance and lower the target by one. If it is gone or going, do nothing."""

    def give_up(self, group: NodeGroup, count: int) -> None:
        """Lower the target by at most `count` places that have no instance.

        Raise a ProviderError instead if the cloud might answer by terminating an instance of its own choosing.
        """


@runtime_checkable
class NoticeQueue(Protocol):
    """What a provider also implements if notices come to it as messages. Only a leader that may write calls these.

    A notice that can be read again and again belongs in `Instance.notices` instead.
    """

    def receive(self) -> Sequence[NoticeMessage]:
        """The next messages. It may wait up to 20 s for some, or return none and call `changed` once there are."""

    def acknowledge(self, messages: Sequence[NoticeMessage]) -> None:
        """These are recorded in the cluster, or call for nothing. Any other message must be delivered again."""


class Watch(Protocol):
    """A collection that is kept current in the background."""

    def items(self) -> Sequence[Json]:
        """The objects, which must not be changed. Waits for the first listing; raises KubeError if it is stale."""


class KubeClient(Protocol):
    """An API server. Paths are whole, such as `/apis/apps/v1/deployments`. Failures raise KubeError."""

    def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        """Read afresh."""

    def write(self, method: Literal["POST", "PUT", "PATCH", "DELETE"], path: str, body: Json | None = None) -> Json:
        """Write, and return the result. A PATCH is a JSON merge patch."""

    def watch(self, path: str, on_change: Callable[[], None] | None = None) -> Watch:
        """List and then follow a collection, for as long as the process runs."""


@dataclass(frozen=True, kw_only=True)
class Flag:
    """A provider's own flag, named without dashes in front. It is a switch if its default is a bool."""

    name: str
    help: str
    default: str | bool = ""


@dataclass(frozen=True, kw_only=True)
class ProviderConfig:
    """The flags that concern a provider. The first five are Cluster Autoscaler's, as they were typed."""

    nodes: tuple[str, ...] = ()
    node_group_auto_discovery: tuple[str, ...] = ()
    cluster_name: str = ""
    cloud_config: str = ""
    kubeconfig: str = ""
    # False if notices of interruptions go unheeded, so that the cloud need not be asked for them.
    handle_interruptions: bool = True
    # Tells this trimtab from any other, in any cluster, and outlasts its restarts and its flags. Empty if not known.
    installation: str = ""
    # The provider's own, by name, with defaults filled in.
    flags: Mapping[str, str | bool] = EMPTY


@dataclass(frozen=True, kw_only=True)
class ProviderContext:
    """What the core lends a provider that connects."""

    config: ProviderConfig
    # Opens the cluster that a kubeconfig file names; for None, the cluster that this process runs in.
    kubernetes: Callable[[str | None], KubeClient]
    # Call it, from any thread, to have `groups` and `receive` called again soon.
    changed: Callable[[], None] = lambda: None


@dataclass(frozen=True, kw_only=True)
class ProviderFactory:
    """A provider that `--cloud-provider` can name."""

    name: str
    # Import the SDK here and no earlier. Raise InputError to stop start-up.
    connect: Callable[[ProviderContext], Provider]
    # Validates the flags with no network access, raising InputError.
    check: Callable[[ProviderConfig], None] = lambda _: None
    flags: tuple[Flag, ...] = ()
    # A node with this label is not ready until it advertises a GPU.
    gpu_label: str = ""
    # Unless one of these labels is "true", as where GPUs come through DRA.
    gpu_label_waivers: tuple[str, ...] = ()
    # Keys of taints that come and go on its nodes, and so do not belong in a template.
    transient_taints: tuple[str, ...] = ()
    # Keys and values of the labels that mark a spot node. In a dump they apply to any provider's groups.
    spot_labels: tuple[tuple[str, str], ...] = ()
