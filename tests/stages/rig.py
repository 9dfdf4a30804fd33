"""The stages in one thread, on a real Redis and the simulator. Time, messages and the mirror move only when told."""

import math
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from benchmarks import workloads
from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.adapters.redis.connection import Keyspace
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.manifests.common import Object, decode
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.base import encode
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.simulation.apiserver.pods import is_daemon, node_of
from tidepack.simulation.apiserver.storage import merged, owner_of
from tidepack.simulation.autoscaler.client import InProcessClient
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cloud.port import SimulatedCloud
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.scenario import Timings
from tidepack.stages.context import CloudContext
from tidepack.stages.hints import Hints
from tidepack.stages.metrics import MetricValues
from tidepack.stages.runner import run_stage
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.stages.view import ClusterView

S, M, L = "m5.large", "m5.xlarge", "m5.2xlarge"
CATALOG = make_catalog([kind for kind in read_catalog(None).types if kind.name in (S, M, L)])
UNSCHEDULABLE = {"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}
_MIRRORED = [kind for kind in RESOURCES if kind is not Kind.KARPENTER_POOL]


class Crash(BaseException):
    """A worker's death: no `except Exception` sees it."""


class Message(NamedTuple):
    due: float
    task: Task
    ids: tuple


class Clock(VirtualClock):
    """The cluster's reactions take no time, so that a test can count the seconds. Setting `now` runs the cluster."""

    def __init__(self):
        super().__init__(int(time.time()))

    @property
    def now(self):
        return self.time()

    @now.setter
    def now(self, moment):
        self.run(max(moment - self.now, 0))

    def after(self, seconds, action, *args):
        super().after(math.floor(seconds), action, *args)


class Queue:
    def __init__(self, clock):
        self._clock, self.waiting, self.backlog = clock, [], set()

    def send(self, task, *ids, delay=0):
        self.waiting.append(Message(self._clock.now + delay, task, ids))

    def together(self):
        return nullcontext(self)

    def backed_up(self):
        return self.backlog

    def take(self, task):
        """Removes that task's messages, due or not, and returns their arguments."""
        taken = [message.ids[0] for message in self.waiting if message.task is task]
        self.waiting = [message for message in self.waiting if message.task is not task]
        return taken


class Store(RedisStore):
    """Its marks expire and its buckets fill by the settable clock, not by Redis's."""

    def __init__(self, keys, clock, marks):
        super().__init__(keys)
        self._clock, self._marks = clock, marks

    def first(self, names, seconds):
        free = [self._marks.get(name, 0) <= self._clock.now for name in names]
        self._marks |= {name: self._clock.now + seconds for name, first in zip(names, free, strict=True) if first}
        return free

    def take(self, bucket, burst, refill, amount=1):
        now, amount = self._clock.now, min(amount, burst)
        tokens, then = self._marks.get(("bucket", bucket), (burst, now))
        tokens = min(burst, tokens + (now - then) * refill)
        if tokens < amount:
            return (amount - tokens) / refill
        self._marks["bucket", bucket] = tokens - amount, now
        return 0


def make_cluster(catalog=CATALOG, **timings):
    """It has no rate limits, and a Deployment's pods are numbered: web-0, web-1 and so on."""
    cluster = SimulatedCluster(Clock(), catalog, Timings(scheduler_qps=1e6, controller_qps=1e6, **timings))
    made = Counter()

    def number(pod):
        if owner_of(pod).get("kind") != "ReplicaSet":
            return pod
        app = owner_of(pod)["name"].rpartition("-")[0]
        made[app] += 1
        return merged(pod, {"metadata": {"name": f"{app}-{made[app] - 1}"}})

    cluster.api.pod_webhooks.append(number)
    return cluster


class Rig:
    def __init__(self, redis, cluster, handle=None, **settings):
        """`handle` can stand between tidepack and the cluster."""
        self.redis, self.cluster, self.api, self.ec2 = redis, cluster, cluster.api, cluster.ec2
        self.clock, self.settings, self.metrics = cluster.clock, PipelineSettings(**settings), MetricValues()
        self.queue, self._marks = Queue(self.clock), {}
        self._client = InProcessClient(self.clock, handle or cluster.handle)
        self.paces_batcher = False  # most tests run it several times at one instant
        self.context = self.worker()
        self.store = self.context.store
        self.attach()

    def worker(self):
        """What another process would have: leases, a view and a planner of its own."""
        store = self.new_store()
        return CloudContext(
            settings=self.settings,
            store=store,
            queue=self.queue,
            clock=self.clock,
            view=ClusterView(store),
            planner=Planner(self.settings),
            metrics=self.metrics,
            cluster=KubeCluster(self._client),
            cloud=SimulatedCloud(self._client),
        )

    def new_store(self):
        return Store(Keyspace(self.redis, "tidepack", 50_000), self.clock, self._marks)

    # The watcher's part

    def new_mirror(self):
        return Mirror(self.store.keys)

    def attach(self):
        self.mirror, self._hints, self._read = self.new_mirror(), Hints(), {}

    def empty_redis(self):
        self.redis.flushall()
        self._marks.clear()
        self.queue.waiting.clear()

    def sync(self):
        """Brings the mirror up to date, and sends the hints. True if anything had changed."""
        relisting = not self._read
        for kind in _MIRRORED:
            resource, present = RESOURCES[kind], set()
            for document in self.objects(resource.plural):
                version = document["metadata"]["resourceVersion"]
                if version not in self._read:
                    self._read[version] = resource.key(decode({"metadata": document["metadata"]}, Object).metadata)
                    self._set(kind, self._read[version], resource.read(document))
                present.add(self._read[version])
            for key in set(self.mirror.keys_of(kind)) - present:
                self._set(kind, key, None)
        for kind in (Kind.KARPENTER_POOL, Kind.PROBLEM) if relisting else ():
            for key in list(self.mirror.keys_of(kind)):
                self._set(kind, key, None)
        changed = bool(self.mirror.unsent)
        self.mirror.flush(600)
        for task, *ids in self._hints.take():
            self.queue.send(task, *ids)
        return changed

    def _set(self, kind, key, value):
        if self.mirror.set(kind, key, b"" if value is None else encode(value)):
            self._hints.note(kind, key, value)

    # The cluster's part

    def objects(self, plural):
        return list(self.api[plural].items.values())

    def load(self, *documents):
        """Creates them and lets the cluster react. No stage runs."""
        self.cluster.load(documents)
        self.step()

    def step(self):
        self.clock.run(0)
        return self.sync()

    def patch(self, plural, key, patch):
        self.api[plural].patch(key, patch)
        self.sync()

    def events(self, reason):
        return [(e["involvedObject"]["name"], e["message"]) for e in self.objects("events") if e["reason"] == reason]

    def bound(self):
        pods = (pod for pod in self.objects("pods") if not is_daemon(pod))
        return {pod["metadata"]["name"]: node_of(pod) for pod in pods if node_of(pod)}

    def launched(self):
        return [machine.instance.instance_type for machine in self.ec2.machines.values()]

    # The workers' part

    def call(self, task, *ids, **ports):
        """One delivery, with any of the worker's ports swapped."""
        if not self.paces_batcher:
            self._marks.pop("batcher", None)
        return run_stage(replace(self.context, **ports), task, *ids)

    def run(self, seconds=0, *, without=(), deliveries=1):
        """Delivers all that falls due in that time. The tasks in `without` stay in the queue."""
        end = self.clock.now + seconds
        for _ in range(2000):
            changed = self.step()
            ready = [message for message in self.queue.waiting if message.due <= end and message.task not in without]
            if not ready and not changed:
                self.clock.now = end
                return
            if ready and (not changed or min(ready).due <= self.clock.now):
                message = min(ready, key=lambda message: message.due)
                self.queue.waiting.remove(message)
                self.clock.now = max(self.clock.now, message.due)
                for _ in range(deliveries):
                    self.call(message.task, *message.ids)
        raise AssertionError(f"the stages never come to rest: {self.queue.waiting[:5]}")

    def sweep(self, after=0, **options):
        """Waits, sweeps, and sees the work through."""
        self.clock.now += after
        self.call(Task.SWEEP)
        self.run(2, **options)

    def close(self, *documents):
        """Loads them, and returns the batches that their windows close into, unpacked."""
        self.load(*documents)
        self.run(1.5, without=(Task.PACK, Task.LAUNCH, Task.BIND))
        return self.queue.take(Task.PACK)

    # What tidepack holds

    @property
    def state(self):
        with self.context.view.current(restoring=True) as state:
            return state

    def assignments(self):
        state = self.state
        return {state.pods[uid].name: assignment for uid, assignment in state.assignments.items()}

    def batches(self):
        return sorted((batch.pool, batch.pods, batch.why) for batch in self.state.batches.values())

    def confirmations(self):
        return list(self.store.all_confirmations())

    def counted(self, metric, *labels):
        return self.metrics.get(metric.key(*labels), 0)


class Tampered:
    """A port with something done just before or after the first call of one method."""

    def __init__(self, port, method, *, before=None, after=None):
        self._port, self._method, self._hooks = port, method, (before, after)

    def __getattr__(self, name):
        found = getattr(self._port, name)
        if name != self._method or not any(self._hooks):
            return found
        (before, after), self._hooks = self._hooks, ()

        def call(*args, **kwargs):
            if before:
                before()
            result = found(*args, **kwargs)
            if after:
                after()
            return result

        return call


def crash():
    raise Crash


def start(redis, *documents, **settings):
    """A rig that has its catalog and node class. With no documents it has one pool, `general`."""
    rig = Rig(redis, make_cluster(boot_seconds=0), **settings)
    rig.load(workloads.node_class(), *(documents or [workloads.pool()]))
    rig.call(Task.BATCH)
    rig.run()
    return rig
