"""The environment variables of Cluster Autoscaler's Cluster API provider."""

import os
import re
from dataclasses import dataclass
from typing import Self

from trimtab.plugin import InputError
from trimtab_clusterapi.keys import Keys

DEFAULT_GROUP = "cluster.x-k8s.io"


@dataclass(frozen=True, kw_only=True)
class Environment:
    api_group: str = DEFAULT_GROUP
    # Empty means the version that the API server prefers.
    api_version: str = ""
    # Empty leaves it to the instance type, and failing that to amd64.
    default_architecture: str = ""

    @classmethod
    def read(cls) -> Self:
        """Raises InputError."""
        return cls(
            api_group=_variable("CAPI_GROUP", r"[a-z0-9-]+(\.[a-z0-9-]+)+", f"an API group like {DEFAULT_GROUP}")
            or DEFAULT_GROUP,
            api_version=_variable("CAPI_VERSION", r"v[0-9][a-z0-9]*", "an API version like v1beta2"),
            default_architecture=_variable(
                "CAPI_SCALE_ZERO_DEFAULT_ARCH", "amd64|arm64|ppc64le|s390x", "amd64, arm64, ppc64le or s390x"
            ),
        )

    @property
    def keys(self) -> Keys:
        return Keys.of(self.api_group)


def _variable(name: str, pattern: str, expected: str) -> str:
    value = os.environ.get(name, "")
    if value and not re.fullmatch(pattern, value):
        raise InputError(f"{name} is {value!r}. Set it to {expected}, or unset it.")
    return value
