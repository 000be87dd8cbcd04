"""HTTP to an API server, over the `kubernetes` package's configuration and connection pool."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec
import structlog
import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from trimtab import __version__
from trimtab.model.errors import InputError, KubeError

log = structlog.get_logger()

_NETWORK_ERRORS = (urllib3.exceptions.HTTPError, OSError)
_CONNECT_SECONDS = 5
_POOLED_CONNECTIONS = 64
# Load balancers drop idle connections without a word, and the next burst of writes would find out.
_IDLE_SECONDS = 30
# The library runs a credential plugin each time it is asked for a token that has under five minutes to live.
_TOKEN_REUSE_SECONDS = 10


class Transport:
    """Thread-safe. Credentials go nowhere but into the header."""

    def __init__(self, kubeconfig: str | None) -> None:
        self._kubeconfig = kubeconfig
        self._lock = threading.Lock()
        self._session = _Session(kubeconfig)
        self._answering = True

    @property
    def server(self) -> str:
        return self._session.server

    @contextmanager
    def open(
        self, method: str, path: str, params: Mapping[str, str] | None, body: bytes | None, timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, unread. `timeout` bounds each silence. Raises KubeError, also while it is read."""
        target = f"{path}?{urlencode(params)}" if params else path
        try:
            with self._noting_outages():
                response = self._send(method, target, body, timeout)
            try:
                if response.status >= 300:
                    raise _refusal(f"{method} {path}", response)
                yield response
            finally:
                # A response that was read to its end has already given its connection back, and this spares it.
                response.close()
                response.release_conn()
        except _NETWORK_ERRORS as error:
            raise KubeError(f"{method} {path}: no answer from {self.server}: {_cause(error)}") from error

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _noting_outages(self) -> Iterator[None]:
        """One line when an outage starts and one when it ends, rather than one from every watch."""
        try:
            yield
        except _NETWORK_ERRORS as error:
            answering, self._answering = self._answering, False
            if answering:
                log.warning("The API server does not answer", server=self.server, error=_cause(error))
            raise
        answering, self._answering = self._answering, True
        if not answering:
            log.info("The API server answers again", server=self.server)

    def _send(self, method: str, target: str, body: bytes | None, timeout: float) -> urllib3.BaseHTTPResponse:
        session = self._session
        response = session.send(method, target, body, timeout)
        if response.status != 401:
            return response
        # The library never rereads a token file, nor renews a plugin's certificate or its token with no expiry.
        response.drain_conn()
        with self._lock:
            if self._session is session:
                try:
                    self._session = _Session(self._kubeconfig)
                except InputError as error:
                    raise KubeError(f"the credentials were refused, and {error}", status=401) from None
                session.close()
        return self._session.send(method, target, body, timeout)


class _Session:
    """One reading of the configuration, and the connections made with it."""

    def __init__(self, kubeconfig: str | None) -> None:
        self._configuration = _load(kubeconfig)
        self._configuration.connection_pool_maxsize = _POOLED_CONNECTIONS
        self._pools: urllib3.PoolManager = RESTClientObject(self._configuration).pool_manager
        self._lock = threading.Lock()
        self._authorization: dict[str, str] = {}
        self._reuse_until = float("-inf")
        self._swept_at = time.monotonic()
        address = urllib3.util.parse_url(self._configuration.host)
        self.server = address._replace(auth=None).url

    def send(self, method: str, target: str, body: bytes | None, timeout: float) -> urllib3.BaseHTTPResponse:
        if time.monotonic() > self._swept_at + _IDLE_SECONDS:
            self._close_idle_connections()
        headers = {
            "Accept": "application/json",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": f"trimtab/{__version__}",
            **self._credentials(),
        }
        return self._pools.urlopen(
            method,
            self.server + target,
            body=body,
            headers=headers,
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
            redirect=False,
            preload_content=False,
        )

    def close(self) -> None:
        self._pools.clear()

    def _close_idle_connections(self) -> None:
        """They stay in the pool, and reconnect when they are next used."""
        self._swept_at = time.monotonic()
        if idle := self._pools.connection_from_url(self.server).pool:
            with idle.mutex:
                for connection in filter(None, idle.queue):
                    connection.close()

    def _credentials(self) -> dict[str, str]:
        with self._lock:
            if time.monotonic() >= self._reuse_until:
                try:
                    settings = self._configuration.auth_settings().values()
                except config.ConfigException as error:
                    raise KubeError(f"cannot renew the credentials for {self.server}: {error}") from None
                # A token file often ends in a newline, and the error about such a header would quote the token.
                self._authorization = {each["key"]: "".join(each["value"].splitlines()) for each in settings}
                self._reuse_until = time.monotonic() + _TOKEN_REUSE_SECONDS
            return self._authorization


def _load(kubeconfig: str | None) -> Any:
    configuration = Configuration()
    if kubeconfig is None:
        try:
            config.load_incluster_config(configuration)
        except config.ConfigException as error:
            raise InputError(f"no service account to connect with ({error}) Pass --kubeconfig FILE.") from None
        return configuration
    if not any(Path(path).expanduser().is_file() for path in kubeconfig.split(":")):
        raise InputError(f"{kubeconfig}: no such kubeconfig file. Check the path.")
    try:
        config.load_kube_config(kubeconfig, client_configuration=configuration, persist_config=False)
        urllib3.util.parse_url(configuration.host)
    except (config.ConfigException, OSError) as error:
        raise InputError(f"{kubeconfig}: {error}") from None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        # These errors quote the file, and so perhaps a secret.
        fix = f"`kubectl --kubeconfig {kubeconfig} config view` shows what is wrong"
        raise InputError(f"{kubeconfig}: not a valid kubeconfig file; {fix}.") from None
    return configuration


class _ErrorCause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_ErrorCause] | None = None


class _ErrorStatus(msgspec.Struct):
    message: str
    details: _Details | None = None


def _refusal(request: str, response: urllib3.BaseHTTPResponse) -> KubeError:
    try:
        status = msgspec.json.decode(response.read(), type=_ErrorStatus)
    except msgspec.DecodeError:
        status = _ErrorStatus(str(response.reason))
    causes = tuple(cause.reason for cause in status.details.causes or ()) if status.details else ()
    return KubeError(f"{request}: {response.status} {status.message}", status=response.status, causes=causes)


def _cause(error: BaseException) -> str:
    """The innermost error says it best: `Connection refused`, without the pool's description of itself."""
    while inner := error.__cause__:
        error = inner
    return str(error)
