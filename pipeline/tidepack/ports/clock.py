"""The time, in Unix seconds."""

from typing import Protocol


class Clock(Protocol):
    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...
