"""`trimtab plan`: one decision, which changes nothing."""

from dataclasses import replace

from trimtab.cli import deciding
from trimtab.cli.progress import progress
from trimtab.config.flag import FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.report.plan.html import plan_html
from trimtab.report.plan.json import plan_json
from trimtab.report.plan.text import plan_text

FLAGS = (*deciding.FLAGS, FlagSpec("output", "The format.", one_of("text", "json", "html"), "text", short="o"))


def main(options: Options) -> int:
    findings = deciding.findings_for(options)
    with progress("Proving a lower bound"):
        findings = replace(findings, plan=with_lower_bound(findings.plan, findings.snapshot, findings.settings))
    match options["output"]:
        case "json":
            print(plan_json(findings))
        case "html":
            print(plan_html(findings))
        case _:
            print(plan_text(findings, deciding.terminal_page()))
    return 0
