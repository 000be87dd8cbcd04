"""A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."""

import json
import secrets
import shutil
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import objects
from tests.support.real.api import NODES, Api, ApiError, Json, ignoring
from tests.support.real.processes import Process, free_port
from tests.support.real.programs import kubernetes_program
from tests.support.waiting import eventually

CONTROLLERS = ("deployment", "replicaset", "daemonset", "statefulset", "job", "disruption", "nodelifecycle")
HPA_CONTROLLER = "horizontalpodautoscaling"

# Owners come before what they own, or they would replace it.
_WORKLOADS = (
    "/apis/autoscaling/v2/horizontalpodautoscalers",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/replicasets",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/statefulsets",
    "/apis/batch/v1/jobs",
    "/apis/policy/v1/poddisruptionbudgets",
    "/api/v1/pods",
    "/api/v1/events",
)


class ControlPlane:
    """A cluster with RBAC on and no nodes, which runs inside a `with` and keeps its files and logs in `folder`.

    `api` and `kubeconfig` are the administrator's, and `server` is the URL. With `scheduler=False, controllers=()`
    it is a bare API server; for HPAs pass `controllers=(*CONTROLLERS, HPA_CONTROLLER)`. `flags` adds to a program's
    own: `{"kube-controller-manager": {"horizontal-pod-autoscaler-sync-period": "1s"}}`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        scheduler: bool = True,
        controllers: Sequence[str] = CONTROLLERS,
        audit: bool = False,
        flags: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.processes: dict[str, Process] = {}
        self._scheduler, self._controllers, self._audit, self._flags = scheduler, controllers, audit, flags or {}
        self._port, self._etcd = free_port(), f"http://127.0.0.1:{free_port()}"
        self._token = secrets.token_hex(16)
        self._users: dict[str, tuple[list[Json], Path]] = {}
        self.server = f"https://127.0.0.1:{self._port}"
        self.authority = folder / "certs" / "apiserver.crt"
        self.api = Api(self.server, self.authority, self._token)
        self.kubeconfig = self._write_kubeconfig("admin", self._token)

    def __enter__(self) -> Self:
        try:
            self._write_server_files()
            self._start_etcd()
            self.start_api_server()
            self._start_clients()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes.values()):
            process.kill()
        shutil.rmtree(self.folder / "etcd", ignore_errors=True)

    def user(self, name: str, rules: Sequence[Json]) -> Path:
        """The kubeconfig of a service account in kube-system that has just these rights (`objects.rule`).

        They are granted once: the server learns of a rewritten role a moment late, so requests would race with it.
        """
        if name not in self._users:
            self.grant(name, rules)
            self._users[name] = list(rules), self.service_account("kube-system", name)
        granted, kubeconfig = self._users[name]
        assert granted == list(rules), f"{name} already has other rights; use another name"
        return kubeconfig

    def someone_with(self, rules: Sequence[Json]) -> Path:
        """As `user`, where the name does not matter."""
        return self.user(f"user-{zlib.crc32(json.dumps(rules).encode()):08x}", rules)

    def grant(self, user: str, rules: Sequence[Json], namespace: str = "") -> None:
        """Add to a user's rights, in one namespace or else everywhere, and wait until they are in force."""
        for obj in objects.role_with_binding(f"{user}-{secrets.token_hex(4)}", rules, user=user, namespace=namespace):
            self.api.create(obj)
        eventually(lambda: all(self._allows(user, rule, namespace) for rule in rules), f"the rights of {user}")

    def service_account(self, namespace: str, name: str) -> Path:
        """The kubeconfig of a service account, which is created if need be. Bind its roles yourself."""
        return self._write_kubeconfig(f"{namespace}.{name}", self.token(namespace, name))

    def token(self, namespace: str, name: str) -> str:
        """A new token of a service account, which is created if need be."""
        with ignoring(409):
            self.api.create(objects.resource("v1", "ServiceAccount", name, namespace=namespace))
        request = {"spec": {"expirationSeconds": 86400}}
        reply = self.api.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", request)
        return reply["status"]["token"]

    def requests_by(self, name: str) -> list[Json]:
        """The audit log's events (`verb`, `requestURI`, `objectRef`, `responseStatus`) for a service account."""
        assert self._audit, "start the control plane with audit=True"
        whole_lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [
            event for event in map(json.loads, whole_lines) if event["user"].get("username", "").endswith(f":{name}")
        ]

    def reset(self) -> None:
        """Delete workloads, pods, events, nodes and the autoscaler's own state, so that another test can start."""
        for path in _WORKLOADS:
            eventually(lambda path=path: self._emptied(path), f"the deletion of {path}")
        self.api.delete(NODES)
        self.api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler")
        self.api.delete("/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status")

    def stop_api_server(self) -> None:
        """Kill the API server. etcd keeps the data."""
        self.processes["kube-apiserver"].kill()

    def start_api_server(self) -> None:
        """Start the API server, always on the same port and with the same certificate, and wait until it is ready."""
        # Only the node lifecycle controller lifts the not-ready taint that this plugin puts on every new node.
        unwanted = ["ServiceAccount"] + ["TaintNodesByCondition"] * ("nodelifecycle" not in self._controllers)
        audit = {"audit-policy-file": self.folder / "audit-policy.json", "audit-log-path": self.folder / "audit.log"}
        flags = {
            "etcd-servers": self._etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "cert-dir": self.authority.parent,
            "token-auth-file": self.folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self.server,
            "service-account-key-file": self.folder / "signing.key",
            "service-account-signing-key-file": self.folder / "signing.key",
            "service-cluster-ip-range": "10.96.0.0/24",
            "disable-admission-plugins": ",".join(unwanted),
        }
        self._start("kube-apiserver", flags | (audit if self._audit else {}))
        eventually(self._ready, f"kube-apiserver, whose log is in {self.folder}", timeout=180)

    def _start_etcd(self) -> None:
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self._etcd,
            "advertise-client-urls": self._etcd,
            "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
            "unsafe-no-fsync": "true",
            # etcd 3.4 cannot report progress on demand, so the API server's caches of quiet resources would lag.
            "experimental-watch-progress-notify-interval": "1s",
        }
        self._start("etcd", flags)

    def _start_clients(self) -> None:
        client = {"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0}
        client |= {"kube-api-qps": 500, "kube-api-burst": 500}
        if self._scheduler:
            self._start("kube-scheduler", client)
        if self._controllers:
            # The kubelet stand-in sends no heartbeats.
            patience = {"node-monitor-grace-period": "24h", "node-startup-grace-period": "24h"}
            self._start("kube-controller-manager", client | patience | {"controllers": ",".join(self._controllers)})

    def _start(self, name: str, flags: Mapping[str, object]) -> None:
        arguments = [f"--{flag}={value}" for flag, value in {**flags, **self._flags.get(name, {})}.items()]
        self.processes[name] = Process([kubernetes_program(name), *arguments], self.folder / f"{name}.log")

    def _ready(self) -> bool:
        for name in ("etcd", "kube-apiserver"):
            if not self.processes[name].running:
                raise RuntimeError(f"{name} exited:\n{self.processes[name].log(last=20)}")
        try:
            self.api.call("GET", "/readyz")
            return bool(self.api.get("/api/v1/namespaces/default"))
        except ApiError:
            return False

    def _allows(self, user: str, rule: Json, namespace: str) -> bool:
        resource, _, subresource = rule["resources"][0].partition("/")
        action = {"group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
        action |= {"verb": rule["verbs"][0], "name": rule.get("resourceNames", [""])[0], "namespace": namespace}
        review = {"spec": {"user": f"system:serviceaccount:kube-system:{user}", "resourceAttributes": action}}
        return self.api.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]

    def _emptied(self, path: str) -> bool:
        root, _, plural = path.rpartition("/")
        namespaces = {item["metadata"]["namespace"] for item in self.api.items(path)}
        for namespace in namespaces:
            self.api.delete(f"{root}/namespaces/{namespace}/{plural}", propagationPolicy="Background")
        return not namespaces

    def _write_server_files(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"], "omitStages": ["RequestReceived"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
        (self.folder / "signing.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (self.folder / "audit-policy.json").write_text(json.dumps(policy))

    def _write_kubeconfig(self, name: str, token: str) -> Path:
        cluster = {"server": self.server, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path
