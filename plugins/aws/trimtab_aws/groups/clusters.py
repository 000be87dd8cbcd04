"""Which cluster a group's instances join, as its tags say."""

from collections.abc import Iterator, Mapping

from trimtab_aws import keys

# Of a made group, of EKS, of eksctl now and formerly, and of kOps. The value is the cluster's name.
_NAMING_TAGS = (
    keys.MADE_FOR,
    keys.EKS_CLUSTER_TAG,
    "alpha.eksctl.io/cluster-name",
    "eksctl.cluster.k8s.io/v1alpha1/cluster-name",
    "KubernetesCluster",
)
_MEMBERSHIP_TAGS = "kubernetes.io/cluster/"
_DISCOVERY_TAGS = "k8s.io/cluster-autoscaler/"


def cluster_of(tags: Mapping[str, str]) -> str:
    """The surest kind of tag decides, and lesser ones only choose among its names. Empty if that leaves several."""
    names: set[str] = set()
    for claimed in _claims(tags):
        names = (names & claimed) or names or claimed
    return names.pop() if len(names) == 1 else ""


def _claims(tags: Mapping[str, str]) -> Iterator[set[str]]:
    for key in _NAMING_TAGS:
        yield {tags.get(key, "")} - {""}
    memberships = _under(_MEMBERSHIP_TAGS, tags)
    yield {name for name, relation in memberships.items() if relation == "owned"}
    yield set(memberships)
    yield _under(_DISCOVERY_TAGS, tags).keys() - {"enabled", "disabled"}


def _under(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    found = {key.removeprefix(prefix): value for key, value in tags.items() if key.startswith(prefix)}
    return {name: value for name, value in found.items() if name and "/" not in name}
