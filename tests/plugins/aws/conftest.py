import botocore.loaders
import botocore.session
import pytest

from tests.plugins.aws.cloud import ENABLED, Cloud
from tests.plugins.aws.lookups import await_lookups
from tests.plugins.aws.server import Server
from trimtab.plugin import ProviderConfig
from trimtab_aws.api.client import AwsApi
from trimtab_aws.discovery import parse_discovery
from trimtab_aws.provider import AwsProvider

_LOADER = botocore.loaders.create_loader()


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cloud(clock):
    return Cloud(clock)


@pytest.fixture
def server(cloud, monkeypatch):
    """Every AWS service is `cloud`, for this process and its children."""
    # Each session would parse the service models afresh, which takes longer than any of these tests.
    monkeypatch.setattr(botocore.session, "create_loader", lambda _: _LOADER)
    with Server(cloud.handle) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield running
        await_lookups()


@pytest.fixture
def connect(server, clock):
    """`connect()` gives a provider of every group with the usual tag, on the test's clock."""

    def make(*, nodes=(), tags=(f"asg:tag={ENABLED}",), **options):
        discovery = parse_discovery(ProviderConfig(nodes=nodes, node_group_auto_discovery=tags, installation="ours"))
        return AwsProvider(AwsApi(), discovery, clock=clock, **options)

    return make


@pytest.fixture
def provider(connect):
    return connect()


@pytest.fixture
def listed(provider, clock):
    """`listed(name, after=seconds)` is that group as `provider` lists it then."""

    def find(name="web", *, after=0):
        clock.now += after
        # On a busy machine a look-up can outlast the provider's patience.
        provider.groups()
        await_lookups()
        return {group.name: group for group in provider.groups()}[name]

    return find
