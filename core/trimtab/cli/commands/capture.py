"""`trimtab capture`: a snapshot that is safe to attach to a bug report."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trimtab.cli import inputs
from trimtab.cli.options import Options
from trimtab.cli.progress import progress
from trimtab.inputs.dumps.capture import capture_lines
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.files.objects import FileObject, listed_object
from trimtab.kube.api.resources import GUARD_KINDS, REQUIRED_KINDS, api_resources
from trimtab.model.errors import KubeError
from trimtab.model.snapshot import History, Snapshot

if TYPE_CHECKING:
    from trimtab.kube.api.client import Client

FLAGS = inputs.FLAGS


def main(options: Options) -> int:
    with progress("Capturing"):
        dump, seen = _from_files(options) if options["filename"] else _from_cluster(options)
        # Finished before any of it is written, so that a failure leaves no half of a capture.
        lines = list(capture_lines(seen.snapshot, dump.modelled(), seen.now))
    sys.stdout.buffer.writelines(lines)
    return 0


def _from_files(options: Options) -> tuple[Dump, inputs.Observation]:
    dump = Dump.read(options["filename"])
    return dump, inputs.observe_dump(dump, options)


def _from_cluster(options: Options) -> tuple[Dump, inputs.Observation]:
    from trimtab.cli.connect import connected
    from trimtab.cli.live_history import with_live_history

    with connected(options) as live:
        listed_kinds: set[str] = set()
        dump = Dump(_listed(live.client, options.settings.namespace, listed_kinds), listed_kinds)
        blind = next((f"{kind}s could not be read" for kind in GUARD_KINDS if kind not in listed_kinds), None)
        cluster = dump.cluster()
        seen = Snapshot(cluster=cluster, groups=live.groups(cluster), history=History(removals_stopped=blind))
        snapshot = with_live_history(seen, live.client, options)
        return dump, inputs.observed(snapshot, options)


def _listed(client: "Client", namespace: str, listed_kinds: set[str]) -> Iterator[FileObject]:
    for resource in api_resources(namespace):
        try:
            for raw in client.items(resource.path, resource.params):
                yield listed_object("the cluster", resource.api_version, resource.kind, raw)
        except KubeError as error:
            if error.status not in (403, 404) or resource.kind in REQUIRED_KINDS:
                raise
        else:
            listed_kinds.add(resource.kind)
