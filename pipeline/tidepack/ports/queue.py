"""Messages between stages."""

from typing import Protocol, TypeVar

T = TypeVar("T")


class Queue(Protocol[T]):
    def send(self, task: T, *ids: str, delay: float = 0) -> None: ...
    def backed_up(self) -> set[T]:
        """The tasks whose queue holds messages that no worker has taken yet."""
