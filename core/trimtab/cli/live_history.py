"""What a running controller has left on its Lease, so that a live plan agrees with it."""

import dataclasses
import time

from msgspec.structs import replace

from trimtab.cli.options import Options
from trimtab.control.context import why_paused
from trimtab.control.state.misses import minding_misses
from trimtab.control.state.store import read_state
from trimtab.control.state.stored_nodes import read_nodes
from trimtab.kube.api.lease import LeaseSettings
from trimtab.model.errors import KubeError
from trimtab.model.snapshot import History, Snapshot
from trimtab.plugin.provider import KubeClient


def with_live_history(snapshot: Snapshot, client: KubeClient, options: Options) -> Snapshot:
    namespace, name = options.settings.namespace, options["leader-elect-resource-name"]
    try:
        lease = client.get(LeaseSettings(namespace=namespace, name=name).path)
    except KubeError as error:
        if error.status == 404:
            return snapshot
        if error.status != 403:
            raise
        assumed = f"reading the Lease {namespace}/{name} is forbidden: assumed no pause, backoff or recent removal"
        return replace(snapshot, assumptions=(*snapshot.assumptions, assumed))
    annotations = lease["metadata"].get("annotations") or {}
    state = read_state(annotations)
    history = History(
        backoffs=state.backoffs,
        learned_sizes=state.learned_sizes,
        learned_nodes=read_nodes(annotations),
        disruptions=tuple(state.disruptions),
        joined_groups=state.joined_groups,
        requests=state.requests,
        removals_stopped=why_paused(annotations) or snapshot.history.removals_stopped,
    )
    groups = tuple(
        dataclasses.replace(group, listed=minding_misses(group.listed, state.missed_removals, time.time()))
        for group in snapshot.groups
    )
    return replace(snapshot, groups=groups, history=history)
