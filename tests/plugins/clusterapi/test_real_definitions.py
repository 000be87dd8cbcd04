"""Cluster API's own CustomResourceDefinitions, which validate, default and prune what the project's accept."""

import pytest
import yaml

from tests.plugins.clusterapi.meddling import Meddling
from tests.plugins.clusterapi.reading import id_of
from tests.support.cluster_api.objects import Dialect
from tests.support.real.control_plane import ControlPlane
from tests.support.waiting import eventually


@pytest.fixture(scope="module", params=["v1beta1", "v1beta2"])
def dialect(request):
    return Dialect(version=request.param)


@pytest.fixture(scope="module")
def api_server(shared, dialect, tmp_path_factory):
    paths = (shared / "data/crds/clusterapi").glob("*_machine*.yaml")
    definitions = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in paths]
    for definition in definitions:
        # With no conversion webhook here, only the stored version keeps all of its fields.
        for version in definition["spec"]["versions"]:
            version["storage"] = version["name"] == dialect.version
    with ControlPlane(tmp_path_factory.mktemp("api-server"), scheduler=False, controllers=()) as plane:
        plane.api.install(*definitions, dialect.definitions()[-1])
        yield plane


def test_a_group_grows_from_zero_and_shrinks_to_zero(capi, connect, dialect, monkeypatch):
    if dialect.version != "v1beta2":
        monkeypatch.setenv("CAPI_VERSION", dialect.version)
    capi.api.create(dialect.template("workers", status={"capacity": {"cpu": "2", "memory": "4Gi"}}))
    capi.reports_generations = True
    workers = capi.add("workers", capacity={})
    meddling = Meddling()
    provider = connect(meddling=meddling)
    (group,) = provider.groups()
    assert f"/apis/cluster.x-k8s.io/{dialect.version}" in meddling.reads
    assert group.template.capacity["cpu"] == 2000

    provider.grow(group, 2)
    oldest, newest = capi.wait_for(workers, 2)
    capi.cache_lag = 0.5
    provider.remove(group, id_of(newest))
    assert capi.wait_for(workers, 1) == [oldest]
    provider.remove(group, id_of(oldest))
    assert (capi.wait_for(workers, 0), capi.replicas(workers)) == ([], 0)

    capi.sold_out.add("workers")
    provider.grow(*provider.groups(), 1)
    eventually(lambda: any(instance.failure for instance in provider.groups()[0].instances))
