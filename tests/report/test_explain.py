"""`explain` gives the first thing in the way, with its numbers."""

import re

import pytest

from tests.support.dumps import shop

SAYS = {
    "pod/shop/giant-0": ["has no place", r"infra/small +a new node has 4 CPUs free; the pod needs 200 CPUs"],
    "pod/shop/search-0": [r"is pending, and goes to", r"infra/large +fits, at \$0\.75 an hour", "4 CPUs free"],
    "pod/cart-0": ["moves from light to", "has room"],
    "pod/shop/db-0": ["stays on db-a", "Its node stays: .*PodDisruptionBudget shop/db"],
    "node/db-a": ["Node db-a stays", "PodDisruptionBudget shop/db", "Fix: ", "25% of 4 CPUs", r"\$146 a month"],
    "node light": ["is removed: Underutilized", r"-\$146 a month, and moves 1 pod", "shop/cart-0 .*moves to"],
    "node/new-1": ["is added for pending pods", "shop/search-. +12 CPUs, 8 GiB of memory; is pending"],
    "group/large": ["has 1 node", "0 to 20 nodes", "16 CPUs, 64 GiB of memory, from the node pinned", "needs 200 CPUs"],
}


@pytest.mark.parametrize(("subject", "patterns"), SAYS.items(), ids=SAYS)
def test_it_says_why(trimtab, write, subject, patterns):
    text = trimtab("explain", *subject.split(), "-f", write(shop()))
    assert [pattern for pattern in patterns if not re.search(pattern, text)] == [], text


MISTAKES = {
    "node/lihgt": "Did you mean node/light?",
    "node/db": "Did you mean node/db-a or node/db-b?",
    "pod/shop/gaint-0": "Did you mean pod/shop/giant-0",
    "pod/gaint-0": "Did you mean pod/shop/giant-0",
    "group/smal": "Did you mean group/MachineSet/infra/small?",
    "group/zzz": "There are 2, such as",
    "nod/light": "Did you mean node?",
    "light": "Name one pod/NAMESPACE/NAME",
}


@pytest.mark.parametrize(("subject", "hint"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistyped_name_gets_near_ones(refusal, write, subject, hint):
    assert hint in refusal("explain", subject, "-f", write(shop()))
