"""Pods that run as one of many. Evicting one stops the work of all, whatever its annotations say."""

from collections.abc import Iterable, Iterator

from trimtab.model.cluster.batch import KUBERNETES, REQUEST_KIND
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept
from trimtab.model.settings import Settings


def gang_members(pods: Iterable[Pod], cluster: Cluster, settings: Settings) -> Iterator[Kept]:
    for pod in pods:
        if subject := _gang(pod, cluster, settings):
            message = f"pod {pod.key} is one of {subject}, whose pods run together"
            yield Kept(Cause.GANG, message, subject, "give such pods a node group of their own")


def _gang(pod: Pod, cluster: Cluster, settings: Settings) -> str | None:
    rules = pod.rules
    # kube-scheduler itself acts on its own groups, so no flag makes their members ordinary pods.
    if rules.gang and (settings.enable_gangs or rules.gang[0] == KUBERNETES):
        group = cluster.pod_group_of(pod)
        if group is None or group.minimum > 1:
            return f"PodGroup {pod.namespace}/{rules.gang[1]}"
    if rules.request and settings.enable_gangs and REQUEST_KIND not in cluster.unseen_kinds:
        request = cluster.provisioning_requests.get(f"{pod.namespace}/{rules.request}")
        if request is None or sum(each.count for each in request.pod_sets) > 1:
            return f"ProvisioningRequest {pod.namespace}/{rules.request}"
    return None
