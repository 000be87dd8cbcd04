"""An environment in which no test can find the developer's credentials, clusters or clouds."""

import os
from pathlib import Path

import pytest

from tests.support.guard import loopback_only

_INHERITED = ("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "KUBERNETES_", "CAPI_", "TRIMTAB_", "VM_MEMORY_OVERHEAD")


def isolate(patch: pytest.MonkeyPatch, folder: Path) -> Path:
    """Isolate this process and its children. Returns the file that lists their attempts to leave loopback."""
    for name in list(os.environ):
        # A proxy on loopback would carry requests past the guard.
        if name.startswith(_INHERITED) or name.lower().endswith("_proxy"):
            patch.delenv(name)
    absent, refusals = folder / "absent", folder / "refusals"
    refusals.touch()
    environment = {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": absent,
        "AWS_SHARED_CREDENTIALS_FILE": absent,
        "CLOUDSDK_CONFIG": absent,
        "NO_GCE_CHECK": "true",
        "KUBECONFIG": absent,
        # Reports wrap to it, and readline sets it for pytest's workers.
        "COLUMNS": 120,
        # They take many decisions, so only the tests that look at them ask for them.
        "TRIMTAB_OPPORTUNITIES": "false",
        loopback_only.REFUSALS: refusals,
    }
    for name, value in environment.items():
        patch.setenv(name, str(value))
    patch.setenv("PYTHONPATH", str(Path(loopback_only.__file__).parent), prepend=os.pathsep)
    loopback_only.install()
    return refusals
