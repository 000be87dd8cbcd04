"""`trimtab plan`: one decision, which changes nothing."""

from dataclasses import replace
from functools import partial

import structlog
from msgspec import structs

from trimtab.cli import deciding
from trimtab.cli.progress import progress
from trimtab.config.flag import SWITCH, FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.planning.forecast.ladder import forecast
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.plugin.offers import catalog_offers
from trimtab.report.plan.findings import Findings
from trimtab.report.plan.html import plan_html
from trimtab.report.plan.json import plan_json
from trimtab.report.plan.text import plan_text

FLAGS = (
    *deciding.FLAGS,
    FlagSpec("output", "The format.", one_of("text", "json", "html"), "text", short="o"),
    FlagSpec("opportunities", "Work out the cost at rest, and what each change or fix would save.", SWITCH, True),
)


def main(options: Options) -> int:
    findings = deciding.findings_for(options)
    with progress("Proving a lower bound"):
        findings = replace(findings, plan=with_lower_bound(findings.plan, findings.snapshot, findings.settings))
    if options["opportunities"]:
        with progress("Looking for savings"):
            findings = _with_forecast(findings, options)
    match options["output"]:
        case "json":
            print(plan_json(findings))
        case "html":
            print(plan_html(findings))
        case _:
            print(plan_text(findings, deciding.terminal_page()))
    return 0


def _with_forecast(findings: Findings, options: Options) -> Findings:
    settings, plugins = findings.settings, options.plugins
    expanders, offers = plugins.expanders(settings.expander), partial(catalog_offers, plugins=plugins)
    try:
        return replace(findings, forecast=forecast(findings.snapshot, settings, findings.plan, expanders, offers))
    except Exception as error:
        # It plans for clusters that exist nowhere, and the plan for the real one does not depend on it.
        structlog.get_logger().exception("The cost at rest could not be worked out")
        said = f"the cost at rest and the opportunities are left out, since working them out failed: {error!r}"
        snapshot = structs.replace(findings.snapshot, assumptions=(said, *findings.snapshot.assumptions))
        return replace(findings, snapshot=snapshot)
