"""Which VPA a workload follows, where several could size the same pods."""

from collections.abc import Iterator

from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Vpa


def followed(index: WorkloadIndex) -> Iterator[tuple[Vpa, Vpa]]:
    """Each VPA that is not Off, and the one that its pods follow: as for the webhook, the oldest on the top owner."""
    usable = [vpa for vpa in index.vpas if vpa.mode != "Off" and not index.why_unsupported(vpa)]
    oldest: dict[Ref, Vpa] = {}
    for vpa in sorted(usable, key=lambda vpa: (vpa.created, vpa.name)):
        oldest.setdefault(vpa.target, vpa)
    for vpa in usable:
        yield vpa, next(oldest[ref] for ref in reversed(index.lineage(vpa.target)) if ref in oldest)
