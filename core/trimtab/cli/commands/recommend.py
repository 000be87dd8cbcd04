"""`trimtab recommend`: requests from usage, and what they would save. It changes nothing."""

import json
from dataclasses import replace

import structlog

from trimtab.cli import inputs, rightsizing
from trimtab.cli.deciding import terminal_page
from trimtab.cli.kubernetes_yaml import yaml_documents
from trimtab.cli.progress import progress
from trimtab.config.flag import DURATION, PATH, SWITCH, FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.inputs.files.sources import STDIN
from trimtab.model.errors import InputError
from trimtab.model.quantity import MIB
from trimtab.model.wording import counted, sentence, some_of
from trimtab.report.advice import AdviceFindings, advice_json, advice_text
from trimtab.report.backtest import backtest_json, backtest_text
from trimtab.rightsizing.advice.review import series_reviews
from trimtab.rightsizing.sources.usage_csv import UsageFile, read_usage
from trimtab.rightsizing.usage.backtest import TRIAL_DAYS, backtest
from trimtab.rightsizing.usage.strategies import STRATEGIES, Strategy

log = structlog.get_logger()

FLAGS = (
    FlagSpec("filename", "A dump of the cluster: a file, a folder, or - for stdin.", PATH, short="f", repeats=True),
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
    file = _usage_file(options["usage"]) if options["usage"] else None
    if file and options["backtest"]:
        return _backtest(file, strategy, output)
    file = _without_lapsed_history(file, options["history-window"]) if file else None
    if file and not _names_cluster(options):
        findings = AdviceFindings(series_reviews(file.traces, file.requests, strategy, options["min-history"]))
    else:
        # Imported here because the Kubernetes client takes longer to load than most files take to read.
        from trimtab.cli.recommend_cluster import cluster_findings

        findings = cluster_findings(options, file, strategy)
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


def _usage_file(path: str) -> UsageFile:
    with progress("Reading the usage"):
        file = read_usage(path)
    if file.gaps:
        left_out = f"{counted(len(file.gaps), 'row')} with no CPU or memory reading"
        log.warning(f"Left out {left_out}", file=file.source, lines=some_of([str(line) for line in file.gaps]))
    if file.too_small:
        log.warning("Left out series whose memory is too small to be in bytes", series=some_of(file.too_small))
    if file.may_be_in_kib:
        peak = f"memory_bytes peaks at only {file.peak_memory / MIB:.0f} MiB"
        log.warning(
            f"{peak}. If the column is in KiB, multiply it by 1024 before you use this advice", file=file.source
        )
    return file


def _without_lapsed_history(file: UsageFile, window: float) -> UsageFile:
    traces = {name: trace.since_last_gap(window) for name, trace in file.traces.items()}
    if cut := [name for name, trace in traces.items() if trace is not file.traces[name]]:
        log.warning("Left out rows before a gap longer than --history-window", file=file.source, series=some_of(cut))
    return replace(file, traces=traces)


def _backtest(file: UsageFile, strategy: Strategy, output: str) -> int:
    score = backtest(file.traces, strategy)
    if not score.trials:
        raise InputError(
            f"{file.source}: too little history for --backtest: no series has a sample from {TRIAL_DAYS.start} to "
            f"{TRIAL_DAYS.stop} days after its first. Export {TRIAL_DAYS.start + 1} days or more."
        )
    if short := sorted(file.traces.keys() - {trial.series for trial in score.trials}):
        log.warning("Some series have too little history to be scored", series=some_of(short))
    if output == "json":
        print(json.dumps(backtest_json(score), indent=2))
    else:
        scores = {name: score if each is strategy else backtest(file.traces, each) for name, each in STRATEGIES.items()}
        print(backtest_text(scores, terminal_page()))
    return 0
