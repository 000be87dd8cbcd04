"""Refuses, in this process, every connection and name look-up that would leave the machine."""

import ipaddress
import os
import sys
from pathlib import Path

# Names the file that refusals are written to, because the code under test may well swallow the exception.
REFUSALS = "LOOPBACK_ONLY_REFUSALS"


def install() -> None:
    """Guard this process for as long as REFUSALS is set."""
    sys.addaudithook(_inspect)


def is_loopback(host: str | bytes | None) -> bool:
    """Whether a name or address means this machine. An unspecified one, as given to `bind`, does."""
    name = host.decode() if isinstance(host, bytes) else host
    if not name or name == "localhost":
        return True
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def _inspect(event: str, arguments: tuple) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if REFUSALS in os.environ and not is_loopback(host):
        with Path(os.environ[REFUSALS]).open("a") as refusals:
            print(f"{event} {host}", file=refusals)
        raise ConnectionRefusedError(f"tests stay on loopback, and {host} is not")
