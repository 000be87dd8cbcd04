"""The scheduling model against the real kube-scheduler, node by node.

A case is one pod in one seeded cluster. SCHEDULER_CASES sets how many are run, and SCHEDULER_SEED the first seed.
"""

import json
import math
import os
from dataclasses import replace

import pytest

from tests.scheduling.random_clusters import PODS_JUDGED, random_trial
from tests.scheduling.real_scheduler import real_scheduler
from trimtab.kube.decode import Decoder
from trimtab.model.cluster.index import cluster_of
from trimtab.scheduling.layout import Layout

USUAL_CASES = 800
CASES = int(os.environ.get("SCHEDULER_CASES", USUAL_CASES))
FIRST_SEED = int(os.environ.get("SCHEDULER_SEED", "0"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(max(300, CASES))]
on_the_usual_cases = pytest.mark.skipif(
    FIRST_SEED != 0 or CASES < USUAL_CASES, reason="other samples may lack a case that a rare input decides"
)

# Each is a kind, or the end of a field's path. A model that overlooked it must be caught.
INPUTS = """
    requests.cpu requests.memory requests.ephemeral-storage hugepages-2Mi example.com/device
    initContainers initContainers.restartPolicy overhead Pod.spec.resources Pod.status.phase
    containerStatuses.resources containerStatuses.allocatedResources Pod.status.conditions
    nodeSelector Pod.spec.affinity.nodeAffinity nodeSelectorTerms.matchFields
    taints tolerations tolerations.effect tolerations.value unschedulable
    hostPort hostIP ports.protocol
    podAffinity podAntiAffinity namespaces namespaceSelector Namespace
    topologySpreadConstraints whenUnsatisfiable maxSkew minDomains nodeAffinityPolicy nodeTaintsPolicy
    Pod.metadata.deletionTimestamp nominatedNodeName priority
    persistentVolumeClaim ephemeral PersistentVolumeClaim.spec.accessModes PersistentVolumeClaim.spec.selector
    PersistentVolumeClaim.metadata.deletionTimestamp PersistentVolumeClaim.status volumeMode
    volume.kubernetes.io/selected-node PersistentVolume.metadata.labels PersistentVolume.spec.nodeAffinity
    PersistentVolume.status claimRef volumeBindingMode allowedTopologies CSIDriver CSIStorageCapacity
    maximumVolumeSize CSINode VolumeAttachment
""".split()  # noqa: SIM905 - one a line would fill a screen

# How the scheduler words each of its filters' objections.
OBJECTIONS = (
    "were unschedulable",
    "untolerated taint",
    "didn't match Pod's node affinity/selector",
    "didn't have free ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient example.com/device",
    "ReadWriteOncePod",
    "exceed max volume count",
    "didn't match PersistentVolume's node affinity",
    "didn't find available persistent volumes to bind",
    "did not have enough free storage",
    "unbound immediate PersistentVolumeClaims",
    "no available volume zone",
    "didn't match pod topology spread constraints",
    "missing required label",
    "didn't match pod affinity rules",
    "didn't match pod anti-affinity rules",
    "didn't satisfy existing pods anti-affinity rules",
)


def without(field, value, path):
    if isinstance(value, list):
        return [without(field, item, path) for item in value]
    if not isinstance(value, dict):
        return value
    paths = {key: f"{path}.{key}" for key in value}
    return {key: without(field, value[key], at) for key, at in paths.items() if not f".{at}".endswith(f".{field}")}


def modelled(judgement, overlooking=None, **options):
    """The model's layout of the cluster, and the newcomers."""
    decoder = Decoder()

    def decoded(kind, objects):
        objects = without(overlooking, objects, kind) if overlooking else objects
        return filter(None, (decoder.decode(kind, json.dumps(obj).encode()) for obj in objects))

    kinds = judgement.stored.keys() - {overlooking}
    layout = Layout(cluster_of(obj for kind in kinds for obj in decoded(kind, judgement.stored[kind])), **options)
    return layout, list(decoded("Pod", judgement.newcomers))


def disagreements(judgement, overlooking=None):
    layout, newcomers = modelled(judgement, overlooking)
    return [
        f"{pod.name} on {name}: the model says that the node {layout.why_not(pod, row) or 'passes'}; "
        f"the scheduler says {judgement.messages[pod.name]}"
        for pod in newcomers
        for (name, row), fits in zip(layout.rows.items(), layout.fits(pod), strict=True)
        if fits != (name in judgement.passing[pod.name])
    ]


def judged_by_seed(scheduler, trial_of, first_seed, cases, *, settle):
    judged, repeated = {}, 0
    for seed in range(first_seed, first_seed + math.ceil(cases / PODS_JUDGED)):
        judged[seed] = scheduler.judge(trial_of(seed), settle=settle)
        # The scheduler may have judged from caches that lagged. A true difference is there at any speed.
        if disagreements(judged[seed]):
            judged[seed] = scheduler.judge(trial_of(seed), settle=2)
            repeated += 1
    print(f"{len(judged)} clusters, of which {repeated} were judged a second time")
    return judged


@pytest.fixture(scope="module")
def judgements(tmp_path_factory):
    with real_scheduler(tmp_path_factory.mktemp("scheduler")) as scheduler:
        return judged_by_seed(scheduler, random_trial, FIRST_SEED, CASES, settle=0.05)


def test_the_model_passes_exactly_the_nodes_that_the_scheduler_does(judgements):
    found = [f"seed {seed}: {each}" for seed, judgement in judgements.items() for each in disagreements(judgement)]
    assert not found, "\n".join(found)


def with_pending(judgement, pods):
    """These newcomers alone, as part of the cluster, where planning finds them."""
    return replace(judgement, stored=judgement.stored | {"Pod": [*judgement.stored["Pod"], *pods]}, newcomers=pods)


def passing(layout, pod):
    return {name for name, row in layout.rows.items() if layout.fits(pod)[row]}


def test_a_pod_that_never_preempts_gains_nothing_from_expendable_pods(judgements):
    """The scheduler here preempts for no pod, which is how it always treats these."""
    gained = {True: 0, False: 0}
    for judgement in judgements.values():
        layout, newcomers = modelled(with_pending(judgement, judgement.newcomers))
        layout.displace([pod for pod in layout.cluster.pods() if pod.node and pod.shape.priority < 0])
        for pod in newcomers:
            gained[pod.shape.preempts] += passing(layout, pod) != judgement.passing[pod.name]
    assert gained[False] == 0 < gained[True]


@on_the_usual_cases
def test_the_scheduler_would_part_pods_that_share_a_disk_and_planning_would_not(judgements):
    mounting = ((each, pod) for each in judgements.values() for pod in each.newcomers if pod["spec"].get("volumes"))
    assert sum(_parted(judgement, pod) for judgement, pod in mounting) > 0


def _parted(judgement, stored):
    layout, [pod] = modelled(with_pending(judgement, [stored]), must_start=True)
    allowed = judgement.passing[pod.name]
    for claim in layout.sharing.claims_of(pod):
        users = (other for other in layout.sharing.partners(pod) if claim in layout.sharing.claims_of(other))
        allowed = allowed & ({other.node for other in users if other.node} or allowed)
    assert passing(layout, pod) == allowed
    return allowed != judgement.passing[pod.name]


def test_a_reason_is_given_for_exactly_the_nodes_that_are_rejected(judgements):
    for judgement in judgements.values():
        layout, newcomers = modelled(judgement)
        for pod in newcomers:
            assert [not layout.why_not(pod, row) for row in layout.rows.values()] == list(layout.fits(pod))


def test_fitting_and_unfitting_are_both_common(judgements):
    sizes = [(len(nodes), len(each.stored["Node"])) for each in judgements.values() for nodes in each.passing.values()]
    fitting = sum(passing > 0 for passing, _ in sizes)
    passed, verdicts = map(sum, zip(*sizes, strict=True))
    print(f"{fitting} of {len(sizes)} pods fit somewhere; {passed} of {verdicts} node verdicts are a pass")
    assert 0.3 < fitting / len(sizes) < 0.7
    assert 0.2 < passed / verdicts < 0.8


@on_the_usual_cases
def test_each_of_the_schedulers_filters_rejects_some_node(judgements):
    said = "\n".join(message for judgement in judgements.values() for message in judgement.messages.values())
    assert [objection for objection in OBJECTIONS if objection not in said] == []


@on_the_usual_cases
def test_a_model_that_overlooked_any_input_would_be_caught(judgements):
    unnoticed = [name for name in INPUTS if not any(disagreements(each, name) for each in judgements.values())]
    assert unnoticed == []
