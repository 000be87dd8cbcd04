"""A real Prometheus that several clusters share."""

import base64
import json

import pytest

from tests.rightsizing.test_recommend_command import shop
from tests.support import builders
from tests.support.rightsizing import cadvisor, prometheus
from trimtab.cli.main import main
from trimtab.model.quantity import GIB
from trimtab.rightsizing.sources.prometheus_labels import blends_by_name, blends_by_origin, parse_selector

# bcrypt of "dummy".
PASSWORD_HASH = "$2b$04$bYfNoH7uURAyFDJOgezK.OhKFPnamE.dyuk.EUHzt8Eni46XgmeXG"
AUTHORIZATION = f"Basic {base64.b64encode(b'reader:dummy').decode()}"
OURS, THEIRS = {"web-0": (0.5, GIB)}, {"web-7d9fc5b6d4-x2x4z": (3, 8 * GIB)}
# By the value of the label `job`, which the tests pick one with: the labels of our series, and of theirs.
SET_UPS = {
    "named": ({"cluster": "prod"}, {"cluster": "staging"}),
    "unnamed": ({"site": "prod"}, {"site": "staging"}),
    "by-node": ({"site": "prod", "node": "n0"}, {"site": "staging", "node": "elsewhere"}),
}


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "web.yml").write_text(json.dumps({"basic_auth_users": {"reader": PASSWORD_HASH}}))
    series = [
        each
        for job, origins in SET_UPS.items()
        for pods, origin in zip((OURS, THEIRS), origins, strict=True)
        for each in cadvisor(pods, hours=2, job=job, **origin)
    ]
    series += [*cadvisor(OURS, hours=2, job="hub"), *cadvisor(THEIRS, hours=2, job="hub", cluster="edge")]
    for replica in "ab":
        series += cadvisor(OURS, hours=2, job="paired", cluster="prod", replica=replica)
    series += cadvisor({"other-7d9fc5b6d4-x2x4z": (1, GIB)}, hours=2, job="absent", cluster="prod")
    series += cadvisor(THEIRS, hours=2, job="absent", cluster="staging")
    with prometheus(
        folder, series, f"--web.config.file={folder}/web.yml", headers={"Authorization": AUTHORIZATION}
    ) as url:
        yield url


@pytest.fixture
def recommend(address, tmp_path, capsys):
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": shop()}))

    def run(selector, header=f"Authorization: {AUTHORIZATION}"):
        flags = [
            f"--prometheus-address={address}",
            f"--prometheus-selector={selector}",
            f"--prometheus-header={header}",
        ]
        return main(["recommend", "-f", str(tmp_path / "cluster.json"), "-o", "json", *flags]), *capsys.readouterr()

    return run


def cores(out):
    return json.loads(out)["advice"][0]["cpuCores"]


@pytest.mark.slow
@pytest.mark.parametrize(("job", "origins"), SET_UPS.items())
def test_several_clusters_are_refused_until_a_selector_picks_one(recommend, job, origins):
    label = next(iter(origins[0]))
    status, out, err = recommend(f"job={job}")
    assert (status, out) == (2, "")
    assert f"the label {label} is prod" in err
    assert f"""--prometheus-selector='job="{job}",{label}=""" in err
    assert 0.5 <= cores(recommend(f"job={job},{label}=prod")[1]) < 0.6
    assert cores(recommend(f'{{job="{job}", {label}=~".*"}}')[1]) >= 3


@pytest.mark.slow
def test_a_workload_that_only_the_other_cluster_reports_is_refused_too(recommend):
    assert "the label cluster is prod" in recommend("job=absent")[2]
    assert "--prometheus-selector matches" in recommend("job=absent,cluster=prod")[2]


@pytest.mark.slow
def test_a_server_whose_own_series_lack_the_label_is_refused_too(recommend):
    assert """--prometheus-selector='job="hub",cluster=""'""" in recommend("job=hub")[2]
    assert 0.5 <= cores(recommend('job=hub,cluster=""')[1]) < 0.6


@pytest.mark.slow
def test_a_pair_of_servers_is_one_cluster(recommend):
    assert 0.5 <= cores(recommend("job=paired")[1]) < 0.6


@pytest.mark.slow
def test_a_header_that_is_refused_is_pointed_to_and_never_repeated(recommend):
    status, _, err = recommend("job=paired", "Authorization: Basic c2VjcmV0")
    assert (status, "401" in err, "--prometheus-header" in err, "c2VjcmV0" in err) == (1, True, True, False)
    status, _, err = recommend("job=paired", "Bearer c2VjcmV0")
    assert (status, "X-Scope-OrgID: prod" in err, "c2VjcmV0" in err) == (2, True, False)


@pytest.mark.parametrize("typed", ['cluster="prod"', "cluster=prod", "{cluster = 'prod',}", ' {cluster="prod"} '])
def test_a_selector_as_people_type_it(typed):
    assert [str(matcher) for matcher in parse_selector(typed)] == ['cluster="prod"']


def test_a_selectors_value_stays_a_value():
    assert [str(matcher) for matcher in parse_selector(r'a=~"x\\.\"}) or up{"')] == [r'a=~"x\\.\"}) or up{"']


@pytest.mark.parametrize("typed", ["", "prod", 'cluster="prod"}) or up{a="b"', "a=b c=d", "cluster=“prod”"])
def test_anything_but_matchers_is_refused(typed):
    with pytest.raises(ValueError, match="write it like"):
        parse_selector(typed)


def test_a_node_that_has_just_gone_is_no_other_cluster():
    nodes = {"n0": builders.node("n0", labels={"example.com/pool": "new"})}
    common = {"cluster": "prod", "job": "kubelet"}
    series = [
        common | {"instance": "10.0.0.1", "kubernetes_io_hostname": "n0", "example_com_pool": "new"},
        common | {"instance": "10.0.0.2", "kubernetes_io_hostname": "gone", "example_com_pool": "old"},
    ]
    assert blends_by_origin(series, (), nodes) == blends_by_name(series) == []
