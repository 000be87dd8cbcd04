"""Start-up: the client library, credentials, and where to look for groups."""

import urllib.request
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import distributions

from trimtab.plugin import InputError, Provider, ProviderConfig, ProviderContext
from trimtab_gce.api.refs import last_part
from trimtab_gce.config import HOME_ADVICE, GceConfig, parse_config

_METADATA_SERVER = "http://metadata.google.internal/computeMetadata/v1"


def check(config: ProviderConfig) -> None:
    # Asked of the package's metadata, because importing the library takes seconds.
    if not any(distributions(name="google-cloud-compute")):
        raise InputError("--cloud-provider=gce needs google-cloud-compute. Install it with: pip install 'trimtab[gce]'")
    parse_config(config)


def connect(context: ProviderContext) -> Provider:
    check(context.config)
    from trimtab_gce.api.credentials import credentials
    from trimtab_gce.api.making import MakingApi
    from trimtab_gce.provider import GceProvider

    config = parse_config(context.config)
    if config.prefixes:
        config = replace(
            config,
            project=config.project or _ask_metadata_server("project/project-id", config),
            zone=config.zone or last_part(_ask_metadata_server("instance/zone", config)),
        )
    identity = credentials(anonymous=bool(config.endpoint))
    api_for = cache(partial(MakingApi, credentials=identity, endpoint=config.endpoint, timeout=config.timeout))
    return GceProvider(config, api_for, context.changed)


def _ask_metadata_server(path: str, config: GceConfig) -> str:
    request = urllib.request.Request(f"{_METADATA_SERVER}/{path}", headers={"Metadata-Flavor": "Google"})
    try:
        with urllib.request.urlopen(request, timeout=config.timeout) as reply:
            return str(reply.read().decode())
    except OSError as error:
        raise InputError(f"The metadata server did not give {path} ({error}): {HOME_ADVICE}.") from error
