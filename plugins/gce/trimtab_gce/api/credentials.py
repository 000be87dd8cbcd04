"""Whom trimtab calls Google as."""

from google.auth import default
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError

from trimtab.plugin import InputError


def credentials(*, anonymous: bool) -> object:
    """Google's application default credentials. An emulator is never shown them."""
    if anonymous:
        return AnonymousCredentials()
    try:
        return default(scopes=["https://www.googleapis.com/auth/cloud-platform"])[0]
    except GoogleAuthError as error:
        raise InputError(
            f"No Google credentials: {error} Run with a service account, or set GOOGLE_APPLICATION_CREDENTIALS."
        ) from error
