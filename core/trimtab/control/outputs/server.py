"""Serves /metrics and /health-check."""

import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, generate_latest

from trimtab.control.outputs.health import Liveness
from trimtab.model.errors import TrimtabError

log = structlog.get_logger()

_TEXT = "text/plain; charset=utf-8"
_METRICS = "text/plain; version=0.0.4; charset=utf-8"


class Server(ThreadingTCPServer):
    """Listens from the moment that it is made. An empty host is every address, of both families."""

    daemon_threads = True

    def __init__(self, address: tuple[str, int], registry: CollectorRegistry, health: Liveness) -> None:
        self.registry = registry
        self.health = health
        host, port = address
        both = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        try:
            listening = socket.create_server(address, family=family, dualstack_ipv6=both)
        except OSError as error:
            raise TrimtabError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another --address.") from None
        super().__init__(listening.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listening
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Probes and scrapers hang up when they please.
        if not isinstance(sys.exception(), OSError):
            log.exception("An HTTP request failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    # Or a silent client would hold its thread for ever.
    timeout = 10

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(self.server.registry), _METRICS)
            case "/health-check" if problem := self.server.health.problem():
                self._answer(HTTPStatus.INTERNAL_SERVER_ERROR, f"Error: {problem}".encode())
            case "/health-check":
                self._answer(HTTPStatus.OK, b"OK")
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"Try /metrics or /health-check.\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would drown the log."""

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = _TEXT) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
