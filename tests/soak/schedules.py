"""A schedule is a generated scenario, cut small, with features added and with rates of faults. A seed gives one."""

import math
import random
from dataclasses import astuple

import msgspec
from msgspec.structs import replace

from benchmarks.scenarios.kinds import KINDS
from tests.soak.features import FEATURES, Draft
from tidepack.simulation.autoscaler.faults import FaultRates
from tidepack.simulation.scenario import Scenario

SECONDS = 600
_WORKLOADS, _REPLICAS, _RUNS = 5, 10, 8  # the most that are kept of a generated scenario
_SCALED = ("Deployment", "StatefulSet")


class Schedule(msgspec.Struct, frozen=True, omit_defaults=True):
    """The faults and the events end with the scenario. The cluster then has to settle, and at last to empty."""

    seed: int
    scenario: Scenario
    rates: FaultRates
    fault_seed: int
    settings: dict = {}
    migrate_at: float | None = None  # when `tidepack migrate` is run


def draw(seed):
    """Seeds take the kinds in turn. Every third has all features, and the others about half of them."""
    rng, kind = random.Random(f"soak {seed}"), list(KINDS.values())[seed % len(KINDS)]
    scenario = _cut(kind(seed), rng)
    draft = Draft(rng, SECONDS, list(scenario.objects), list(scenario.events))
    for feature in FEATURES:
        if seed % 3 == 0 or rng.random() < 0.5:
            feature(draft)
    events = tuple(sorted(draft.events, key=lambda event: event.at))
    rates = FaultRates(*(rate * rng.choice((0, 1, 1, 3)) for rate in astuple(FaultRates())))
    scenario = replace(
        scenario, objects=tuple(draft.objects), events=events, capacity_reservations=tuple(draft.reservations)
    )
    return Schedule(seed, scenario, rates, seed, draft.settings, draft.migrate_at)


def _cut(scenario, rng):
    """The same story in ten minutes, with a few of its workloads."""
    pace = SECONDS / scenario.seconds
    peaks = {o["metadata"]["name"]: o["spec"]["replicas"] for o in scenario.objects if o["kind"] in _SCALED}
    for event in scenario.events:
        if event.scale:
            peaks[_subject(event)] = max(peaks[_subject(event)], event.replicas)
    runs = sorted({_subject(event) for event in scenario.events if event.run or event.apply})
    kept = {*rng.sample(sorted(peaks), min(len(peaks), _WORKLOADS)), *rng.sample(runs, min(len(runs), _RUNS))}

    def fewer(name, replicas):
        return math.ceil(replicas * min(1, _REPLICAS / peaks[name]))

    objects = []
    for found in scenario.objects:
        name = found["metadata"]["name"]
        if found["kind"] in _SCALED and name in kept:
            objects.append(found | {"spec": found["spec"] | {"replicas": fewer(name, found["spec"]["replicas"])}})
        elif name in kept or found["kind"] not in (*_SCALED, "PodDisruptionBudget"):
            objects.append(found)
    events = [
        replace(
            event,
            at=round(event.at * pace, 1),
            seconds=event.seconds and min(max(round(event.seconds * pace), 5), SECONDS // 2),
            replicas=fewer(_subject(event), event.replicas) if event.scale else None,
        )
        for event in scenario.events
        if event.interrupt or _subject(event) in kept
    ]
    return replace(scenario, seconds=SECONDS, warm_up_seconds=0, objects=tuple(objects), events=tuple(events))


def _subject(event):
    if manifest := event.run or event.apply:
        return manifest["metadata"]["name"]
    return (event.scale or event.restart or event.delete).rpartition("/")[2]
