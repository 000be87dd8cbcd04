"""The snapshot that a command works on: from the files of `-f`, or else from the live cluster."""

from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from trimtab.cli.progress import progress
from trimtab.config.flag import PATH, TIME, FlagSpec
from trimtab.config.flags import CLUSTER
from trimtab.config.options import Options, provider_sections
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.observation import Observation, observed, snapshot_in
from trimtab.kube.api.resources import switched_off
from trimtab.model.cluster.pods import PodShape
from trimtab.plugin.offers import with_offers

log = structlog.get_logger()

FLAGS = (
    FlagSpec(
        "filename", "A dump or capture: a file, a folder, or - for standard input.", PATH, short="f", repeats=True
    ),
    FlagSpec("now", "Decide as if at this time. The default is the present, or when a capture was made.", TIME),
)


def observe(options: Options, *, keep: Sequence[tuple[str, str]] = (), coming: Sequence[PodShape] = ()) -> Observation:
    """`keep` has the API versions and kinds of objects that say more than a snapshot. `coming` are pods to be added.

    Raises InputError, or for a live cluster KubeError or ProviderError.
    """
    if options["filename"]:
        with progress("Reading the files"):
            dump = Dump.read(options["filename"])
            seen = observe_dump(dump, options, coming)
            # Copied, so that the files can be let go of.
            kept = [replace(obj, raw=obj.raw.copy()) for _, kind in keep for obj in dump.built_in(kind)]
            return Observation(seen.snapshot, seen.now, kept)
    # Imported here because the Kubernetes client takes longer to load than a small dump takes to plan.
    from trimtab.control.reading import connected

    with progress("Reading the cluster"), connected(options) as live:
        seen = observed(live.with_offers(live.with_history(live.snapshot(coming))), options["now"])
        return Observation(seen.snapshot, seen.now, [obj for each in keep for obj in live.objects(*each)])


def observe_dump(dump: Dump, options: Options, coming: Sequence[PodShape] = ()) -> Observation:
    if idle := _live_flags_set(options):
        log.warning(f"With -f, groups and their bounds come from the files alone. No effect: {', '.join(idle)}")
    snapshot, taken_at = snapshot_in(dump, options["filename"], options.plugins, options.settings, coming)
    unseen = snapshot.cluster.unseen_kinds | switched_off(options.settings)
    snapshot = replace(snapshot, cluster=replace(snapshot.cluster, unseen_kinds=unseen))
    snapshot = with_offers(snapshot, options.plugins, options.settings)
    return observed(snapshot, taken_at if options["now"] is None else options["now"])


def _live_flags_set(options: Options) -> list[str]:
    flags = (flag for section in (CLUSTER, *provider_sections(options.plugins)) for flag in section.flags)
    # These pick the priority expander's ConfigMap, and this cluster's groups, in files too.
    used = ("namespace", "cluster-name")
    return [f"--{flag.name}" for flag in flags if flag.name not in used and options[flag.name] != flag.unset]
