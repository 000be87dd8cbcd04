"""The pages that teach plugins. tests/installation installs and runs the example itself."""

import re
from pathlib import Path
from types import SimpleNamespace

from trimtab.plugin.loading import HOOKS
from trimtab.testing import FakeProvider, a_group, a_workload, simulate

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "examples/trimtab-rack"


def code_in(page):
    return re.findall(r"```(?:python|toml)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_tutorial_quotes_the_example_as_it_is():
    sources = [file.read_text() for file in EXAMPLE.iterdir() if file.is_file()]
    blocks = code_in("plugins.md")
    assert len(blocks) > 4
    assert [block for block in blocks if not any(block in source for source in sources)] == []


def test_the_reference_lists_every_hook():
    assert set(re.findall(r"^\| `(trimtab_\w+)\(", (ROOT / "docs/hooks.md").read_text(), re.MULTILINE)) == set(HOOKS)


def test_the_references_expander_outranks_price_until_its_group_is_sold_out():
    (source,) = code_in("hooks.md")
    exec(source, names := {})
    plugin = SimpleNamespace(trimtab_expanders=names["trimtab_expanders"])
    groups = [a_group("spot", hourly_price=0.3), a_group("plain", hourly_price=0.1)]
    ends = [
        simulate(provider, [a_workload(replicas=8)], plugins=[plugin], expanders=["spot-first", "cheapest"])
        for provider in (FakeProvider(groups), FakeProvider(groups, sold_out=["spot"]))
    ]
    assert [(end.nodes, end.pending_pods, end.hourly_cost) for end in ends] == [
        ({"spot": 2}, 0, 0.6),
        ({"plain": 2}, 0, 0.2),
    ]
