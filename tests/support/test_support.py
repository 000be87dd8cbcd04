"""The other tests' verdicts rest on these parts, so each is shown to be able to fail."""

import subprocess
import sys

import pytest

from tests.support import objects
from tests.support.real.api import NODES, PODS, Api, ApiError
from tests.support.real.programs import unavailable
from tests.support.waiting import eventually

# An audit event with no socket behind it: nothing is sent, even if the guard is broken.
PRETEND_TO_CONNECT = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 443))"


def test_the_guard_refuses_other_machines_here_and_in_subprocesses(refusals):
    sys.audit("socket.connect", None, ("127.0.0.1", 443))
    with pytest.raises(ConnectionRefusedError):
        sys.audit("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0)
    child = subprocess.run([sys.executable, "-c", PRETEND_TO_CONNECT], capture_output=True, text=True)

    assert "tests stay on loopback" in child.stderr
    assert refusals.read_text() == "socket.getaddrinfo example.invalid\nsocket.connect 192.0.2.1\n"
    refusals.write_text("")


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="no etcd") as raised:
        unavailable("no etcd")
    assert raised.type is outcome


def test_users_have_only_their_rights_and_are_audited(control_plane):
    control_plane.user("reader", [objects.rule("", "nodes", "list")])
    reader = Api(control_plane.server, control_plane.authority, control_plane.token("kube-system", "reader"))

    reader.items(NODES)
    with pytest.raises(ApiError, match="403"):
        reader.items(PODS)
    eventually(lambda: [event["responseStatus"]["code"] for event in control_plane.requests_by("reader")] == [200, 403])


def test_asking_for_a_user_again_leaves_the_role_that_is_in_use_alone(control_plane):
    def roles():
        return control_plane.api.items(f"/apis/{objects.RBAC}/v1/clusterroles")

    rights = [objects.rule("", "pods", "watch")]
    kubeconfig, before = control_plane.user("watcher", rights), roles()

    assert (control_plane.user("watcher", rights), roles()) == (kubeconfig, before)
    with pytest.raises(AssertionError, match="other rights"):
        control_plane.user("watcher", [])


def test_kubelets_run_pods_across_a_restart_and_notice_those_killed_undrained(control_plane, kubelets):
    api = control_plane.api
    api.create(objects.daemon_set("agent"))
    web = api.create(objects.deployment("web", 2))
    kubelets.boot(objects.node("only"))
    eventually(lambda: len(kubelets.running("web")) == 2 and kubelets.running("agent"), timeout=60)
    api.scale(web, 1)
    eventually(lambda: len(api.items(PODS, labelSelector="app=web")) == 1)
    (survivor,) = kubelets.running()

    control_plane.stop_api_server()
    kubelets.terminate("only")
    control_plane.start_api_server()

    eventually(lambda: not api.items(PODS, fieldSelector="spec.nodeName=only"))
    assert kubelets.killed_undrained == [f"default/{survivor['metadata']['name']}"]
    assert api.items(NODES) == []
