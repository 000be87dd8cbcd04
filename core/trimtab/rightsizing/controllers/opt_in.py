"""Keeps a VerticalPodAutoscaler for each workload that a label opts in, so that nobody has to write them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import structlog

from trimtab.kube.api.client import Client, Json
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.model.cluster.objects import Namespace
from trimtab.model.errors import ignoring
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import MANAGED_BY, OPT_IN, SIZED_APART, Ref, SizedWorkload, Vpa, made_vpa_name
from trimtab.rightsizing.sources.access import Complaints

log = structlog.get_logger()

_VPAS = API_RESOURCES["VerticalPodAutoscaler"]
_MODES = {
    **{mode.lower(): mode for mode in ("Off", "Initial", "InPlace", "InPlaceOrRecreate", "Recreate")},
    **dict.fromkeys(("enabled", "true"), "InPlaceOrRecreate"),
    **dict.fromkeys(("disabled", "false"), None),
}


@dataclass(frozen=True)
class VpaChange:
    workload: Ref
    # None if it should have no VPA of ours.
    mode: str | None
    existing: Vpa | None


class OptIn:
    def __init__(self, client: Client, recommender: str, complaints: Complaints, *, dry_run: bool) -> None:
        self._client, self._recommender, self._complaints, self._dry_run = client, recommender, complaints, dry_run

    def changes(self, index: WorkloadIndex, namespaces: Mapping[str, Namespace]) -> Iterator[VpaChange]:
        """Opt-outs come before new VPAs. Nothing changes in a namespace whose labels are unknown."""
        made = {vpa.target: vpa for vpa in index.vpas if vpa.made and vpa.recommender == self._recommender}
        theirs = {vpa.target for vpa in index.vpas if made.get(vpa.target) is not vpa}
        wanted = {
            ref: mode
            for ref, workload in index.workloads.items()
            if ref.kind in SIZED_APART and ref.namespace in namespaces
            if (mode := self._mode(workload, namespaces[ref.namespace])) and theirs.isdisjoint(index.lineage(ref))
        }
        for ref, vpa in made.items():
            if ref.namespace in namespaces and wanted.get(ref) != vpa.mode:
                yield VpaChange(ref, wanted.get(ref), vpa)
        yield from (VpaChange(ref, mode, None) for ref, mode in wanted.items() if ref not in made)

    def carry_out(self, change: VpaChange) -> None:
        workload, mode, existing = change.workload, change.mode, change.existing
        verb = "create" if existing is None else "patch" if mode else "delete"
        if self._dry_run:
            if self._complaints.is_new((verb, workload, mode)):
                log.info(f"Would {verb} a VPA", workload=str(workload), mode=mode)
            return
        # With 404 or 409, the cache is behind.
        with _VPAS.needing(verb), ignoring(404, 409):
            if existing is None:
                self._client.write("POST", _VPAS.path(workload.namespace), self._vpa(workload, mode))
            elif mode:
                patch = {"metadata": {"uid": existing.uid}, "spec": {"updatePolicy": {"updateMode": mode}}}
                self._client.write("PATCH", _VPAS.path(existing.namespace, existing.name), patch)
            else:
                options = {"preconditions": {"uid": existing.uid}}
                self._client.write("DELETE", _VPAS.path(existing.namespace, existing.name), options)
            log.info(f"A VPA follows the label {OPT_IN}", workload=str(workload), mode=mode or "none")

    def _mode(self, workload: SizedWorkload, namespace: Namespace) -> str | None:
        value = namespace.labels.get(OPT_IN) if workload.opt_in is None else workload.opt_in
        if value is None:
            return None
        if value.lower() not in _MODES:
            labelled = f"Namespace {namespace.name}" if workload.opt_in is None else str(workload.ref)
            if self._complaints.is_new((labelled, value)):
                fix = "make it enabled, disabled, Off, Initial or InPlace"
                log.warning(f"The label {OPT_IN} has an unknown value, taken as Off", on=labelled, value=value, fix=fix)
            # It changes no pod, and loses no history.
            return "Off"
        mode = _MODES[value.lower()]
        # To evict a Job's pod would throw its work away.
        return "Initial" if workload.ref.kind == "CronJob" and mode not in (None, "Off") else mode

    def _vpa(self, workload: Ref, mode: str | None) -> Json:
        target = {"apiVersion": API_RESOURCES[workload.kind].api_version, "kind": workload.kind, "name": workload.name}
        return {
            "apiVersion": _VPAS.api_version,
            "kind": _VPAS.kind,
            "metadata": {"name": made_vpa_name(workload.kind, workload.name), "labels": {MANAGED_BY: "trimtab"}},
            "spec": {
                "targetRef": target,
                "updatePolicy": {"updateMode": mode},
                **({} if self._recommender == "default" else {"recommenders": [{"name": self._recommender}]}),
            },
        }
