"""Beat, the queue and the workers. A task takes time only for its calls and sleeps, and never waits for a worker."""

import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from random import Random
from typing import Self

from tidepack.adapters.kube.cluster import KubeCluster
from tidepack.model.records import Kind
from tidepack.planning.planner import Planner
from tidepack.ports.cloud import Cloud
from tidepack.ports.store import Change, CommitGuards, CommitResult, Store
from tidepack.simulation.autoscaler.client import InProcessClient
from tidepack.simulation.autoscaler.faults import Faults
from tidepack.simulation.autoscaler.store import MemoryStore
from tidepack.simulation.autoscaler.watcher import SimulatedWatcher
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cloud.port import SimulatedCloud
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.stages.context import CloudContext
from tidepack.stages.metrics import MetricValues
from tidepack.stages.runner import run_task
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task, periods
from tidepack.stages.view import ClusterView
from tidepack.state.cluster import ClusterState

_DELIVERY_SECONDS = 0.01
_STALLING = (Kind.POD, Kind.NODE, Kind.NODE_CLAIM, Kind.DISRUPTION_BUDGET)


class _LockedView(ClusterView):
    """The real view's lock keeps other threads out, but all simulated tasks run on one thread."""

    def __init__(self, store: Store, clock: VirtualClock) -> None:
        super().__init__(store)
        self._virtual_clock = clock

    @contextmanager
    def current(self, *, restoring: bool = False) -> Iterator[ClusterState]:
        with self._virtual_clock.atomic(), super().current(restoring=restoring) as state:
            yield state


class _CrashingStore(MemoryStore):
    def __init__(self, clock: VirtualClock, faults: Faults) -> None:
        super().__init__(clock)
        self._faults = faults

    def commit(self, epoch: str, changes: Sequence[Change], guards: CommitGuards | None = None) -> CommitResult:
        result = super().commit(epoch, changes, guards)
        self._faults.after_effect()
        return result

    def apply(self, epoch: str, changes: Sequence[Change]) -> list[bool]:
        made = super().apply(epoch, changes)
        self._faults.after_effect()
        return made


class Autoscaler:
    """One tidepack installation on a simulated cluster. It is its own queue."""

    def __init__(self, cluster: SimulatedCluster, settings: PipelineSettings, faults: Faults, seed: int = 0) -> None:
        self._clock = clock = cluster.clock
        self._faults, self._random = faults, Random(f"tasks {seed}")
        self.tasks_run = Counter[Task]()
        self.errors: list[tuple[float, Task, str]] = []  # exceptions that no stage expects
        self.store = store = _CrashingStore(clock, faults)
        self.watcher = SimulatedWatcher(cluster.api, store, self)
        client = InProcessClient(clock, faults.handle)
        self.context = CloudContext[Cloud](
            settings=settings,
            store=store,
            queue=self,
            clock=clock,
            view=_LockedView(store, clock),
            planner=Planner(settings),
            random=Random(f"ids {seed}"),
            cluster=KubeCluster(client),
            cloud=SimulatedCloud(client, settings.reserved_enis),
        )
        for task, seconds in periods(settings, interruptions=True).items():
            # Beat has been running for a while when the scenario starts, so the seed sets each task's phase.
            clock.after(self._random.uniform(0, seconds), self._beat, task, seconds)
        faults.on_crash = self._replace_worker
        faults.repeat("storeWipes", faults.rates.wipes_per_hour, self.wipe_store)
        faults.repeat("staleWatches", faults.rates.stale_watches_per_hour, self._stall_watch)

    def send(self, task: Task, *ids: str, delay: float = 0) -> None:
        for late in self._faults.deliveries():
            self._clock.spawn(_DELIVERY_SECONDS + delay + late, partial(self._run, self.store.epoch, task, *ids))

    def together(self) -> nullcontext[Self]:
        return nullcontext(self)

    def backed_up(self) -> set[Task]:
        return set()

    def wipe_store(self) -> None:
        self.store.wipe()
        self.watcher.restart()

    def _beat(self, task: Task, seconds: float) -> None:
        self.send(task)
        self._clock.after(seconds, self._beat, task, seconds)

    def _run(self, epoch: str, task: Task, *ids: str) -> None:
        if epoch != self.store.epoch:  # the broker is the same Redis, so its messages were lost too
            return
        self.tasks_run[task] += 1
        try:
            run_task(replace(self.context, metrics=MetricValues()), task, *ids)
        except Exception as error:  # Celery logs it and goes on, and so does the simulation
            place = traceback.extract_tb(error.__traceback__)[-1]
            self.errors.append((self._clock.elapsed, task, f"{error!r} in {place.name}, line {place.lineno}"))

    def _replace_worker(self) -> None:
        self.context = replace(self.context, view=_LockedView(self.store, self._clock))

    def _stall_watch(self) -> None:
        self.watcher.stall(self._faults.random.choice(_STALLING), self._faults.delay())
