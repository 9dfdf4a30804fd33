"""Reaching Redis: directly or through Sentinel, with or without TLS."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError

FORMAT = 1
TIMEOUT = 5  # seconds; without one, a dead server would hang a worker for ever


@dataclass(frozen=True)
class Address:
    servers: tuple[tuple[str, int], ...]
    database: int = 0
    username: str = ""
    password: str = field(default="", repr=False)
    tls: bool = False
    ca_file: str = ""
    master: str = ""  # set when `servers` are Sentinels
    sentinel_password: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str, password: str, ca_file: str, master: str, sentinel_password: str) -> "Address":
        try:
            parts = urlsplit(url)
            sentinel = parts.scheme.startswith("sentinel")
            hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
            servers = tuple((host.hostname or "", host.port or (26379 if sentinel else 6379)) for host in hosts)
            database = int(parts.path.strip("/") or 0)
        except ValueError:
            raise InputError("redisUrl: expected scheme://[user:password@]host[:port][/database]") from None
        login = unquote(parts.username or ""), password or unquote(parts.password or "")
        tls = parts.scheme in ("rediss", "sentinels")
        return cls(servers, database, *login, tls, ca_file, master if sentinel else "", sentinel_password)

    @property
    def tls_options(self) -> dict[str, Any]:
        return {"ssl_cert_reqs": "required", "ssl_ca_certs": self.ca_file or None} if self.tls else {}

    @property
    def socket_options(self) -> dict[str, Any]:
        return {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT, "socket_keepalive": True}

    @property
    def sentinel_options(self) -> dict[str, Any]:
        return {"password": self.sentinel_password or None, "ssl": self.tls} | self.socket_options | self.tls_options

    def connect(self) -> redis.Redis:
        # No retries here: a script that timed out may have run, and the sweep sends the work again anyway.
        options = {"db": self.database, "username": self.username or None, "password": self.password or None}
        every = {**options, "ssl": self.tls, "retry": Retry(NoBackoff(), 0), **self.socket_options, **self.tls_options}
        if not self.master:
            return redis.Redis(*self.servers[0], **every)
        client: redis.Redis = redis.Sentinel(self.servers, sentinel_kwargs=self.sentinel_options).master_for(
            self.master, **every
        )
        return client


class Keyspace:
    """One installation's keys and scripts."""

    def __init__(self, client: redis.Redis, name: str, stream_length: int) -> None:
        self.client: Any = client  # its annotations cannot tell the blocking client from the asynchronous one
        self.prefix = f"{name}:{FORMAT}:"
        self._length = stream_length
        self._scripts: dict[str, Any] = {}

    @contextmanager
    def reaching(self) -> Iterator[Any]:
        try:
            yield self.client
        except redis.RedisError as error:
            raise OutageError(f"Redis: {error}") from None

    def run(self, script: str, *args: str | bytes | float) -> Any:
        if script not in self._scripts:
            folder = files(__package__) / "lua"
            source = (folder / "common.lua").read_text() + (folder / f"{script}.lua").read_text()
            self._scripts[script] = self.client.register_script(source)
        with self.reaching():
            return self._scripts[script](args=[self.prefix, self._length, *args])

    def scan(self, kind: str) -> Iterator[tuple[str, bytes]]:
        with self.reaching() as client:
            for key, value in client.hscan_iter(f"{self.prefix}records:{kind}", count=2000):
                yield key.decode(), value
