"""Following a collection: list it, watch it from there, and list again when the watch cannot be resumed."""

import contextlib
import random
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Protocol

import msgspec
import structlog
import urllib3

from trimtab.kube.api.listing import ListPage, pages
from trimtab.kube.api.pacing import backoff
from trimtab.kube.api.transport import Transport
from trimtab.model.errors import KubeError

log = structlog.get_logger()

# A dead connection looks just like a quiet collection. The server is asked to end each watch after about this long,
# so a longer silence means that it is not there.
WATCH_SECONDS = 45
_SILENCE_FACTOR = 1.25
_LIST_TIMEOUT = 70
# A watch that has lasted this long was accepted: refusals also come as the first event of a successful response.
_SETTLED_SECONDS = 1
_STALE_AFTER = 5
# The version is too old, or is ahead of the server's cache ("Too large resource version").
_UNRESUMABLE = (410, 504)
# The server answers 429 while it fills its cache of a kind, which for a custom resource starts at the first request.
# So many in a row are no failure. More are overload, and get the usual backoff.
_QUICK_RETRIES = 12


class Identity(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Head(msgspec.Struct):
    metadata: Identity


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _WatchFailure(msgspec.Struct):
    code: int = 0
    message: str = ""


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_event = msgspec.json.Decoder(_WatchEvent).decode


def identity_of(raw: bytes | msgspec.Raw) -> Identity:
    return _decode_head(raw).metadata


class Store(Protocol):
    """Where an informer's objects go. It is called from the informer's thread only."""

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        """Hand each page on to the next store. After the last, hold exactly these objects; until then, the old ones."""

    def put(self, identity: Identity, raw: msgspec.Raw) -> None: ...

    def drop(self, identity: Identity) -> None: ...


class Informer:
    """Keeps its stores current from a thread of its own, through any failure, until it is stopped."""

    def __init__(self, transport: Transport, path: str, params: Mapping[str, str], stores: Sequence[Store]) -> None:
        self.path = path
        self.listed = False
        # Why the last attempt failed, until one succeeds.
        self.error: KubeError | None = None
        self._transport = transport
        self._params = params
        self._stores = stores
        self._version = ""
        self._current_at = time.monotonic()
        self._watching_since: float | None = None
        self._response: urllib3.BaseHTTPResponse | None = None
        self._tried = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)
        self._thread.start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until the first listing has succeeded or failed, and say whether it has."""
        return self._tried.wait(timeout)

    @property
    def stopped(self) -> bool:
        return self._stopped.is_set()

    @property
    def refused(self) -> bool:
        """Whether the collection is forbidden, or not served."""
        error = self.error
        return error is not None and error.status in (403, 404)

    def stale(self) -> str | None:
        """Why the stores may be out of date, if they may."""
        if self.listed and (self._settled() or time.monotonic() - self._current_at < _STALE_AFTER):
            return None
        return str(self.error or f"{self.path} is still being read")

    def stop(self) -> None:
        self._stopped.set()
        self._tried.set()
        if response := self._response:
            # Wakes the thread from its read. It fails only if the response has just ended by itself.
            with contextlib.suppress(OSError, RuntimeError, ValueError):
                response.shutdown()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def _run(self) -> None:
        while_busy, after_failure, after_refusal = _delays()
        while not self._stopped.is_set():
            try:
                if not self._version:
                    self._list()
                self._watch()
            except KubeError as error:
                if error.status == 429 and not self._settled() and (pause := next(while_busy, None)):
                    self._watching_since = None
                    self._stopped.wait(pause)
                    continue
                self._failed(error)
            except Exception as error:
                # A thread that died would leave a cache that looks current for ever.
                log.exception("A watch failed unexpectedly", path=self.path)
                self._version = ""
                self._failed(KubeError(f"watch {self.path}: {error!r}"))
            settled, self._watching_since = self._settled(), None
            if settled:
                while_busy, after_failure, after_refusal = _delays()
            else:
                self._stopped.wait(next(after_refusal if self.refused else after_failure))

    def _settled(self) -> bool:
        since = self._watching_since
        return since is not None and time.monotonic() - since >= _SETTLED_SECONDS

    def _failed(self, error: KubeError) -> None:
        # A watch that breaks was current until now. One that fell silent was not.
        if self._settled() and not isinstance(error.__cause__, urllib3.exceptions.TimeoutError):
            self._current_at = time.monotonic()
        if error.status in _UNRESUMABLE:
            self._version = ""
        # Expiry is routine, and the transport reports outages.
        if error.status in (0, 410):
            log.debug("A watch has ended; trying again", error=str(error))
        elif self.listed and (self.error is None or self.error.status != error.status):
            log.warning("A watch has failed; trying again", error=str(error))
        self.error = error
        self._tried.set()

    def _list(self) -> None:
        listing = pages(self._read, self.path, self._params)
        for store in self._stores:
            listing = store.replacing(listing)
        versions = [page.metadata.version for page in listing]
        self._version, self._current_at = versions[-1], time.monotonic()
        self.listed, self.error = True, None
        self._tried.set()

    def _read(self, path: str, params: Mapping[str, str]) -> bytes:
        with self._open(path, params, _LIST_TIMEOUT) as response:
            return response.read()

    def _watch(self) -> None:
        seconds = round(WATCH_SECONDS * random.uniform(1, 1.3))
        params = {
            **self._params,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        with self._open(self.path, params, seconds * _SILENCE_FACTOR) as response:
            self._watching_since = time.monotonic()
            for line in _lines(response.stream(2**16)):
                self._handle(_decode_event(line))
            if self._settled():
                self._current_at, self.error = time.monotonic(), None

    @contextlib.contextmanager
    def _open(self, path: str, params: Mapping[str, str], timeout: float) -> Iterator[urllib3.BaseHTTPResponse]:
        with self._transport.open("GET", path, params, None, timeout) as response:
            self._response = response
            try:
                if self._stopped.is_set():
                    raise KubeError(f"the watch on {path} was stopped")
                yield response
            finally:
                self._response = None

    def _handle(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            failure = msgspec.json.decode(event.object, type=_WatchFailure)
            raise KubeError(f"watch {self.path}: {failure.code} {failure.message}", status=failure.code)
        identity = identity_of(event.object)
        for store in self._stores:
            if event.type == "DELETED":
                store.drop(identity)
            elif event.type != "BOOKMARK":
                store.put(identity, event.object)
        self._version, self._current_at, self.error = identity.resource_version, time.monotonic(), None


def _delays() -> tuple[Iterator[float], Iterator[float], Iterator[float]]:
    """After a 429, a failure and a refusal. A refusal tends to last, but a server that is starting refuses too."""
    return islice(backoff(0.05, 0.25), _QUICK_RETRIES), backoff(0.25, 5), backoff(0.25, 60)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines only: what a broken connection cut short is sent again when the watch resumes."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
