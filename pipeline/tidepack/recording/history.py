"""The values that objects had over time."""

from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class History(Generic[T]):
    """None stands for an object that is gone."""

    def __init__(self) -> None:
        self._changes: dict[tuple[str, str], list[tuple[float, T | None]]] = {}

    def latest(self, kind: str, key: str) -> T | None:
        changes = self._changes.get((kind, key))
        return changes[-1][1] if changes else None

    def note(self, now: float, kind: str, key: str, value: T | None) -> None:
        if value != self.latest(kind, key):
            self._changes.setdefault((kind, key), []).append((now, value))

    def since(self, start: float) -> Iterator[tuple[str, str, list[tuple[float, T | None]]]]:
        """Each object's value at the start, if it existed then, and its changes after that."""
        for (kind, key), changes in sorted(self._changes.items()):
            before = [change for change in changes if change[0] <= start]
            initial = before[-1:] if before and before[-1][1] is not None else []
            if kept := initial + changes[len(before) :]:
                yield kind, key, kept
