"""A client for any API server: paced, retried where that is safe, and able to refuse writes."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

import msgspec

from trimtab.kube.api.collection import Collection
from trimtab.kube.api.listing import pages
from trimtab.kube.api.pacing import RateLimit, backoff, retried
from trimtab.kube.api.transport import Transport
from trimtab.kube.api.watch import Informer, Store
from trimtab.model.errors import KubeError

Json: TypeAlias = dict[str, Any]
# Returns why no write may be sent at this instant, or None.
WriteGuard: TypeAlias = Callable[[], str | None]

# Steering nominates a whole burst of pods within a second or two. This only stops a loop that has run away.
_REQUESTS_PER_SECOND = 500
_BURST = 5000
_ATTEMPTS = 4
_TIMEOUT = 30
_PASSING_FAILURES = (0, 429, 500, 502, 503, 504)


def connect(kubeconfig: str | None, *, read_only: bool = False) -> "Client":
    """The cluster that a kubeconfig names, or for None the one that we run in. Raises InputError; sends nothing."""
    return Client(Transport(kubeconfig), lambda: "this process is read-only" if read_only else None, [])


class Client:
    """Thread-safe. Paths are whole, such as `/api/v1/nodes`. Failures raise KubeError."""

    def __init__(self, transport: Transport, guard: WriteGuard, informers: list[Informer]) -> None:
        self._transport = transport
        self._guard = guard
        self._informers = informers
        self._limit = RateLimit(_REQUESTS_PER_SECOND, _BURST)

    @property
    def server(self) -> str:
        return self._transport.server

    def guarded(self, guard: WriteGuard) -> "Client":
        """A client on the same connections, with a rate limit of its own, whose writes must also pass `guard`."""
        return Client(self._transport, lambda: self._guard() or guard(), self._informers)

    def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        return _parsed(self.read(path, params), path)

    def read(self, path: str, params: Mapping[str, str] | None = None) -> bytes:
        return retried(lambda: self.send("GET", path, params=params), _PASSING_FAILURES, _ATTEMPTS, backoff(0.25, 2))

    def items(self, path: str, params: Mapping[str, str] | None = None) -> Iterator[msgspec.Raw]:
        """A collection's objects, fetched a page at a time. Each is a view of its page: copy one to keep it."""
        for page in pages(self.read, path, params or {}):
            yield from page

    def write(self, method: Literal["POST", "PUT", "PATCH", "DELETE"], path: str, body: Json | None = None) -> Json:
        return _parsed(self.write_raw(method, path, body), path)

    def write_raw(self, method: str, path: str, body: object) -> bytes:
        # Only a 429 proves that nothing happened. After any other failure, the caller must look before it repeats.
        return retried(lambda: self.send(method, path, body), (429,), _ATTEMPTS, backoff(0.25, 2))

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        timeout: float = _TIMEOUT,
    ) -> bytes:
        """One attempt."""
        encoded = None if body is None else msgspec.json.encode(body)
        self._limit.wait()
        # Asked last, because the lease can run out while a request waits for its turn.
        if method != "GET" and (reason := self._guard()):
            raise KubeError(f"{method} {path}: not sent, because {reason}")
        with self._transport.open(method, path, params, encoded, timeout) as response:
            return response.read()

    def watch(self, path: str, on_change: Callable[[], None] | None = None) -> Collection[Json]:
        return Collection(partial(self.follow, path, {}), writable, on_change)

    def follow(self, path: str, params: Mapping[str, str], *stores: Store) -> Informer:
        """Keep the stores current, from one watch, until the client is closed."""
        informer = Informer(self._transport, path, params, stores)
        self._informers.append(informer)
        return informer

    def close(self) -> None:
        """End every watch and connection, those of guarded clients too."""
        for informer in self._informers:
            informer.stop()
        # An informer that still awaits a dead server's first byte cannot be woken, and must not hold up the exit.
        deadline = time.monotonic() + 1
        for informer in self._informers:
            informer.join(max(deadline - time.monotonic(), 0))
        self._transport.close()


def writable(raw: bytes | msgspec.Raw) -> Json:
    """The whole object, to change and send back."""
    whole: Json = msgspec.json.decode(raw)
    # Often half of an object's size. The server keeps its own copy when an update leaves it out.
    whole["metadata"].pop("managedFields", None)
    return whole


def _parsed(raw: bytes, path: str) -> Json:
    try:
        return msgspec.json.decode(raw, type=Json)
    except msgspec.DecodeError as error:
        raise KubeError(f"{path}: the answer is not a JSON object: {error}") from None
