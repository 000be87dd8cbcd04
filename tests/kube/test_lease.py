"""Leader election against a real API server, and against client-go's own, as kube-scheduler runs it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.processes import Process
from tests.support.real.programs import kubernetes_program
from tests.support.real.relay import Relay
from tests.support.waiting import consistently, eventually
from trimtab.kube.api.client import connect
from trimtab.kube.api.lease import Lease, LeaseSettings, UnelectedLease
from trimtab.model.errors import KubeError

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler"
QUICK = LeaseSettings(duration=3, renew_deadline=2, retry_period=0.1)
# So long that a test would time out sooner than wait for it.
PATIENT = LeaseSettings(duration=600, renew_deadline=500, retry_period=0.1)


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def candidate(api_server):
    api_server.api.delete(LEASE)
    usual = api_server.user("trimtab", AUTOSCALER_RIGHTS)
    with ExitStack() as stack:

        def make(settings=PATIENT, kind=Lease, kubeconfig=usual, read_only=False):
            lease = kind(stack.enter_context(closing(connect(str(kubeconfig), read_only=read_only))), settings)
            stack.callback(lease.release)
            return lease

        yield make


def holder(plane):
    return plane.api.get(LEASE)["spec"].get("holderIdentity")


def test_a_released_lease_passes_on_at_once_with_its_state(api_server, candidate, background):
    first, second = candidate(), candidate()
    assert not first.held()
    assert first.acquire()
    waiting = background(second.acquire)
    first.annotate("trimtab.dev/state", "1")
    consistently(lambda: first.held() and not second.held(), seconds=0.5)
    with pytest.raises(KubeError, match="no longer holds"):
        second.annotate("trimtab.dev/state", "2")

    first.release()
    assert not first.held()
    assert waiting.result(30)
    assert second.annotations() == {"trimtab.dev/state": "1"}
    assert (holder(api_server), api_server.api.get(LEASE)["spec"]["leaseTransitions"]) == (second.identity, 1)


def test_only_one_of_many_wins(candidate, background):
    leases = [candidate() for _ in range(5)]
    for lease in leases:
        background(lease.acquire)
    eventually(lambda: any(lease.held() for lease in leases))
    consistently(lambda: sum(lease.held() for lease in leases) == 1, seconds=0.5)


def test_renewals_see_and_keep_other_people_s_annotations(api_server, candidate):
    lease = candidate()
    lease.acquire()
    api_server.api.patch(LEASE, {"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})
    lease.annotate("trimtab.dev/state", "1")
    assert api_server.api.get(LEASE)["metadata"]["annotations"] == {
        "trimtab.dev/paused": "true",
        "trimtab.dev/state": "1",
    }
    api_server.api.patch(LEASE, {"metadata": {"annotations": {"trimtab.dev/paused": None}}})
    eventually(lambda: lease.annotations() == {"trimtab.dev/state": "1"})


def test_a_deleted_lease_comes_back_with_its_state_and_its_leader(api_server, candidate, background):
    leader, standby = candidate(), candidate()
    leader.acquire()
    leader.annotate("trimtab.dev/state", "1")
    background(standby.acquire)
    eventually(standby.annotations, "the standby to have seen the leader")
    api_server.api.delete(LEASE)
    restored = eventually(lambda: api_server.api.find(LEASE))
    assert restored["metadata"]["annotations"] == {"trimtab.dev/state": "1"}
    assert (holder(api_server), leader.held(), standby.held()) == (leader.identity, True, False)


def test_a_leader_that_is_cut_off_stops_before_the_next_starts_and_for_good(
    api_server, candidate, background, tmp_path
):
    with Relay(api_server.kubeconfig, tmp_path) as relay:
        first, second = candidate(QUICK, kubeconfig=relay.kubeconfig), candidate(QUICK)
        first.acquire()
        relay.stall()
        assert background(lambda: second.acquire() and not first.held()).result(30)
        second.release()
        relay.mend()
        with pytest.raises(KubeError):
            first.annotate("trimtab.dev/state", "late")
        consistently(lambda: not first.held() and not holder(api_server), seconds=0.5)


def test_a_leader_that_finds_another_holder_gives_way(api_server, candidate):
    lease = candidate()
    lease.acquire()
    api_server.api.patch(LEASE, {"spec": {"holderIdentity": "someone"}})
    eventually(lambda: not lease.held())
    lease.release()
    assert holder(api_server) == "someone"


def test_the_lease_passes_to_client_go_and_back(api_server, candidate, background, tmp_path):
    ours = candidate()
    ours.acquire()
    ours.annotate("trimtab.dev/state", "1")
    timings = [
        "--leader-elect-lease-duration=3s",
        "--leader-elect-renew-deadline=2s",
        "--leader-elect-retry-period=200ms",
    ]
    command = [
        kubernetes_program("kube-scheduler"),
        f"--kubeconfig={api_server.kubeconfig}",
        "--secure-port=0",
        *timings,
    ]
    with Process([*command, "--leader-elect-resource-name=cluster-autoscaler"], tmp_path / "scheduler.log") as theirs:
        eventually(lambda: "to acquire leader lease" in theirs.log(), timeout=60)
        consistently(lambda: holder(api_server) == ours.identity, seconds=1)
        ours.release()
        their_identity = eventually(lambda: holder(api_server))

        returning = candidate()
        waiting = background(returning.acquire)
        consistently(lambda: holder(api_server) == their_identity, "a renewed lease outlasts its duration", seconds=4)
    assert waiting.result(30)
    assert returning.annotations() == {"trimtab.dev/state": "1"}


def test_without_the_right_the_error_names_the_rule(api_server, candidate):
    with pytest.raises(KubeError, match=r"resourceNames: \[cluster-autoscaler\], verbs: \[get, update\]"):
        candidate(kubeconfig=api_server.user("nobody", [])).acquire()


def test_unelected_it_stores_state_and_read_only_it_follows(api_server, candidate):
    storing, following = candidate(kind=UnelectedLease), candidate(kind=UnelectedLease, read_only=True)
    assert storing.acquire()
    assert following.acquire()
    assert api_server.api.find(LEASE) is None
    storing.annotate("trimtab.dev/state", "1")
    eventually(lambda: following.annotations() == {"trimtab.dev/state": "1"})
    with pytest.raises(KubeError, match="read-only"):
        following.annotate("trimtab.dev/state", "2")
    assert (holder(api_server), storing.held(), following.held()) == (None, True, True)
