"""Sends many small POSTs at once from one thread, over the idle connections of the client's pool.

A burst makes one call for each pod. With a thread and urllib3 for each, those calls took a fifth of a launch worker's
time. This only tries: whatever gets no answer here goes the usual way, which connects, retries and explains errors.
"""

import queue
import re
import selectors
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
import urllib3

NO_ANSWER = 0
_LONGEST_ANSWER = 1 << 16
_STATUS = re.compile(rb"HTTP/1\.1 ([2-5]\d\d)\b")
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,9})(?:\r|$)", re.IGNORECASE)
_NOT_PLAIN = re.compile(rb"\r\n(?:transfer-encoding:|connection:[^\r]*close)", re.IGNORECASE)


class _Call:
    """Only an answer's status is wanted. Its connection is kept only if the answer has plainly ended."""

    def __init__(self, number: int, connection: Any) -> None:
        self.number, self.connection = number, connection
        self.status, self.reusable = NO_ANSWER, False
        self._received = b""

    def read(self) -> bool:
        """Returns whether the call has ended, with an answer or without."""
        try:
            data = self.connection.sock.recv(_LONGEST_ANSWER)
        except OSError:
            return True
        self._received += data
        head, blank_line, body = self._received.partition(b"\r\n\r\n")
        if blank_line:
            status, length = _STATUS.match(head), _LENGTH.search(head)
            self.status = int(status[1]) if status else NO_ANSWER
            if not (status and length) or _NOT_PLAIN.search(head):
                return True
            if len(body) >= int(length[1]):
                self.reusable = len(body) == int(length[1])
                return True
        return not data or len(self._received) > _LONGEST_ANSWER


class Fanout:
    def __init__(self, most_in_flight: int, patience: float) -> None:
        """The limit is for all threads together. `patience` is the seconds to wait while nothing is answered."""
        self._slots, self._patience = threading.Semaphore(most_in_flight), patience

    def post(
        self, manager: urllib3.PoolManager, url: str, headers: Mapping[str, str], calls: Sequence[tuple[str, object]]
    ) -> list[int]:
        """Each call is a path and a body. Returns the status of each, or NO_ANSWER."""
        statuses, server = [NO_ANSWER] * len(calls), urlsplit(url)
        lines = [f"{name}: {value}" for name, value in {"Host": server.netloc, **headers}.items()]
        if manager.proxy or not all(line.isascii() and line.isprintable() for line in lines):
            return statuses
        head, idle, waiting = "\r\n".join(lines), manager.connection_from_url(url).pool, deque(enumerate(calls))
        with selectors.PollSelector() as selector:
            in_flight = selector.get_map()
            try:
                while waiting or in_flight:
                    # Only a thread that holds no slot may wait for one, or two could wait for each other.
                    while waiting and self._slots.acquire(blocking=not in_flight):
                        number, (path, body) = waiting.popleft()
                        data = msgspec.json.encode(body)
                        request = f"POST {server.path}{path} HTTP/1.1\r\n{head}\r\nContent-Length: {len(data)}\r\n\r\n"
                        if connection := _send(idle, request.encode() + data):
                            selector.register(connection.sock, selectors.EVENT_READ, _Call(number, connection))
                        else:
                            self._slots.release()
                    if in_flight and not (ready := selector.select(self._patience)):
                        break
                    for key, _ in ready if in_flight else ():
                        if key.data.read():
                            statuses[key.data.number] = key.data.status
                            self._end(selector.unregister(key.fileobj).data, idle)
            finally:
                for key in list(in_flight.values()):
                    self._end(key.data, idle)
        return statuses

    def _end(self, call: _Call, idle: Any) -> None:
        if not call.reusable:
            call.connection.close()
        _give_back(idle, call.connection)
        self._slots.release()


def _send(idle: Any, request: bytes) -> Any:
    """Returns the connection that took the request, or None if no open one was idle."""
    try:
        connection = idle.get(block=False)
    except queue.Empty:
        return None
    if connection is not None:  # urllib3 fills its pool with None for connections that it has yet to make
        with suppress(OSError):
            if connection.is_connected:
                connection.sock.sendall(request)
                return connection
        connection.close()
    _give_back(idle, connection)
    return None


def _give_back(idle: Any, connection: Any) -> None:
    try:
        idle.put(connection, block=False)
    except queue.Full:
        if connection is not None:
            connection.close()
