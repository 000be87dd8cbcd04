"""The admission webhook's process: `trimtab run` keeps one going, and it runs this module."""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import structlog

from trimtab.cli.logs import configure_logging
from trimtab.kube.api.pacing import backoff
from trimtab.model.errors import TrimtabError
from trimtab.rightsizing.webhook.settings import WebhookSettings

log = structlog.get_logger()

_STOP_SECONDS = 3
_LOOK_SECONDS = 0.2
# How long it may be without a pulse: while it loads, and from then on.
_START_SECONDS, _SILENT_SECONDS = 120, 30


@contextmanager
def webhook_process(settings: WebhookSettings) -> Iterator[None]:
    """Starts it again whenever it ends or hangs. Nodes are scaled whatever becomes of it."""
    stopping = threading.Event()
    keeper = threading.Thread(target=_keep, args=(settings, stopping), name="webhook", daemon=True)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def _keep(settings: WebhookSettings, stopping: threading.Event) -> None:
    # -P keeps the working directory off the import path.
    command = [sys.executable, "-P", "-m", __name__, msgspec.json.encode(settings).decode()]
    for delay in backoff(1, 30):
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
            _watch(child, stopping)
            try:
                # This closes its standard input, at which it stops.
                child.communicate(timeout=_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
        if not stopping.is_set():
            log.error("The webhook's process has ended; starting another", status=child.returncode)
        if stopping.wait(delay):
            return


def _watch(child: subprocess.Popen[bytes], stopping: threading.Event) -> None:
    """Until it ends, hangs or is to stop. Looks are counted, so a pause of both processes is no silence."""
    assert child.stdout
    os.set_blocking(child.stdout.fileno(), False)
    patience: float = _START_SECONDS
    while child.poll() is None and not stopping.wait(_LOOK_SECONDS):
        patience = _SILENT_SECONDS if child.stdout.read() else patience - _LOOK_SECONDS
        if patience <= 0:
            log.error("The webhook's process has hung")
            return


def _main() -> int:
    # A terminal's interrupt reaches both processes, and the parent decides.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The parent has no use for an HTTP server.
    from trimtab.rightsizing.webhook.server import serve

    settings = msgspec.json.decode(sys.argv[1], type=WebhookSettings)
    configure_logging(logging.INFO, settings.log_format)
    try:
        serve(settings, sys.stdin.fileno(), sys.stdout.fileno())
    except TrimtabError as error:
        log.error("The webhook cannot start", error=str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(_main())
