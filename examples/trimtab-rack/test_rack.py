import pytest
import trimtab_rack

from trimtab.testing import GroupMakerContract, ProviderContract, a_workload, simulate


@pytest.fixture
def provider(tmp_path):
    for model in ("rack-1u", "rack-2u"):
        (tmp_path / model).mkdir()
        for slot in range(4):
            (tmp_path / model / f"{model}-{slot}").write_text("off")
    return trimtab_rack.SpareRack(tmp_path)


class TestRack(ProviderContract):
    @pytest.fixture(autouse=True)
    def _rack(self, tmp_path):
        self.rack = tmp_path

    def registered_nodes(self, provider):
        return {server.name: "" for server in self.rack.glob("*/*") if server.read_text() == "on"}


class TestSpareRack(GroupMakerContract):
    instance_types = (trimtab_rack.trimtab_instance_catalog().load()["rack-2u"],)

    @pytest.fixture(autouse=True)
    def _spare(self, tmp_path):
        (tmp_path / "rack-2u.spare").touch()


def test_it_switches_on_the_cheapest_servers_and_keeps_idle_ones_for_an_hour(provider):
    busy = simulate(provider, [a_workload(replicas=38, cpu="1")], plugins=[trimtab_rack])
    assert busy.pending_pods == 0
    assert busy.nodes == {"rack-1u": 1, "rack-2u": 1}
    assert simulate(provider, [], plugins=[trimtab_rack], minutes=55).nodes == busy.nodes
    assert simulate(provider, [], plugins=[trimtab_rack], minutes=65).nodes == {}
