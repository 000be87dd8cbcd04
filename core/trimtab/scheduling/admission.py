"""What a pod will request once admission has added to its template."""

from trimtab.model.cluster.objects import WrittenRequests
from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.quantity import Resources, largest, total


def admitted_requests(template: PodShape, written: WrittenRequests, cluster: Cluster) -> FrozenMap[int]:
    # Where a namespace has several LimitRanges, Kubernetes does not say which wins.
    defaults = largest(each.amounts for each in cluster.limit_ranges.values() if each.namespace == template.namespace)
    lasting: Resources = EMPTY
    peaks = [template.requests]
    for requests, lasts in written.containers if defaults else ():
        peaks.append(total([lasting, {**defaults, **requests}]))
        lasting = peaks[-1] if lasts else lasting
    runtime_class = cluster.runtime_classes.get(written.runtime_class)
    amounts = total([largest(peaks), runtime_class.overhead if runtime_class else EMPTY])
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})
