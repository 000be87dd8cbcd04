"""What-ifs: a layout that was changed must judge as a cluster that was built that way."""

import json
import random

import pytest
from msgspec.structs import replace

from tests.scheduling.building import app, fitting, layout_of, near, node, pod, where
from tests.scheduling.random_clusters import random_trial
from trimtab.kube.decode import Decoder
from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node, Taint
from trimtab.model.cluster.objects import Claim, Controller, StorageClass, Volume
from trimtab.model.cluster.pods import Pod, Spread, Toleration
from trimtab.scheduling.daemons import daemon_pods
from trimtab.scheduling.layout import Layout


def decoded(objects):
    decoder = Decoder()
    return list(filter(None, (decoder.decode(obj["kind"], json.dumps(obj).encode()) for obj in objects)))


def verdicts(layout, pods):
    return {each.name: {layout.nodes[row].name for row in layout.fits(each).nonzero()[0]} for each in pods}


@pytest.mark.parametrize("seed", range(30))
def test_changes_and_their_undoing_agree_with_starting_afresh(seed):
    trial, dice = random_trial(seed), random.Random(seed)
    # A placed pod sets a free volume aside, which a bound pod in a real cluster has done already.
    objects = [obj for obj in decoded(trial.objects) if not (isinstance(obj, Volume) and obj.available)]
    newcomers = decoded(trial.newcomers)
    placed, judged = newcomers[:6], newcomers[6:]
    late = next(obj for obj in objects if isinstance(obj, Node))
    its_pods = [obj for obj in objects if isinstance(obj, Pod) and obj.node == late.name]
    objects = [
        obj for obj in objects if late.name not in (getattr(obj, "node", None), getattr(obj, "nominated_node", None))
    ]
    objects.remove(late)

    layout = Layout(cluster_of(objects))
    before = verdicts(Layout(layout.cluster), judged)
    # Half of the layouts have built their lazy indexes before they change.
    if seed % 2:
        verdicts(layout, judged)
    with layout.trial():
        layout.add_node(late, its_pods)
        objects += [late, *its_pods]
        for each in placed:
            row = dice.randrange(len(layout.nodes))
            layout.place(each, row)
            objects.append(replace(each, node=layout.nodes[row].name))
        for each in dice.sample([obj for obj in objects if isinstance(obj, Pod) and obj.node], 3):
            layout.lift(each, layout.rows[each.node])
            objects.remove(each)
        assert verdicts(layout, judged) == verdicts(Layout(cluster_of(objects)), judged)
    assert verdicts(layout, judged) == before


def test_a_committed_trial_stays_until_the_one_around_it_is_undone():
    layout = layout_of()
    with layout.trial():
        with layout.trial() as inner:
            layout.close(0)
            inner.commit()
        with layout.outside_trials():
            layout.close(1)
        assert layout.closed[:2].tolist() == [True, True]
    assert layout.closed[:2].tolist() == [False, True]


@pytest.mark.parametrize(("honor_taints", "expected"), [(False, ""), (True, "a1 a2")])
def test_a_node_that_is_being_drained_is_still_a_domain(honor_taints, expected):
    layout = layout_of(pod("web", "a1"))
    layout.close(layout.rows["b1"])
    assert fitting(layout, pod(spread=(Spread(ZONE, app("web"), honor_taints=honor_taints),))) == expected


def test_an_absent_node_is_judged_as_if_it_alone_were_added():
    layout = layout_of(pod("web", "a1"), pod("web", "b1"))
    row = layout.add_node(node("c1"), [pod("db", "c1")], present=False)
    spreading, shy = pod(spread=(Spread(ZONE, app("web")),)), pod(anti_affinity=(near("db"),))
    assert (fitting(layout, spreading), layout.would_fit(spreading)[row], layout.would_fit(shy)[row]) == (
        "a1 a2 b1",
        True,
        False,
    )
    layout.set_present(row, True)
    assert fitting(layout, spreading) == "c1"


def test_a_placed_pod_keeps_its_free_volume_until_it_is_lifted():
    local = StorageClass(name="local", provisioner="kubernetes.io/no-provisioner", waits_for_consumer=True)
    volume = Volume(name="v", storage_class="local", available=True, node_affinity=(where(HOSTNAME, "In", "a1"),))
    layout = layout_of(local, volume, *(Claim(name=name, storage_class="local") for name in ("one", "two")))
    first, second = pod(name="first", claims=("one",)), pod(name="second", claims=("two",))
    layout.place(first, 0)
    assert fitting(layout, second) == ""
    layout.lift(first, 0)
    assert fitting(layout, second) == "a1"


def test_a_new_node_runs_the_daemon_sets_that_suit_it():
    tolerant = (Toleration(operator="Exists"),)
    templates = {
        "everywhere": pod(tolerations=tolerant),
        "intolerant": pod(),
        "elsewhere": pod(tolerations=tolerant, node_selector={ZONE: "b"}),
    }
    daemon_sets = [Controller(kind="DaemonSet", name=name, template=each.shape) for name, each in templates.items()]
    (daemon,) = daemon_pods(node("a9", taints=(Taint("gpu"),)), daemon_sets)
    assert (daemon.name, daemon.node, daemon.rules.daemon) == ("everywhere-a9", "a9", True)
