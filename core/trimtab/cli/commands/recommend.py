"""`trimtab recommend`: requests from usage, and what they would save. It changes nothing."""

import json
from functools import partial

import structlog

from trimtab.cli import inputs, rightsizing
from trimtab.cli.deciding import terminal_page
from trimtab.cli.progress import progress
from trimtab.config.flag import DURATION, PATH, SWITCH, FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.inputs.files.sources import STDIN
from trimtab.model.errors import InputError
from trimtab.model.wording import sentence
from trimtab.report.advice import advice_json, advice_text
from trimtab.report.backtest import backtest_json, backtest_text
from trimtab.report.kubernetes_yaml import yaml_documents
from trimtab.rightsizing.recommend.findings import AdviceFindings
from trimtab.rightsizing.recommend.series import checked_backtest, series_findings
from trimtab.rightsizing.sources.usage_csv import UsageFile, read_usage
from trimtab.rightsizing.usage.backtest import backtest
from trimtab.rightsizing.usage.strategies import STRATEGIES, Strategy

log = structlog.get_logger()

FLAGS = (
    FlagSpec("filename", "A dump or manifests: a file, a folder, or - for stdin.", PATH, short="f", repeats=True),
    *(flag for flag in inputs.FLAGS if flag.name != "filename"),
    FlagSpec("usage", "A CSV with the columns series, unix_seconds, cpu_cores and memory_bytes; - for stdin.", PATH),
    FlagSpec("backtest", "Score the advice that --usage would have given on each of its days 7 to 13.", SWITCH),
    FlagSpec("min-history", "Advice on less history is shown, but not patched or counted as saved.", DURATION, 86400),
    FlagSpec("output", "The format. `patch` is for kustomize.", one_of("text", "json", "patch"), "text", short="o"),
    *rightsizing.ADVICE_FLAGS,
)


def main(options: Options) -> int:
    _check(options)
    strategy, output = STRATEGIES[options["recommender-strategy"]], options["output"]
    file = None
    if options["usage"]:
        with progress("Reading the usage"):
            file = read_usage(options["usage"])
        if options["backtest"]:
            return _backtest(file, strategy, output)
        file = file.without_lapsed_history(options["history-window"])
    if file and not _names_cluster(options):
        findings = series_findings(file, strategy, options["min-history"])
    else:
        findings = _cluster_findings(options, file, strategy)
    if output == "patch":
        for review in findings.reviews:
            if not review.enough_history:
                log.warning("There is too little history for a patch", workload=str(review.workload))
        for assumption in findings.assumptions:
            log.warning(sentence(assumption))
        print(yaml_documents(findings.patches), end="")
    elif output == "json":
        print(json.dumps(advice_json(findings), indent=2))
    else:
        print(advice_text(findings, terminal_page()))
    return 0


def _cluster_findings(options: Options, file: UsageFile | None, strategy: Strategy) -> AdviceFindings:
    # Imported here because the Kubernetes client takes longer to load than most files take to read.
    from trimtab.rightsizing.recommend.cluster import cluster_findings
    from trimtab.rightsizing.recommend.history import usage_history
    from trimtab.rightsizing.recommend.survey import survey_cluster, survey_files

    paths, prometheus = options["filename"], rightsizing.prometheus(options)
    expanders = options.plugins.expanders(options.settings.expander)
    with progress("Reading the cluster"):
        observe = partial(inputs.observe_dump, options=options)
        survey = survey_files(paths, observe, options["now"]) if paths else survey_cluster(options)
    with progress("Reading the history"):
        history = usage_history(survey, file, prometheus, options["history-window"])
    with progress("Planning"):
        return cluster_findings(survey, history, strategy, options["min-history"], options.settings, expanders)


def _names_cluster(options: Options) -> bool:
    return bool(options["filename"] or options["kubeconfig"])


def _check(options: Options) -> None:
    if options["backtest"] and not options["usage"]:
        raise InputError("--backtest scores the series in a file. Name it with --usage CSV.")
    if options["usage"] and options["prometheus-address"]:
        raise InputError("--usage and --prometheus-address are both sources of history. Keep one.")
    if options["usage"] == STDIN and STDIN in options["filename"]:
        raise InputError("-f and --usage cannot both read standard input. Put one of them in a file.")
    if options["output"] == "patch" and (options["backtest"] or (options["usage"] and not _names_cluster(options))):
        raise InputError("-o patch needs workloads to patch. Give -f or --kubeconfig, and leave out --backtest.")


def _backtest(file: UsageFile, strategy: Strategy, output: str) -> int:
    score = checked_backtest(file, strategy)
    if output == "json":
        print(json.dumps(backtest_json(score), indent=2))
    else:
        scores = {name: score if each is strategy else backtest(file.traces, each) for name, each in STRATEGIES.items()}
        print(backtest_text(scores, terminal_page()))
    return 0
