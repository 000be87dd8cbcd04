"""The cases that were taken from VPA's and the OpenTelemetry Operator's tests, or derived from their rules."""

import json

import numpy as np
import pytest

from tests.support.rightsizing import policy
from tests.support.sized import NOW, WEB, sample
from trimtab.model.quantity import parse_resources
from trimtab.rightsizing.advice.limits import proportional_limit
from trimtab.rightsizing.hpa import PolicyError, hpa_for
from trimtab.rightsizing.usage.checkpoint import SavedHistogram
from trimtab.rightsizing.usage.histogram import MEMORY_BUCKETS, Buckets, Histograms
from trimtab.rightsizing.usage.history import Kill, UsageHistory, bumped, confidence
from trimtab.rightsizing.usage.strategies import by_confidence


@pytest.fixture
def cases(shared):
    def load(name, kind=None):
        given = json.loads((shared / "cases" / f"{name}.json").read_text())
        chosen = [case for case in (given["cases"] if isinstance(given, dict) else given) if case.get("kind") == kind]
        assert chosen
        return chosen

    return load


def buckets_of(case):
    options = case["options"]
    return Buckets(first=options["first"], maximum=options["max"], ratio=options["ratio"], epsilon=options["epsilon"])


def weights_of(case):
    histograms = Histograms(buckets_of(case), case.get("halfLife") or 1e30, rows=1)
    for value, weight, time in case["samples"]:
        histograms.add(np.array([0]), np.array([value], float), np.array([time], float), weight)
    return histograms.weights([0])


def test_limits(cases):
    for case in cases("limits"):
        resource, names = case["resource"], ("limit", "request", "recommended", "defaultLimit")
        limit, request, recommended, default = (parse_resources({resource: case[n] or 0})[resource] for n in names)
        found = proportional_limit(limit=limit, request=request, recommended=recommended, default_limit=default)
        assert found == case["expectedLimit"], case["id"]


def test_percentiles(cases):
    for case in cases("histogram", "percentile"):
        found = [value[0] for value in buckets_of(case).percentiles(weights_of(case), *case["percentiles"])]
        assert found == pytest.approx(case["expected"], rel=1e-9), case["id"]


def test_buckets(cases):
    for case in cases("histogram", "buckets"):
        buckets, expected = buckets_of(case), case["expected"]
        assert buckets.count == expected["count"], case["id"]
        assert buckets.index(np.array(case["values"], float)).tolist() == expected["indexes"], case["id"]
        starts = {index: buckets.starts[int(index)] for index in expected["starts"]}
        assert starts == pytest.approx(expected["starts"], rel=1e-9), case["id"]


def test_checkpoints(cases):
    for case in cases("histogram", "checkpoint"):
        saved = SavedHistogram.of(weights_of(case)[0], 0)
        weights = {str(index): weight for index, weight in saved.bucket_weights.items()}
        assert {"totalWeight": saved.total_weight, "bucketWeights": weights} == case["expected"], case["id"]


def test_confidence(cases):
    for case in cases("histogram", "confidence"):
        known = confidence(np.array([case["span"]]), np.array([case["sampleCount"]]), case["interval"])
        found = by_confidence(np.array([case["base"]]), known, case["multiplier"], case["exponent"])
        assert found[0] == pytest.approx(case["expected"], rel=1e-9), case["id"]


def test_oom_kills(cases):
    for case in cases("histogram", "oom"):
        assert bumped(max(case["request"], case["peak"])) == case["expected"], case["id"]
        history = UsageHistory()
        history.record([sample(memory=case["peak"])])
        history.record_kills([Kill(WEB, "main", "web-0", NOW + 1, case["request"])], NOW + 1)
        filled = np.flatnonzero(history.usage(np.array([0]), NOW).memory)
        assert filled == MEMORY_BUCKETS.index(np.array([case["expected"]])), case["id"]


ERRORS = {
    "belowOne": "Make it 1 or more",
    "maxMissing": "maxReplicas is missing",
    "minAboveMax": "is above spec.maxReplicas",
    "window": "stabilizationWindowSeconds is out of range",
    "metricType": r"metrics\[0\].resource is missing",
    "targetType": "target.type cannot be",
    "targetValue": r"pods\.target\.",
}
# A policy has no `replicas`, so its minimum defaults to 1 and nothing can be above its maximum.
WITHOUT_REPLICAS = {
    "hpa-04": {"minReplicas": 1},
    "hpa-06": {"minReplicas": 1},
    "hpa-10": {"minReplicas": 1, "maxReplicas": 3, "cpu": 90, "memory": None, "podsMetrics": 0},
}


def test_hpas(cases):
    for case in cases("hpa"):
        given = policy("web")
        given["spec"] = {"targetRef": given["spec"]["targetRef"], **case["autoscaler"]}
        if not (expected := (case["expected"] or {}) | WITHOUT_REPLICAS.get(case["id"], {})):
            with pytest.raises(PolicyError, match=ERRORS[case["error"]]):
                hpa_for(given)
            continue
        spec = hpa_for(given)["spec"]
        resources = [metric["resource"] for metric in spec["metrics"] if metric["type"] == "Resource"]
        found = {"cpu": None, "memory": None} | {r["name"]: r["target"]["averageUtilization"] for r in resources}
        found |= {"podsMetrics": len(spec["metrics"]) - len(resources)}
        assert found | {key: spec[key] for key in ("minReplicas", "maxReplicas")} == expected, case["id"]
        assert spec.get("behavior") == case["autoscaler"].get("behavior"), case["id"]
