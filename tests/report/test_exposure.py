"""Which workloads the loss of one node or one zone would take down."""

import re

from tests.support import objects
from tests.support.dumps import NOT_SAFE, group, replicas

DUMP = [
    *group("a", ["a1", "a2"], zone="a"),
    *group("b", ["b1"], zone="b"),
    *replicas("spread", ["a1", "b1"], cpu="100m"),
    *replicas("zonal", ["a1", "a2"], cpu="100m", annotations=NOT_SAFE),
    *replicas("huddled", ["b1", "b1"], cpu="100m", annotations=NOT_SAFE),
    *replicas("alone", ["a2"], cpu="100m"),
    *replicas("new", [None], cpu="4"),
    *replicas("report", ["a1"], kind="Job", cpu="100m"),
]


def test_json_has_a_row_for_each_exposed_workload(plan):
    made = plan(DUMP)
    rows = {row["workload"].rpartition("/")[2]: (row["before"], row["after"]) for row in made["exposure"]}
    assert list(rows) == ["huddled", "zonal", "alone", "new"]
    assert rows["huddled"] == 2 * ({"replicas": 2, "node": "b1", "zone": "b"},)
    assert rows["zonal"] == 2 * ({"replicas": 2, "node": None, "zone": "a"},)
    nowhere = {"replicas": 0, "node": None, "zone": None}
    assert rows["new"] == (nowhere, {"replicas": 1, "node": "new-1", "zone": made["add"][0]["zone"]})


def test_a_workload_that_the_plan_gathers_comes_first(plan):
    dump = [
        *group("a", ["full"], zone="a"),
        *group("b", ["light"], zone="b"),
        *replicas("db", ["full", "full"], cpu="1200m"),
        *replicas("web", ["full", "light"], cpu="100m"),
    ]
    first = plan(dump, "--protect-workloads=false")["exposure"][0]
    assert (first["workload"], first["before"]["zone"], first["after"]["node"]) == ("Deployment shop/web", None, "full")


def test_text_and_html_count_and_name_them(trimtab, write):
    text, page = (trimtab("plan", "-f", write(DUMP), "-o", form) for form in ("text", "html"))
    assert re.search(r"One node +2 +3\n +One zone +3 +4\n", text)
    assert re.search(r"Deployment shop/new +1 replica +not running -> on new-1", text)
    assert "One node: 2 now, 3 after" in page
    assert re.search(r"Deployment shop/zonal</th>\s*<td>2</td>\s*<td>in a</td>", page)


def test_an_added_deployment_is_called_one(plan, write):
    made = plan(group("small", ["a"]), "--add", write([objects.deployment("web", 1, cpu="1")]))
    assert [row["workload"] for row in made["exposure"]] == list(made["added"]["pods"]) == ["Deployment default/web"]
