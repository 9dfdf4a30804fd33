"""Keeps a recording within the limits of the scenario format."""

import msgspec
from msgspec.structs import replace

from tidepack.simulation.scenario import MAX_EVENTS, MAX_FILE_BYTES, Scenario


def end_within_limits(scenario: Scenario) -> float:
    """The second before which the scenario must end. Its events are in order of time."""
    size = len(msgspec.json.encode(replace(scenario, events=()))) + len(',"events":[]\n')
    for count, event in enumerate(scenario.events, start=1):
        size += len(msgspec.json.encode(event)) + len(",")
        if count > MAX_EVENTS or size > MAX_FILE_BYTES:
            return event.at
    return float("inf")
