"""How well advice would have done."""

from collections.abc import Mapping
from typing import Any

from trimtab.model.quantity import GIB
from trimtab.model.wording import counted
from trimtab.report.page import Cell, Page
from trimtab.rightsizing.usage.backtest import Score


def backtest_json(score: Score) -> dict[str, Any]:
    return {
        "meanCpuCores": score.mean_cpu / 1000,
        "meanMemoryGiB": score.mean_memory / GIB,
        "cpuExceededShare": score.cpu_exceeded_share,
        "memoryExceededDayShare": score.memory_exceeded_day_share,
        "advice": [
            {
                "series": trial.series,
                "unixSeconds": int(trial.time) if trial.time.is_integer() else trial.time,
                "cpuCores": trial.cpu / 1000,
                "memoryBytes": trial.memory,
            }
            for trial in score.trials
        ],
    }


def backtest_text(scores: Mapping[str, Score], page: Page) -> str:
    """`scores` are by strategy, on the same series."""
    trials = next(iter(scores.values())).trials
    series = len({trial.series for trial in trials})
    page.heading(f"Backtest: {counted(len(trials), 'day')} of {series:,} series, each advised from its past alone.")
    titles = ("strategy", "mean CPU", "samples over it", "mean memory", "days over it", "")
    rows: list[list[Cell]] = [[(title, "dim") for title in titles]]
    for name, score in scores.items():
        cpu = [f"{score.mean_cpu / 1000:.3f} cores", f"{score.cpu_exceeded_share:.1%}"]
        rows.append([name, *cpu, f"{score.mean_memory / GIB:.2f} GiB", f"{score.memory_exceeded_day_share:.1%}", ""])
    page.table(rows, right=range(1, 5))
    return str(page)
