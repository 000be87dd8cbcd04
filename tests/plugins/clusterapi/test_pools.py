"""MachinePools on a real API server. The tests play the infrastructure provider."""

import pytest

from tests.plugins.clusterapi.reading import CAPI, group, id_of, merged, running
from tests.support.cluster_api.objects import Dialect
from tests.support.waiting import eventually
from trimtab.plugin import ProviderError

VOUCHED = {"trimtab.dev/honors-delete-machine": "true"}


def pool_of(kind, size, annotations=None, dialect=CAPI):
    ids = [f"loopback:///zone/i-{number}" for number in range(size)]
    spec = {"providerIDList": ids, "template": {"spec": {"infrastructureRef": {"kind": kind}}}}
    return merged(dialect.scalable("pool", size, kind="MachinePool", annotations=annotations), {"spec": spec})


def with_machines(capi, pool):
    pool = capi.api.create(pool)
    for provider_id in pool["spec"]["providerIDList"]:
        name = provider_id.rpartition("/")[2]
        capi.api.create(merged(CAPI.machine(pool, name), {"spec": {"providerID": f"loopback://{name}"}}))
    return pool


@pytest.mark.parametrize(
    ("kind", "annotations", "shrinks"),
    [
        ("AzureMachinePool", None, True),
        ("DockerMachinePool", None, True),
        ("AWSMachinePool", None, False),
        ("AzureManagedMachinePool", None, False),
        ("HomeGrownPool", None, False),
        ("HomeGrownPool", VOUCHED, True),
        ("AzureMachinePool", dict.fromkeys(VOUCHED, "false"), False),
    ],
)
def test_a_pool_shrinks_only_where_the_mark_is_known_to_work(kind, annotations, shrinks):
    pool = pool_of(kind, 1, annotations)
    found = group(pool, running(pool, "i-0"))
    assert (found.cannot_shrink is None, found.cannot_grow) == (shrinks, None)


@pytest.mark.parametrize(("annotations", "shrinks"), [(None, False), (VOUCHED, True)])
def test_an_azure_pool_whose_provider_may_be_too_old_for_marks_must_be_vouched_for(annotations, shrinks):
    pool = pool_of("AzureMachinePool", 1, annotations, Dialect(version="v1beta1"))
    assert (group(pool, running(pool, "i-0")).cannot_shrink is None) == shrinks


def test_a_pool_without_machines_only_grows(capi, connect):
    pool = capi.api.create(pool_of("AzureMachinePool", 2))
    provider = connect()

    with pytest.raises(ProviderError, match="no Machines"):
        provider.remove(*provider.groups(), pool["spec"]["providerIDList"][1])
    provider.grow(*provider.groups(), 1)
    with pytest.raises(ProviderError, match="of its own choosing"):
        provider.give_up(*provider.groups(), 1)
    assert capi.replicas(pool) == 3


def test_nothing_is_written_to_a_pool_whose_cloud_would_choose(capi, connect):
    pool = with_machines(capi, pool_of("AWSMachinePool", 2))
    provider = connect()
    with pytest.raises(ProviderError, match="AWSMachinePool is not known to honor"):
        provider.remove(*provider.groups(), id_of("i-1"))
    assert (capi.replicas(pool), capi.marked(pool)) == (2, [])


def test_a_pool_that_ignores_a_mark_is_lowered_no_further_until_its_user_says_so(capi, connect):
    pool = with_machines(capi, pool_of("HomeGrownPool", 5, VOUCHED))
    first = connect()
    first.remove(*first.groups(), id_of("i-4"))
    assert (capi.replicas(pool), capi.marked(pool)) == (4, ["i-4"])

    capi.api.patch(pool, {"spec": {"providerIDList": pool["spec"]["providerIDList"][1:]}})
    capi.api.delete(capi.machines(pool)[0])

    for provider in (first, connect()):
        for name in ("i-4", "i-3"):
            with pytest.raises(ProviderError, match="kept Machine i-4"):
                provider.remove(*provider.groups(), id_of(name))
    assert (capi.replicas(pool), capi.marked(pool)) == (4, [])
    assert "kept Machine i-4" in first.groups()[0].cannot_shrink

    capi.api.patch(capi.machines(pool)[-1], {"metadata": {"annotations": {"trimtab.dev/decrement": None}}})
    eventually(lambda: not first.groups()[0].cannot_shrink)
