"""Faults of a node class that only a launch can show."""

from tidepack.model.base import Value


class ClassFault(Value, frozen=True):
    """It keeps the class not ready until a given time, or until the class or what it selects has changed."""

    cause: str
    resolution: str  # a digest of the class's spec and of what its selectors had found
    until: float
    wait: float  # seconds; it doubles each time that the fault comes back
