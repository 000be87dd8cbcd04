"""Simulated runs, for scripts."""

import json
from typing import Any

from trimtab.report.simulation.comparison import Comparison, Run


def simulation_json(comparison: Comparison) -> str:
    document = {
        "version": 1,
        "seconds": round(comparison.seconds),
        "runs": list(map(_run, comparison.runs)),
        "assumptions": list(comparison.assumptions),
    }
    return json.dumps(document, indent=2)


def _run(run: Run) -> dict[str, Any]:
    outcome = run.outcome
    return {
        "settings": run.label,
        "paid": round(outcome.paid, 4),
        "evictions": outcome.evictions,
        "waitSeconds": {"mean": round(outcome.mean_wait, 1), "p99": round(outcome.wait_percentile(99), 1)},
        "unschedulable": dict(outcome.unplaced),
        "groups": {
            name: {"added": bill.added, "removed": bill.removed, "paid": round(bill.paid, 4)}
            for name, bill in outcome.groups.items()
        },
        "samples": [
            {
                "seconds": round(sample.seconds, 3),
                "hourlyCost": round(sample.hourly_cost, 4),
                "nodes": sample.nodes,
                "pods": sample.pods,
                "waiting": sample.waiting,
                "evictions": sample.evictions,
            }
            for sample in outcome.samples
        ],
    }
