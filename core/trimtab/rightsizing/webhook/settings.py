"""What the webhook's process is told."""

from pathlib import Path

from msgspec import Struct

from trimtab.model.errors import InputError

# As cert-manager names them, and as VPA does.
_LAYOUTS = (("tls.crt", "tls.key", "ca.crt"), ("serverCert.pem", "serverKey.pem", "caCert.pem"))


class WebhookSettings(Struct, frozen=True, kw_only=True):
    # An empty host is every address.
    address: tuple[str, int]
    # Of its MutatingWebhookConfiguration, and of the ConfigMap in `namespace` that says what nodes there are.
    name: str
    namespace: str
    kubeconfig: str | None = None
    # With none, it makes its own certificates, each valid for `certificate_lifetime` seconds.
    certificate_folder: str | None = None
    certificate_lifetime: float = 7 * 86400
    log_format: str = "auto"


def certificate_files(folder: Path) -> tuple[Path, Path, Path | None]:
    """The certificate, its key, and its authority if that is there. Raises InputError."""
    for chain, key, authority in _LAYOUTS:
        if (folder / chain).is_file() and (folder / key).is_file():
            return folder / chain, folder / key, folder / authority if (folder / authority).is_file() else None
    wanted = " nor ".join(f"{chain} and {key}" for chain, key, _ in _LAYOUTS)
    raise InputError(f"--vpa-admission-cert-dir: {folder} holds neither {wanted}. Mount the Secret there.")
