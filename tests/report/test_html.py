"""The page, as headless Chromium leaves it once its script has run."""

import html
import os
import re
import subprocess

import pytest

from tests.support.dumps import NOT_SAFE, group, replicas, shop
from tests.support.real.programs import system_program

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="document.title=1"><!--'


@pytest.fixture
def browse(trimtab, write, tmp_path):
    def open_page(dump, address=""):
        page = tmp_path / "plan.html"
        page.write_text(trimtab("plan", "-f", write(dump), "-o", "html"))
        command = [
            system_program("chromium"),
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
            *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
            f"--user-data-dir={tmp_path / 'profile'}",
            "--enable-logging=stderr",
            "--dump-dom",
            page.as_uri() + address,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
        # Script errors, and anything that the page's policy had to block.
        assert "CONSOLE" not in done.stderr
        return re.sub(r"<(script|style).*?</\1>", "", done.stdout, flags=re.DOTALL)

    return open_page


def rows_of(page, table):
    body = re.search(rf'<table id="{table}">.*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    return [
        [
            " ".join(html.unescape(re.sub("<.*?>", " ", cell)).split())
            for cell in re.findall(r"<t[hd].*?</t[hd]>", row, re.S)
        ]
        for row in body.split("</tr>")[:-1]
    ]


def test_it_draws_both_sides_and_lists_costs_blockers_and_nodes(browse):
    page = browse(shop())
    assert re.findall(r'<canvas[^>]*aria-label="(.*?)"', page) == [
        "1 node now",
        "2 nodes after",
        "5 nodes now",
        "3 nodes after",
    ]
    assert [row[-1] for row in rows_of(page, "groups")] == ["$548 $1,095", "$730 $438"]
    assert [row[-1] for row in rows_of(page, "blockers")] == ["$548 a month 1 node", "$292 a month 2 nodes"]
    nodes = {row[0]: row[1:-1] for row in rows_of(page, "rows")}
    assert nodes["busy"] == ["MachineSet/infra/small", "3", "75%", "2%", "$146", "kept"]
    assert [nodes[name][-1] for name in ("new-1", "idle", "db-a")] == ["added", "removed", "blocked"]
    assert not re.search(r'(src|href)="(?!#)', page)


def test_the_table_is_searched_and_shows_a_large_cluster_in_parts(browse):
    names = [f"node-{number:04}" for number in range(1200)]
    page = browse([*group("big", names, most=2000), *replicas("web", names, cpu="3")], "#pods=STAYS+node-01")
    assert ">100 of 1,200 pods<" in page
    assert len(rows_of(page, "rows")) == 50
    assert '<button type="button" id="more">' in page


def test_a_quoted_name_finds_no_longer_one(browse):
    page = browse(group("small", ["node-1", "node-10"]), "#nodes=%22node-1%22")
    assert [row[0] for row in rows_of(page, "rows")] == ["node-1"]


def test_markup_in_names_stays_text(browse):
    page = browse([*group(MARKUP, [MARKUP]), *replicas(MARKUP, [MARKUP], annotations=NOT_SAFE)])
    assert "<img" not in re.sub(r'="[^"]*"', "", page)
    assert rows_of(page, "rows")[0][:2] == [MARKUP, f"MachineSet/infra/{MARKUP}"]
    assert MARKUP in rows_of(page, "blockers")[0][1]
