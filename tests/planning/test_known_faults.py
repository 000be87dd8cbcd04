"""Inputs on which autoscalers have gone wrong, each with a model-labelled check of the right answer."""

import json

from trimtab.cli.main import main


def test_each_gets_the_right_answer(shared, monkeypatch, capsys):
    monkeypatch.chdir(shared / "faults")
    cases = json.loads((shared / "faults" / "expected.json").read_text())

    def is_right(case):
        status = main([word.replace("{}", case["file"]) for word in case["args"]])
        printed = capsys.readouterr().out
        return status == 0 and eval(case["check"], {"out": json.loads(printed)})

    assert cases
    assert {case["file"]: case["right"] for case in cases if not is_right(case)} == {}
