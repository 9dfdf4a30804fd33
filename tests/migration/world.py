"""A simulated cluster that another autoscaler serves, with tidepack installed beside it and the real command."""

import contextlib
import io
import json
from collections import Counter

from benchmarks import workloads
from tests.harness.judge import is_ready, is_workload
from tests.migration.other_side import POOL_LABEL, OtherSide, marks_of
from tests.simulation import support
from tidepack.adapters.kube.migration import MigrationApi
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError
from tidepack.simulation.autoscaler.client import InProcessClient
from tidepack.stages.settings import PipelineSettings
from tidepack_workers.cli.migrate.command import Options, migrate

THEIR_POOLS = "karpenterpools"
_TYPES = ("m5.large", "m5.xlarge", "m5.2xlarge", "c5.xlarge", "c5.2xlarge")
CATALOG = make_catalog([kind for kind in read_catalog(None).types if kind.name in _TYPES])
LIMITS = {"cpu": "40", "memory": "1000Gi"}


class Killed(BaseException):
    """Ends the command as kill -9 would."""


class World:
    """Without `karpenter`, the other side is a managed node group of a fixed size."""

    def __init__(self, objects, *, nodes=3, karpenter=True, budget="1", settings=None, **options):
        pool = workloads.pool(disruption={"budgets": [{"nodes": budget}]})
        settings = PipelineSettings(**{"move_timeout_seconds": 120, "disruption_seconds": 30} | (settings or {}))
        self.run = support.simulation([pool], catalog=CATALOG, settings=settings, **options)
        self.cluster, self.clock, self.api = self.run.cluster, self.run.clock, self.run.cluster.api
        self._labels = {POOL_LABEL: "general"} if karpenter else {"eks.amazonaws.com/nodegroup": "workers"}
        self.other = OtherSide(self.launch, self.api.nodes.delete, 4)
        self.restarts, self.requests, self.exit_code = Counter(), [], None
        self.before_request = lambda method, path: None
        self._names = iter(range(1000))
        for number in range(nodes):
            self.other.owned.add(self.launch(workloads.ZONES[number % 3], 0))
        if karpenter:
            self.api[THEIR_POOLS].create(workloads.pool(limits=LIMITS))
            self.api["leases"].create({"metadata": {"name": "karpenter-leader-election", "namespace": "kube-system"}})
            self._control()
            self.clock.every(2, self._control)
        self.clock.run(1)
        self.cluster.load(objects)
        self.api.pods.observers.append(self._count_restart)
        self.clock.run(10)
        self.until(lambda: all(map(is_ready, self.pods())))

    def launch(self, zone, seconds=30):
        name = f"other-{next(self._names)}"
        labels = self._labels | {"node.kubernetes.io/instance-type": "m5.xlarge"}
        self.clock.after(seconds, self.cluster.apply, support.node(name, "4", "15Gi", zone=zone, labels=labels))
        return name

    def _control(self):
        lease = {"spec": {"holderIdentity": "karpenter", "renewTime": str(self.clock.time())}}
        self.api["leases"].patch("kube-system/karpenter-leader-election", lease)
        self.other.step(self.clock.time(), self.limits, self.api.nodes.items.values(), self.pods())

    def _count_restart(self, old, new):
        if old is None and is_workload(new) and self.requests:
            self.restarts[new["metadata"]["labels"]["app"]] += 1

    @property
    def limits(self):
        return self.api[THEIR_POOLS].items["general"]["spec"].get("limits", {})

    def set_limits(self, limits):
        self.api[THEIR_POOLS].patch("general", {"spec": {"limits": dict.fromkeys(self.limits) | limits}})

    @property
    def pool(self):
        return self.api["nodepools"].items["general"]

    @property
    def progress(self):
        return self.pool["status"].get("migration", {}).get("progress") or {}

    def pods(self):
        return [pod for pod in self.api.pods.items.values() if is_workload(pod)]

    def on_other_side(self):
        return sum(pod["spec"].get("nodeName", "").startswith("other-") for pod in self.pods())

    def marks(self):
        return {name: marks for name, node in self.api.nodes.items.items() if (marks := marks_of(node))}

    def cost(self):
        return sum(machine.price for machine in self.cluster.ec2.running.values())

    def until(self, condition, seconds=2000):
        end = self.clock.elapsed + seconds
        while not condition():
            assert self.clock.elapsed < end, self.progress
            self.clock.run(0.5)

    def _handle(self, method, path, body, query):
        self.before_request(method, path)
        self.requests.append((method, path))
        return {} if query.get("dryRun") else self.cluster.handle(method, path, body, query)

    def start(self, **options):
        """Starts the command. What it prints is in `stdout` and `stderr`."""
        self.exit_code, self.stdout, self.stderr = None, io.StringIO(), io.StringIO()
        api = MigrationApi(InProcessClient(self.clock, self._handle))

        def command():
            try:
                self.exit_code = migrate(api, self.clock, Options(**{"yes": True, "as_json": True} | options))
            except (InputError, OutageError, Killed) as error:
                self.exit_code = error

        self.clock.spawn(0, command)

    def finish(self, stop=lambda: False):
        """Runs until the command ends, or until `stop` is true."""
        with contextlib.redirect_stdout(self.stdout), contextlib.redirect_stderr(self.stderr):
            self.until(lambda: self.exit_code is not None or stop())
        return self.exit_code

    def migrate(self, **options):
        self.start(**options)
        return self.finish()

    def kill(self, error=Killed):
        def die(method, path):
            self.before_request = lambda method, path: None
            raise error

        self.before_request = die
        return self.finish()

    @property
    def report(self):
        return json.loads(self.stdout.getvalue().splitlines()[-1])["pools"][0]  # the stages log there too

    def harm(self):
        return self.run.judge.violations + self.run.autoscaler.errors
