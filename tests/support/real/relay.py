"""A network between one client and the API server, which a test can break."""

import contextlib
import json
import select
import socket
import socketserver
import threading
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """Inside a `with`, `kubeconfig` is the given one, but leads through the relay."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, kubeconfig: Path, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        config = json.loads(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self.upstream = ("127.0.0.1", urlsplit(cluster["server"]).port)
        cluster["server"] = f"https://127.0.0.1:{self.server_address[1]}"
        self.kubeconfig = folder / "relayed.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        self.state = "open"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self.shutdown()
        self.server_close()

    def cut(self) -> None:
        """Close every connection, and each new one."""
        self.state = "cut"

    def stall(self) -> None:
        """Keep connections open, and deliver nothing until `mend`."""
        self.state = "stalled"

    def mend(self) -> None:
        self.state = "open"


class _Forwarder(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        with contextlib.suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            peers = {self.request: upstream, upstream: self.request}
            while self.server.state != "cut":
                readable, _, _ = select.select(list(peers) if self.server.state == "open" else [], [], [], 0.02)
                for source in readable if self.server.state == "open" else ():
                    if not (data := source.recv(2**16)):
                        return
                    peers[source].sendall(data)
