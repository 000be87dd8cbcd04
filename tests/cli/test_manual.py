import re
from pathlib import Path

import pytest

from tests.support.parsing import HEADER, parse
from trimtab.cli.manual import page
from trimtab.plugin.manager import Plugins

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("config.md", "budgets.md", "migrating.md", "deploy.md", "monitoring.md")


def test_the_page_on_flags_is_current():
    assert (DOCS / "flags.md").read_text() == page(Plugins.load()), "run: python -m trimtab.cli.manual > docs/flags.md"


@pytest.mark.parametrize("name", ["config.md", "budgets.md"])
def test_the_example_configs_load_with_no_warning(name, tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "config.yaml").write_text(example if example.startswith(HEADER) else HEADER + example)
        assert list(parse(f"--config={tmp_path / 'config.yaml'}").warnings()) == []


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    targets = re.findall(r"\]\(([^)#]+)", (DOCS / name).read_text())
    assert targets
    assert [target for target in targets if not (DOCS / target).exists()] == []
