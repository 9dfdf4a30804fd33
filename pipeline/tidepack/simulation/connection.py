"""One connection of the simulator's HTTP server, which speaks only as much HTTP/1.1 as tidepack's client does.

A burst makes a call for each pod, and aiohttp took as long over one as the simulated cluster does.
"""

import asyncio
import re
import socket
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import lru_cache
from http.client import responses
from typing import NamedTuple, cast
from urllib.parse import parse_qsl, unquote

_REQUEST_LINE = re.compile(r"([A-Z]+) (/[^ ?]*)\??(\S*) HTTP/1\.1")
_LENGTH = re.compile(r"\r\ncontent-length: *([0-9]{1,9})", re.IGNORECASE)
_CHUNKED = re.compile(r"\r\ntransfer-encoding:", re.IGNORECASE)


class HttpRequest(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    body: bytes


class Connection(asyncio.Protocol):
    """`handle` answers with `reply`, or begins a stream."""

    def __init__(self, handle: Callable[[HttpRequest, "Connection"], None], connections: set["Connection"]) -> None:
        """It is in `connections` while it is open."""
        self._handle, self._connections = handle, connections
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)

    def data_received(self, data: bytes) -> None:
        self._received += data
        while (end := self._received.find(b"\r\n\r\n")) >= 0:
            head = self._received[:end].decode("latin-1")
            if not (line := _REQUEST_LINE.match(head)) or _CHUNKED.search(head):
                self.reply(400, b'{"kind":"Status","code":400,"message":"the request is not plain HTTP/1.1"}')
                self.transport.close()
                return
            start, length = end + 4, int(stated[1]) if (stated := _LENGTH.search(head)) else 0
            if len(self._received) < start + length:
                return
            body, self._received = self._received[start : start + length], self._received[start + length :]
            query = dict(parse_qsl(line[3])) if line[3] else {}
            self._handle(HttpRequest(line[1], unquote(line[2]), query, body), self)

    def reply(self, status: int, body: bytes) -> None:
        self._send(b"%sContent-Length: %d\r\n\r\n%s" % (_head(status, int(time.time())), len(body), body))

    def begin_stream(self) -> None:
        self.transport.write(_head(200, int(time.time())) + b"Transfer-Encoding: chunked\r\n\r\n")

    def write(self, data: bytes) -> None:
        if data:
            self._send(b"%x\r\n%s\r\n" % (len(data), data))

    def end_stream(self) -> None:
        self._send(b"0\r\n\r\n")

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)


@lru_cache(maxsize=16)
def _head(status: int, second: int) -> bytes:
    date = formatdate(second, usegmt=True)
    return (
        f"HTTP/1.1 {status} {responses.get(status, '')}\r\nDate: {date}\r\nContent-Type: application/json\r\n".encode()
    )
