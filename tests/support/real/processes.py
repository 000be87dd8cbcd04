"""Child processes that log to a file."""

import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self


def free_port() -> int:
    """A loopback port that nothing listens on, and that the system gives to nobody else for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        # The side that closes first waits in TIME_WAIT, which only a server that asks for this very port overrides.
        probe.accept()[0].close()
        return probe.getsockname()[1]


class Process:
    """A program that starts at once, with stdout and stderr appended to `log_path`. Leaving a `with` kills it."""

    def __init__(self, command: Sequence[str | Path], log_path: Path, env: Mapping[str, str] | None = None) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={**os.environ, **(env or {})}
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def running(self) -> bool:
        """Whether it has yet to exit."""
        return self._child.poll() is None

    def log(self, last: int = 0) -> str:
        """All that it has written, or only the `last` lines."""
        return "\n".join(self.log_path.read_text(errors="replace").splitlines()[-last:])

    def signal(self, number: signal.Signals) -> None:
        """Send a signal, such as SIGSTOP to freeze it and SIGCONT to resume it."""
        self._child.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        """Wait for it to exit, and return its status."""
        return self._child.wait(timeout)

    def terminate(self, timeout: float = 30) -> int:
        """Send SIGTERM, wait, and return its exit status."""
        self._child.terminate()
        return self.wait(timeout)

    def kill(self) -> None:
        """kill -9. Harmless if it has exited."""
        self._child.kill()
        self._child.wait()
