"""A plan says where its prices are from another region than its nodes."""

import pytest

from tests.support.builders import listed
from trimtab.model.settings import Settings
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins

REGION = "topology.kubernetes.io/region"
CASES = {
    "by its zone": ({"zone": "eu-west-1a"}, "nodes in eu-west-1 cost what they would in us-east-1"),
    "by its label": ({"labels": {REGION: "ap-south-1"}}, "nodes in ap-south-1 cost what they would in us-east-1"),
    "on GCE": (
        {"zone": "us-east1-b", "instance_type": "n2-standard-4"},
        "us-east1 cost what they would in us-central1",
    ),
    "unknown": ({}, "those of us-east-1, and the nodes may be elsewhere"),
    "at home": ({"zone": "us-east-1c"}, None),
    "a live price": ({"zone": "eu-west-1a", "price": 0.2}, None),
    "a stated price": ({"zone": "eu-west-1a", "metadata": {"trimtab.dev/hourly-price": "0.2"}}, None),
}


@pytest.mark.parametrize(("fields", "words"), CASES.values(), ids=CASES)
def test_any_providers_group_is_told(fields, words):
    group = listed(**{"instance_type": "m6i.xlarge", "price": None} | fields)
    notes = describe(group, Plugins.load(), Settings()).listed.assumptions
    assert [words in note for note in notes] == ([True] if words else [])
