import json

import pytest

from tidepack.model.history import DAY, HOUR, RESOLUTIONS, BillPeriod, PoolUsage
from tidepack.reports.savings import savings_report
from tidepack.simulation.autoscaler.history import MemoryHistory

START = 1_800_000_000
BASELINE = {"format": 1, "time": START, "from": "karpenter", "hourlyCost": 4, "nodes": 3, "cpu": 9, "memory": 9 * 2**30}
HOURLY = {"a": PoolUsage(3, 2, 5, cpu_hours=18, memory_hours=18), "b": PoolUsage(1, 1, 1)}


def billed(seconds, step):
    history = MemoryHistory()
    for start in range(START, START + seconds, step):
        usage = {pool: used.scaled(step / HOUR) for pool, used in HOURLY.items()}
        period, last = BillPeriod(start, start + step, usage, 1), history.last_periods()
        history.extend_bill(history.bill_end(), {r: r.merged(last.get(r), period) for r in RESOLUTIONS})
    return history


def report(history, seconds, baseline=""):
    end = history.bill_end()
    return savings_report(history, {"a": baseline}, end - seconds, end, end)


@pytest.fixture(scope="module")
def long_bill():
    return billed(40 * DAY, 1800)


@pytest.mark.parametrize("hours", [0.1, 5, 14 * 24, 30 * 24, 39 * 24 + 1])
def test_every_resolution_gives_the_same_rate(long_bill, hours):
    found = report(long_bill, hours * HOUR)
    assert found.total.cost == pytest.approx(4 * hours) and found.total.mean_hourly_cost == pytest.approx(4)
    assert found.warnings == [] and found.total.saved is None


def test_only_the_time_after_the_baseline_and_only_its_pool_are_compared():
    found = report(billed(10 * HOUR, 600), DAY, json.dumps(BASELINE | {"time": START + 4 * HOUR}))
    assert (found.since, found.total.cost) == (START, 40)
    assert (found.pools[0].baseline.cost, found.total.baseline_cost, found.total.saved) == (18, 48, 30)
    assert found.pools[1].baseline is None


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        ("[" * 2000, "Expected `object`"),
        (json.dumps(BASELINE | {"format": 2}), "format 2"),
        (json.dumps(BASELINE | {"hourlyCost": -1}), "hourlyCost"),
        (json.dumps(BASELINE | {"hourlyCost": "4"}), "hourlyCost"),
        (json.dumps(BASELINE | {"cpu": float("nan")}), "malformed"),
        (json.dumps(BASELINE | {"cpu": 0, "memory": 0}), "cannot be scaled"),
        (json.dumps(BASELINE | {"time": START * 1000}), "time"),
        ('{"format": 1}', "missing required field"),
    ],
)
def test_a_mangled_baseline_is_named_and_the_bill_is_still_shown(text, problem):
    found = report(billed(HOUR, 600), HOUR, text)
    (warning,) = found.warnings
    assert warning.startswith("NodePool a: its annotation tidepack.dev/baseline") and problem in warning
    assert (found.total.cost, found.total.saved) == (4, None)


def test_an_empty_bill_and_one_that_has_stopped():
    assert savings_report(MemoryHistory(), {}, 0, START, START).pools == []
    found = savings_report(billed(HOUR, 600), {}, START, START + DAY, START + DAY)
    assert found.until == START + HOUR and "the bill ends at" in found.warnings[0]
