"""The webhook's certificate: its own, or one from files. The API server is told to trust it before it is served.

Each replica makes its own key, which never leaves it, and adds its certificate to the `caBundle`. So there is no Secret
to read, and nothing for replicas to agree on.
"""

import base64
import secrets
import ssl
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from trimtab.kube.api.client import Client, Json, writable
from trimtab.kube.api.pacing import despite_conflicts
from trimtab.kube.api.resources import ApiResource
from trimtab.model.errors import TrimtabError
from trimtab.rightsizing.webhook.settings import WebhookSettings, certificate_files

CONFIGURATIONS = ApiResource(
    "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations"
)
# How long every API server gets to learn of a certificate, while the one before it is still served.
_OVERLAP = 30
_CLOCK_SKEW = timedelta(hours=1)
# Each start adds one, so a crash loop must not grow the bundle for ever. A live replica puts its own back.
_MOST_TRUSTED = 50


class _Identity(NamedTuple):
    context: ssl.SSLContext
    # What a client must trust. Empty where someone else fills in the `caBundle`.
    roots: Sequence[x509.Certificate]
    # What it was made from. When that changes, so must it.
    source: object
    made: float


class Certificates:
    """Call `renew` every `period` seconds, from one thread. New connections get the current certificate."""

    def __init__(self, client: Client, settings: WebhookSettings) -> None:
        self._client, self._settings = client, settings
        self._overlap = min(_OVERLAP, settings.certificate_lifetime / 8)
        self.period = min(5, self._overlap / 2)
        self._current: _Identity | None = None
        self._next: _Identity | None = None
        self._next_trusted_at: float | None = None
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = self._choose

    def renew(self) -> None:
        """Raises TrimtabError. The certificate in use then stays."""
        newest = self._next or self._current
        if fresh := self._from_files(newest) if self._settings.certificate_folder else self._own(newest):
            self._next, self._next_trusted_at = fresh, None
        if self._current is None:
            self._current, self._next = self._next, None
        if roots := [root for each in (self._current, self._next) if each for root in each.roots]:
            despite_conflicts(lambda: self._have_trusted(roots))
        if self._next:
            self._next_trusted_at = self._next_trusted_at or time.time()
            if time.time() - self._next_trusted_at >= self._overlap:
                self._current, self._next = self._next, None

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        if current := self._current:
            connection.context = current.context

    def _own(self, newest: _Identity | None) -> _Identity | None:
        """A new one, if one is due."""
        lifetime = self._settings.certificate_lifetime
        hosts = sorted({_host(webhook["clientConfig"]) for webhook in self._configuration().get("webhooks", ())})
        if not hosts:
            raise TrimtabError(f"the MutatingWebhookConfiguration {self._settings.name} lists no webhook")
        if newest and newest.source == hosts and time.time() < newest.made + lifetime / 2:
            return None
        certificate, key = self_signed(hosts, lifetime)
        return _Identity(_context(certificate.public_bytes(Encoding.PEM), key), [certificate], hosts, time.time())

    def _from_files(self, newest: _Identity | None) -> _Identity | None:
        folder = Path(self._settings.certificate_folder or "")
        chain, key, authority = certificate_files(folder)
        try:
            source = chain.read_bytes(), key.read_bytes(), authority.read_bytes() if authority else b""
            if newest and newest.source == source:
                return None
            roots = x509.load_pem_x509_certificates(source[2]) if source[2] else []
            return _Identity(_context(*source[:2]), roots, source, time.time())
        except (OSError, ValueError) as error:
            raise TrimtabError(f"{folder} holds no usable certificate and key: {error}") from None

    def _configuration(self) -> Json:
        with CONFIGURATIONS.needing("get, update"):
            return writable(self._client.read(CONFIGURATIONS.path(name=self._settings.name)))

    def _have_trusted(self, roots: Sequence[x509.Certificate]) -> None:
        configuration = self._configuration()
        clients = [webhook["clientConfig"] for webhook in configuration.get("webhooks", ())]
        bundles = [_certificates(each.get("caBundle", "")) for each in clients]
        if all(root in bundle for bundle in bundles for root in roots):
            return
        for client, bundle in zip(clients, bundles, strict=True):
            others = [each for each in bundle if each not in roots and each.not_valid_after_utc > datetime.now(UTC)]
            trusted = [*others[-_MOST_TRUSTED:], *dict.fromkeys(roots)]
            client["caBundle"] = base64.b64encode(b"".join(c.public_bytes(Encoding.PEM) for c in trusted)).decode()
        with CONFIGURATIONS.needing("get, update"):
            self._client.write("PUT", CONFIGURATIONS.path(name=self._settings.name), configuration)


def self_signed(hosts: Sequence[str], lifetime: float) -> tuple[x509.Certificate, bytes]:
    """A certificate that can vouch for no other, and its key as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"trimtab-{secrets.token_hex(8)}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + timedelta(seconds=lifetime))
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    return certificate, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _alternative_name(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ip_address(host))
    return x509.DNSName(host)


def _host(client: Json) -> str:
    if service := client.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(client["url"]).hostname)


def _certificates(bundle: str) -> list[x509.Certificate]:
    with suppress(ValueError):
        return x509.load_pem_x509_certificates(base64.b64decode(bundle))
    return []


def _context(chain: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module reads keys only from files. With no password given, it would ask a terminal for one.
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(key + b"\n" + chain)
        context.load_cert_chain(file.name, password="")
    return context
