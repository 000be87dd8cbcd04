"""Flags, globs and files that have no effect on a plan are said to have none."""

import json

import pytest

from tests.support.dumps import group, said
from trimtab.cli.main import main

HEADER = "apiVersion: trimtab.dev/v1alpha1\nkind: Config\n"


@pytest.fixture
def warnings(capsys):
    def run(*words):
        assert main(words) == 0
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize("command", ["plan", "capture"])
def test_provider_flags_do_nothing_to_files(warnings, write, command):
    words = (command, "-f", write(group("small")), "--namespace=ops")
    assert warnings(*words) == ""
    assert "No effect: --cloud-provider, --nodes" in warnings(*words, "--cloud-provider=aws", "--nodes=1:5:web")
    assert "No effect: --nodes" in warnings(*words, "--config", write(HEADER + "flags: {nodes: '1:5:web'}"))


def test_groups_beside_a_capture_are_not_read(warnings, trimtab, write):
    capture = write(trimtab("capture", "-f", write(group("small", ["a"]))))
    assert warnings("plan", "-f", capture) == ""
    assert "MachineSet/infra/large" in warnings("plan", "-f", capture, "-f", write(group("large")))


GLOBS = {
    "disruption: [{groups: ['*/small', '*/Large']}]": "the glob '*/Large' of disruption[0] matches no group",
    "discounts: [{share: 30%, groups: [small]}]": "discounts[0] applies to nothing: no group matches small",
    "discounts: [{share: 30%, instanceTypes: [m5]}]": "discounts[0] applies to nothing: no instance type matches m5",
}


@pytest.mark.parametrize(("config", "words"), GLOBS.items())
def test_a_glob_that_matches_nothing_is_named(plan, trimtab, write, config, words):
    flags = ("--config", write(HEADER + config))
    assert said(plan(group("small"), *flags), words)
    compared = trimtab("simulate", "-f", write(group("small")), "-o", "json", f"--compare={' '.join(flags)}")
    assert said(json.loads(compared), words)


def test_globs_that_match_pass(plan, write):
    config = write(HEADER + "disruption: [{groups: ['*/small']}]\ndiscounts: [{share: 30%, groups: ['*/s*', other]}]")
    assert not said(plan(group("small"), "--config", config, "--consolidate"), "matches")
