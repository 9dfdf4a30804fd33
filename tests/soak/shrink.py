"""Makes a failing schedule short: it drops whatever the same kind of problem does not need."""

import dataclasses

from msgspec.structs import replace

from tests.soak.play import play
from tidepack.model.base import InputError


def shrink(schedule, name, most_runs=150, play=play):
    """A change shifts the faults' draws, so each candidate also gets a second seed for them."""
    runs = 0

    def failing(candidate):
        nonlocal runs
        for attempt in (candidate, replace(candidate, fault_seed=candidate.fault_seed + 1)):
            if (runs := runs + 1) > most_runs:
                return None
            try:
                if (problem := play(attempt)) and problem.name == name:
                    return attempt
            except InputError:  # an event has lost its object
                return None
        return None

    schedule = failing(replace(schedule, migrate_at=None)) or schedule
    for rate, value in dataclasses.asdict(schedule.rates).items():
        if value:
            schedule = failing(replace(schedule, rates=dataclasses.replace(schedule.rates, **{rate: 0}))) or schedule
    for part in ("events", "objects"):
        schedule = _without_runs_of(part, schedule, failing)
    end = max((event.at for event in schedule.scenario.events), default=0) + 120
    return failing(_with(schedule, "seconds", min(end, schedule.scenario.seconds))) or schedule


def _with(schedule, part, value):
    return replace(schedule, scenario=replace(schedule.scenario, **{part: value}))


def _without_runs_of(part, schedule, failing):
    """Tries to drop all of the list, then its halves, and so on down to single entries."""

    size = len(getattr(schedule.scenario, part))
    while size:
        start = 0
        while start < len(kept := getattr(schedule.scenario, part)):
            if shorter := failing(_with(schedule, part, kept[:start] + kept[start + size :])):
                schedule = shorter
            else:
                start += size
        size //= 2
    return schedule
