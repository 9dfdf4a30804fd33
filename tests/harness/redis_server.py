"""A real Redis on loopback, alone or behind Sentinel."""

import shutil
import uuid
from pathlib import Path

import redis

from tests.harness.process import Child, free_port, wait_for
from tests.harness.tools import tool
from tidepack_workers.demo.processes import redis_command


class RedisServer:
    def __init__(self, directory, *options, password=None):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port, self._options, self._child = free_port(), options, None
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._options += ("--requirepass", password) if password else ()
        self.client = redis.Redis("127.0.0.1", self.port, password=password, socket_timeout=30, retry=None)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def command(self):
        program, *arguments = redis_command(self.port)
        return [tool("redis-server") or program, *arguments, "--dir", self.directory, *self._options]

    def start(self):
        self._child = Child(self.command(), self.directory / "redis.log")
        try:
            self._child.wait_until(self._answers)
        except BaseException:
            self.stop()
            raise
        return self

    def _answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False

    def stop(self):
        if self._child:
            self._child.kill()
            self._child = None

    def snapshot(self):
        """Saves the data as it is now, for a later `restart`."""
        self.client.save()
        return shutil.move(self.directory / "dump.rdb", self.directory / f"snapshot-{uuid.uuid4()}")

    def restart(self, snapshot=None):
        self.stop()
        (self.directory / "dump.rdb").unlink(missing_ok=True)
        if snapshot:
            shutil.copy(snapshot, self.directory / "dump.rdb")
        self.start()


class _Sentinel(RedisServer):
    def command(self):
        return [super().command()[0], self.directory / "sentinel.conf", "--sentinel"]


class SentinelGroup:
    """A master, a replica and one Sentinel."""

    def __init__(self, directory):
        directory = Path(directory)
        self.master = RedisServer(directory / "first", "--repl-diskless-sync-delay", "0")
        self._replica = RedisServer(directory / "second", "--replicaof", "127.0.0.1", self.master.port)
        self._sentinel = _Sentinel(directory / "sentinel")
        self.url = f"sentinel://127.0.0.1:{self._sentinel.port}/0"

    @property
    def client(self):
        return self.master.client

    def __enter__(self):
        self.master.start()
        self._replica.start()
        wait_for(lambda: self._replica.client.info()["master_link_status"] == "up", what="replication")
        (self._sentinel.directory / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {self._sentinel.port}\ndir {self._sentinel.directory}\n"
            f"sentinel monitor mymaster 127.0.0.1 {self.master.port} 1\n"
            "sentinel down-after-milliseconds mymaster 2000\nsentinel failover-timeout mymaster 4000\n"
        )
        self._sentinel.start()
        wait_for(lambda: self._sentinel.client.sentinel_slaves("mymaster"), what="Sentinel to find the replica")
        return self

    def __exit__(self, *error):
        for server in (self._sentinel, self._replica, self.master):
            server.stop()

    def fail_over(self):
        self.master.stop()
        self.master, self._replica = self._replica, self.master
        wait_for(lambda: self.client.info()["role"] == "master", 60, "the replica's promotion")
