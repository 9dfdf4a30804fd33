"""tidepack's real processes on a real control plane and a real Redis, against the strict EC2 double."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
import yaml

from tests.harness.control_plane import ControlPlane
from tests.harness.judge import CLAIMS, Judge
from tests.harness.kubelet import Kubelets
from tests.harness.process import MOST_STRETCH, Child, wait_for
from tests.harness.redis_server import RedisServer
from tests.harness.runtime import programs
from tidepack.adapters.redis.connection import Address, Keyspace
from tidepack.adapters.redis.store import RedisStore
from tidepack.ports.errors import OutageError

ROOT = Path(__file__).parents[2]
TIDEPACK = (str(programs() / "python"), "-m", "tidepack_workers")
ROLES = {
    "watcher": ("watcher",),
    "launch": ("worker", "--queues", "control,launch"),
    "pack": ("worker", "--queues", "pack,disrupt", "--concurrency", "1"),
    "beat": ("beat",),
}
# Deadlines in proportion to nodes that boot in a second. Loaded nodes are left alone unless a test says otherwise.
QUICK = {
    "sweepSeconds": 1,
    "disruptionSeconds": 1,
    "reapSeconds": 2,
    "refreshSeconds": 5,
    "orphanGraceSeconds": 3,
    "reservationSeconds": 8,
    "leaseSeconds": 6,
    "minNodeAgeSeconds": 3600,
    "evictionsPerMinute": 6000,
}
# No test can wait for a move to repay its restarts. They are variables, since release 88404f4 ignores unknown ones.
PROMPT_MOVES = {"TIDEPACK_RESTART_PRICE": "0", "TIDEPACK_MAX_RESTARTS_PER_HOUR": "100"}


class Stack:
    """A context manager. `roles` maps process names to commands; with none, a test starts its own.

    tidepack runs with its default settings but for `settings`, and nothing judges it.
    """

    plane_type = ControlPlane

    def __init__(
        self, directory, aws, *, settings=None, roles=ROLES, crds=True, qps=None, redis=RedisServer, program=TIDEPACK
    ):
        self.directory, self.aws, self._program = Path(directory), aws, program
        definitions = list(yaml.safe_load_all((ROOT / "helm/tidepack/crds/tidepack.yaml").read_text())) if crds else ()
        self.plane = self.plane_type(self.directory / "plane", qps=qps, crds=definitions)
        self.redis = redis(self.directory / "redis")
        self.settings = {"clusterName": aws.cluster["name"], "metricsPort": 0}
        self.settings |= {"kubeconfig": str(self.plane.kubeconfig), "redisUrl": self.redis.url} | (settings or {})
        self._roles, self.children, self._commands = roles, {}, {}
        self._stopped, self._lock = threading.Event(), threading.RLock()
        self.restarts = []  # processes that ended by themselves

    def __enter__(self):
        with ExitStack() as cleanup:
            self._start_all(cleanup)
            threading.Thread(target=self._supervise, daemon=True).start()
            self._cleanup = cleanup.pop_all()
        return self

    def _start_all(self, cleanup):
        cleanup.enter_context(self.plane)
        cleanup.enter_context(self.redis)
        self.api = self.plane.api
        self.api.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "tidepack"}}])
        self.configure()
        cleanup.callback(self._stop_all)
        for name, arguments in self._roles.items():
            self.start(name, *arguments)
        self.kubelets = cleanup.enter_context(Kubelets(self.api, self.aws))

    def __exit__(self, *error):
        self._cleanup.close()

    def configure(self, **settings):
        """Processes read their settings when they start."""
        self.settings |= settings
        (self.directory / "settings.yaml").write_text(yaml.safe_dump(self.settings))

    def env(self):
        inherited = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        own = {"TIDEPACK_CONFIG": str(self.directory / "settings.yaml"), "KUBECONFIG": str(self.plane.kubeconfig)}
        return inherited | self.aws.env() | own | {"HOME": str(self.directory), "PYTHONPATH": str(ROOT)}

    def start(self, name, *arguments, program=None):
        """Without arguments, as it was last started."""
        with self._lock:
            if arguments:
                self._commands[name] = [*(program or self._program), *arguments]
            self.children[name] = Child(self._commands[name], self.directory / f"{name}.log", self.env())

    def kill(self, name):
        """kill -9. It stays down until `start`."""
        with self._lock:
            self.children.pop(name).kill()

    def terminate(self, *names):
        """SIGTERM, and kill -9 after a pod's usual grace period. They stay down until `start`."""
        with self._lock:
            ending = [self.children.pop(name) for name in names]
        try:
            for child in ending:
                child.process.terminate()
            with suppress(TimeoutError):
                wait_for(lambda: all(child.process.poll() is not None for child in ending), 30)
        finally:
            for child in ending:
                child.kill()

    def restart(self, *names):
        for name in names or list(self.children):
            self.kill(name)
            self.start(name)

    def _stop_all(self):
        self._stopped.set()
        with self._lock:
            for name in list(self.children):
                self.kill(name)

    def _supervise(self):
        """Restarts what ends, as a Deployment would."""
        while not self._stopped.wait(0.1):
            with self._lock:
                for name in [name for name, child in self.children.items() if child.process.poll() is not None]:
                    if not self._stopped.is_set():
                        self.restarts.append(name)
                        self.restart(name)

    def cli(self, *arguments, check=True, program=TIDEPACK):
        done = subprocess.run(
            [*program, *arguments], env=self.env(), capture_output=True, text=True, timeout=120 * MOST_STRETCH
        )
        assert not (check and done.returncode), done.stderr
        return done

    def logs(self, name="*"):
        lines = (line for path in self.directory.glob(f"{name}.log") for line in path.read_text().splitlines())
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("}")]


class System(Stack):
    """A Stack for tests: it has short deadlines, the interruption queue and a judge."""

    def __init__(self, directory, aws, *, settings=None, **options):
        settings = QUICK | {"interruptionQueue": aws.queue_name} | (settings or {})
        super().__init__(directory, aws, settings=settings, **options)
        self.confirmations = []  # kept here too, as a consumer would, since a test may empty Redis

    def env(self):
        # A variable would override a price that the test has set.
        return super().env() | ({} if "restartPrice" in self.settings else PROMPT_MOVES)

    def _start_all(self, cleanup):
        super()._start_all(cleanup)
        self.store = RedisStore(
            Keyspace(Address.parse(self.redis.url, "", "", "mymaster", "").connect(), "tidepack", 50_000)
        )
        self.judge = Judge(self.api, self.aws, self.kubelets)
        cleanup.callback(self.judge.stop)
        threading.Thread(target=self._follow_confirmations, daemon=True).start()

    def _follow_confirmations(self):
        after = "0"
        while not self._stopped.wait(0.1):
            with suppress(OutageError):
                for place, confirmation in self.store.confirmations(after):
                    self.confirmations.append(msgspec.to_builtins(confirmation))
                    after = place

    def claims(self):
        return self.api.list(CLAIMS)

    def events(self, reason):
        return [event for event in self.api.list("/api/v1/events") if event.get("reason") == reason]

    def scale(self, name, replicas):
        self.api.patch(f"/apis/apps/v1/namespaces/default/deployments/{name}", {"spec": {"replicas": replicas}})

    def await_pods(self, count, timeout=90):
        """Until exactly that many workload pods exist, and all run."""

        def running():
            assert len(self.restarts) < 20, (self.directory / f"{self.restarts[-1]}.log").read_text()[-2000:]
            return self.judge.running() == len(self.judge.pods()) == count

        wait_for(running, timeout, f"{count} running pods", 0.2)

    def verdict(self, timeout=60):
        """Gives things time to settle, and returns all that is wrong: an empty list, if all is well."""
        loose_ends = []

        def settled():
            """Its last answer counts. A later look could catch the next move half-way."""
            loose_ends[:] = self.judge.loose_ends(self.confirmations)
            return not loose_ends

        with suppress(TimeoutError):
            wait_for(settled, timeout, interval=0.3)
        crashes = [text[-1500:] for entry in self.logs() if "tidepack/stages/" in (text := entry.get("exception", ""))]
        return self.judge.harm() + loose_ends + crashes[:1]
