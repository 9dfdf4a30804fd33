"""Messages between stages."""

from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

T = TypeVar("T")


class Queue(Protocol[T]):
    def send(self, task: T, *ids: str, delay: float = 0) -> None: ...
    def together(self) -> AbstractContextManager["Queue[T]"]:
        """A queue whose messages may wait until the block ends, so that they take one round trip."""

    def backed_up(self) -> set[T]:
        """The tasks whose queue holds messages that no worker has taken yet."""
