"""Learning, saving and forgetting."""

import json
import pickle

import numpy as np
import pytest

from tests.support.sized import DAY, HOUR, NOW, WEB, pod, sample
from trimtab.model.quantity import MIB
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, SizedWorkload
from trimtab.rightsizing.usage.backtest import Trace
from trimtab.rightsizing.usage.checkpoint import Checkpoint, restore, save
from trimtab.rightsizing.usage.garbage import collect_garbage
from trimtab.rightsizing.usage.history import Kill, Peak, Series, UsageHistory
from trimtab.rightsizing.usage.strategies import STRATEGIES, cost, estimate_rows, vpa


def estimates(history, strategy, now=NOW):
    return estimate_rows(history, np.array([history.row(WEB, "main")]), np.array([1]), strategy, now)[0]


def peak(history, resource="memory"):
    return history.peaks(WEB)["main", resource]


def varied_trace():
    random, times = np.random.default_rng(1), np.arange(NOW - 2.5 * DAY, NOW, 900.0)
    return Trace(times, random.lognormal(6, 0.5, len(times)).round(), random.lognormal(20, 0.2, len(times)).round())


def recorded(trace):
    history = UsageHistory()
    for time, cpu, memory in zip(*trace, strict=True):
        history.record([sample(time, cpu=cpu / 1000, memory=memory)])
    return history


def test_vpa_gives_the_numbers_that_vpa_is_known_for():
    history = UsageHistory()
    times = np.arange(NOW - DAY, NOW + 1, 60.0)
    Trace(times, np.full(len(times), 500.0), np.full(len(times), 100.0 * MIB)).replay(history, history.row(WEB, "main"))
    # As in VPA's own quick start, where 500m of use is advised 587m and 262144k.
    assert estimates(history, vpa).tolist() == [[585, 587, 1174], [262144000] * 3]


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_replay_teaches_what_live_samples_do(strategy):
    replayed = UsageHistory()
    varied_trace().replay(replayed, replayed.row(WEB, "main"))
    live = recorded(varied_trace())
    assert estimates(replayed, strategy).tolist() == estimates(live, strategy).tolist()
    assert replayed.peaks(WEB) == live.peaks(WEB)


def test_a_quiet_night_does_not_outweigh_a_week_that_was_loaded_in_coarser_steps():
    history, past = UsageHistory(), np.arange(NOW - 7 * DAY, NOW, 300.0)
    row = history.row(WEB, "main")
    history.replay_cpu(row, Series(past, np.where(past % DAY >= 19 * HOUR, 500.0, 10.0)), minutes=5)
    assert history.usage(np.array([row]), NOW).confidence == pytest.approx(7, abs=0.01)
    night = np.arange(NOW, NOW + 12 * HOUR, 60.0)
    history.replay_cpu(row, Series(night, np.full(len(night), 10.0)))
    assert estimates(history, vpa)[0, 1] == 587


def test_repeated_and_older_samples_are_dropped():
    history = UsageHistory()
    for time in (NOW, NOW, NOW - 60, NOW + 60):
        history.record([sample(time)])
    assert history.facts.records["samples"][0] == 2


def test_a_year_of_samples_neither_overflows_nor_remembers_its_start():
    history = UsageHistory()
    for day in range(365):
        history.record([sample(NOW + day * DAY, cpu=8 if day < 340 else "500m")])
    assert estimates(history, vpa)[0, 1] == 587


@pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)
def test_a_checkpoint_restores_the_same_advice_with_its_kills_counted_once(strategy):
    history, kill = recorded(varied_trace()), Kill(WEB, "main", "web-0", NOW - 60, 900 * MIB, 1024 * MIB)
    history.record_kills([kill], NOW)
    restarted = UsageHistory()
    restore(restarted, WEB, "main", save(history, 0, NOW))
    restarted.record_kills([kill._replace(request=4000 * MIB, limit=4000 * MIB)], NOW)
    assert estimates(restarted, strategy).tolist() == estimates(history, strategy).tolist()


def test_a_checkpoints_status_leaves_out_the_open_window_as_vpas_does():
    history = UsageHistory()
    history.record([sample(cpu="1")])
    assert save(history, 0, NOW).status == {
        "version": "v3",
        **dict.fromkeys(("lastUpdateTime", "firstSampleStart", "lastSampleStart"), "2026-01-01T00:00:00Z"),
        "totalSamplesCount": 1,
        "cpuHistogram": {
            "referenceTimestamp": "2026-01-01T00:00:00Z",
            "totalWeight": pytest.approx(0.1),
            "bucketWeights": {"36": 10000},
        },
        "memoryHistogram": {"referenceTimestamp": "2026-01-02T00:00:00Z", "totalWeight": 0, "bucketWeights": {}},
    }


def from_vpa(**changes):
    histogram = {"referenceTimestamp": "2026-01-01T00:00:00Z", "totalWeight": 200, "bucketWeights": {"36": 10000}}
    return {
        "version": "v3",
        "firstSampleStart": "2025-12-24T00:00:00Z",
        **dict.fromkeys(("lastUpdateTime", "lastSampleStart"), "2026-01-01T00:00:00Z"),
        "totalSamplesCount": 11520,
        "cpuHistogram": histogram | changes.pop("cpu", {}),
        "memoryHistogram": histogram,
        **changes,
    }


def test_history_from_vpa_outweighs_the_next_sample_and_any_outdated_annotation():
    earlier = UsageHistory()
    earlier.record([sample(NOW - DAY, cpu=30, memory="30Gi")])
    history = UsageHistory()
    restore(history, WEB, "main", Checkpoint(from_vpa(), save(earlier, 0, NOW - DAY).annotation))
    history.record([sample(NOW + 60, cpu=4, memory="1Mi")])
    assert estimates(history, vpa)[:, 1].tolist() == [1168, 1168723596]
    assert 1016 <= estimates(history, cost)[0, 1] <= 1168
    assert peak(history).amount == pytest.approx(1.016e9, rel=0.01)


@pytest.mark.parametrize("inherited", [False, True], ids=["seen live", "before VPA's last checkpoint"])
@pytest.mark.parametrize("request_", [100 * MIB, 1024 * MIB])
def test_a_container_that_was_killed_has_used_its_limit(request_, inherited):
    history = UsageHistory()
    history.record([sample(NOW, memory="100Mi")])
    if inherited:
        history.infer_extras(0)
    history.record_kills([Kill(WEB, "main", "web-0", NOW - 100, request_, 1024 * MIB)], NOW)
    assert peak(history).amount == 1024 * MIB
    for day in range(1, 71):
        history.record([sample(NOW + day * DAY, memory="100Mi")])
    assert peak(history).amount == 100 * MIB


@pytest.mark.parametrize("weekday", range(7))
@pytest.mark.parametrize("source", ["live", "replayed", "VPA's checkpoint"])
def test_a_weekly_peak_is_recent_until_the_next(source, weekday):
    times = np.arange(NOW + weekday * DAY, NOW + (weekday + 7) * DAY, HOUR)
    trace = Trace(times, np.full(len(times), 100.0), np.where(times == times[0], 3000.0, 200.0) * MIB)
    history = recorded(trace) if source == "live" else UsageHistory()
    if source == "replayed":
        trace.replay(history, history.row(WEB, "main"))
    elif source != "live":
        restore(history, WEB, "main", Checkpoint(save(recorded(trace), 0, times[-1]).status))
    assert peak(history).amount == pytest.approx(3000 * MIB, rel=0.05)


@pytest.mark.parametrize("start", range(0, 35, 5))
def test_a_monthly_peak_is_remembered_through_daily_restarts(start):
    history = UsageHistory()
    for day in range(36):
        now = NOW + (start + day) * DAY
        history.record([sample(now, cpu="100m" if day else 3, memory="200Mi" if day else "3000Mi")])
        saved, history = save(history, 0, now), UsageHistory()
        restore(history, WEB, "main", saved)
        assert (peak(history), peak(history, "cpu")) == (Peak(3000 * MIB, day >= 31), Peak(3000, day >= 7))


@pytest.mark.parametrize("annotated", [True, False], ids=["an annotation with no CPU peak", "VPA's own"])
def test_a_checkpoint_that_kept_no_monthly_peaks_opens_whole_but_vouches_for_no_lower_limit(annotated):
    history, restored = UsageHistory(), UsageHistory()
    for day in range(-40, 1):
        history.record([sample(NOW + day * DAY, cpu=2, memory="1Gi")])
    saved = save(history, 0, NOW)
    extras = json.loads(saved.annotation)
    facts = {"week": 2922, "peak": 2e9, "earlier_peak": 3e9, "kills_counted_until": NOW, "too_little": 1e9}
    extras["facts"] = facts | {"too_little_at": NOW}
    restore(restored, WEB, "main", Checkpoint(saved.status, json.dumps(extras) * annotated))
    assert 2000 <= peak(restored, "cpu").amount < 2200
    assert not any(each.complete for each in restored.peaks(WEB).values())
    if annotated:
        assert extras["version"] == 1
        assert {name: restored.facts.records[0][name] for name in extras["facts"]} == extras["facts"]


UNREADABLE = {
    "version": from_vpa(version="v2"),
    "bucket 176": from_vpa(cpu={"bucketWeights": {"176": 1}}),
    "bucket -1": from_vpa(cpu={"bucketWeights": {"-1": 1}}),
    "totalWeight": from_vpa(cpu={"totalWeight": -1}),
}


@pytest.mark.parametrize(("cause", "status"), UNREADABLE.items(), ids=UNREADABLE)
def test_a_bad_checkpoint_is_refused_whole(cause, status):
    history = UsageHistory()
    with pytest.raises(ValueError, match=cause):
        restore(history, WEB, "main", Checkpoint(status))
    assert history.workloads() == []


GARBAGE = {
    "a controller with no pod keeps it": (True, None, HOUR, True),
    "a controller with a finished pod keeps it": (True, "Succeeded", HOUR, True),
    "a running pod with no controller keeps it": (False, "Running", HOUR, True),
    "a pending pod is active": (False, "Pending", HOUR, True),
    "a failed look-up is not an absence": (None, None, HOUR, True),
    "no controller and no pod": (False, None, HOUR, False),
    "a pod that succeeded is not active": (False, "Succeeded", HOUR, False),
    "a pod that failed is not active": (False, "Failed", HOUR, False),
    "just inside the window": (True, None, 8 * DAY, True),
    "past the window, despite a controller and a pod": (True, "Running", 8 * DAY + 1, False),
    "past the window, after a failed look-up": (None, None, 8 * DAY + 1, False),
}


@pytest.mark.parametrize(("exists", "phase", "age", "kept"), GARBAGE.values(), ids=GARBAGE)
def test_garbage_collection(exists, phase, age, kept):
    history = UsageHistory()
    history.record([sample(NOW - age)])
    dropped = collect_garbage(history, WorkloadIndex([pod(phase=phase)] if phase else []), lambda _: exists, NOW)
    assert (history.workloads(), dropped) == (([WEB], []) if kept else ([], [(WEB, "main")]))


def test_a_longer_window_keeps_a_monthly_cronjobs_history():
    history, index = UsageHistory(window=35 * DAY), WorkloadIndex([SizedWorkload(WEB)])
    history.record([sample(NOW - 31 * DAY, cpu="500m", memory="1Gi")])
    collect_garbage(history, index, index.exists, NOW)
    assert estimates(history, vpa)[:, 1].tolist() == [587, 1238659775]


def test_a_row_that_is_used_again_starts_empty():
    history = UsageHistory()
    history.record([sample(cpu=30, memory="30Gi")])
    history.forget([(WEB, "main")])
    history.record([sample(cpu="500m", memory="1Gi")])
    assert estimates(history, vpa)[:, 1].tolist() == [587, 1238659775]


def test_memory_is_bounded_under_endless_jobs():
    history, cron_job = UsageHistory(), Ref("default", "CronJob", "report")

    def run(minutes):
        for minute in minutes:
            now, job = NOW + 60 * minute, Ref("default", "Job", f"once-{minute}")
            running = [pod(f"once-{minute}", owner=job), pod(f"report-{minute}", owner=cron_job)]
            index = WorkloadIndex([SizedWorkload(job), SizedWorkload(cron_job), *running])
            collect_garbage(history, index, index.exists, now)
            history.record([sample(now, workload=each.owner, uid=each.uid) for each in running])
        return len(pickle.dumps(history))

    assert run(range(100, 150)) >= run(range(150, 600))
    assert history.facts.records["samples"][history.row(cron_job, "main")] == 500
