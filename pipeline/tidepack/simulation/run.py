"""Plays a scenario against tidepack in virtual time."""

from collections.abc import Callable
from random import Random

from tidepack.manifests.common import Document
from tidepack.model import labels as keys
from tidepack.model.catalog import Catalog
from tidepack.simulation.apiserver.pods import is_active, node_of
from tidepack.simulation.apiserver.storage import key_of, owner_of, uid_of
from tidepack.simulation.autoscaler.faults import NO_FAULTS, FaultRates, Faults
from tidepack.simulation.autoscaler.workers import Autoscaler
from tidepack.simulation.availability import Restarts, SingleNodeShare
from tidepack.simulation.buffer_judge import BufferJudge
from tidepack.simulation.clock import VirtualClock
from tidepack.simulation.cloud.capacity_reservations import check_declared
from tidepack.simulation.cluster import SimulatedCluster
from tidepack.simulation.events import Manifests
from tidepack.simulation.gang_judge import GangJudge
from tidepack.simulation.history import History
from tidepack.simulation.judge import Invariant, Judge
from tidepack.simulation.move_bills import MoveBills
from tidepack.simulation.reservation_judge import judge_reservations
from tidepack.simulation.scenario import Event, Scenario
from tidepack.simulation.static_judge import StaticPoolJudge
from tidepack.simulation.writes import Writes
from tidepack.stages.settings import PipelineSettings

_PROGRESS_SECONDS = 10


class Simulation:
    """The scenario must have been through `reader.prepare`."""

    def __init__(
        self,
        scenario: Scenario,
        catalog: Catalog,
        settings: PipelineSettings,
        seed: int = 0,
        fault_rates: FaultRates = NO_FAULTS,
        fault_seed: int = 0,
    ) -> None:
        self.scenario, self.clock = scenario, VirtualClock()
        self.cluster = cluster = SimulatedCluster(self.clock, catalog, scenario.timings, seed)
        self.history, self.judge = History(cluster.api), Judge(cluster, settings.limits)
        BufferJudge(cluster, self.judge, settings.min_priority)
        StaticPoolJudge(cluster, self.judge)
        self.single_node_share = SingleNodeShare(cluster.api, scenario.warm_up_seconds)
        self.restarts, self.writes = Restarts(cluster.api), Writes(cluster.api, scenario.warm_up_seconds)
        GangJudge(cluster.api, self.judge)
        self.faults = Faults(cluster, fault_rates, fault_seed)
        self.autoscaler = Autoscaler(cluster, settings, self.faults, seed)
        MoveBills(self.autoscaler, self.clock, self.judge)
        self._random, self._manifests = Random(f"events {seed}"), Manifests(scenario.objects)
        self._run_seconds: dict[str, float] = {}  # by the UID of a pod or a Job
        cluster.api.pods.observers.append(self._on_pod)
        check_declared(scenario.capacity_reservations, catalog)
        for reservation in scenario.capacity_reservations:
            cluster.ec2.reservations.declare(reservation)
        if scenario.capacity_reservations:
            judge_reservations(cluster, self.judge)
        cluster.load(scenario.objects)
        for event in scenario.events:
            self.clock.after(event.at, self._play, event)

    def run(self, advance: Callable[[float], None] = lambda share: None) -> None:
        """Runs to the scenario's end. `advance` is told the share that is done."""
        while (left := self.scenario.seconds - self.clock.elapsed) > 1e-6:
            self.clock.run(min(left, _PROGRESS_SECONDS))
            advance(self.clock.elapsed / self.scenario.seconds)
        self.judge.check_overdue()
        for moment, task, error in self.autoscaler.errors:
            self.judge.report(Invariant.TASK_FAILED, task.value, error, moment)

    def _play(self, event: Event) -> None:
        if event.interrupt is not None:
            ec2 = self.cluster.ec2
            spot = [name for name, machine in ec2.running.items() if machine.request.capacity_type == keys.SPOT]
            for name in self._random.sample(spot, min(event.interrupt, len(spot))):
                ec2.interrupt(name)
            return
        identity, manifest = self._manifests.take(event)
        if manifest is None or event.run:  # a run under a name that is still in use starts afresh
            self.cluster.delete(*identity)
        if manifest is not None:
            stored = self.cluster.apply(manifest)
            if event.seconds is not None:
                self._run_seconds[uid_of(stored)] = event.seconds
                self._on_pod(None, stored if stored["kind"] == "Pod" else None)

    def _on_pod(self, old: Document | None, new: Document | None) -> None:
        if new and node_of(new) and not (old and node_of(old)):
            seconds = self._run_seconds.get(owner_of(new).get("uid") or uid_of(new))
            if seconds is not None:
                self.clock.after(seconds, self._finish, new)

    def _finish(self, pod: Document) -> None:
        api = self.cluster.api
        current = api.pods.items.get(key_of(pod))
        if current and uid_of(current) == uid_of(pod) and is_active(current):
            if owner_of(pod):
                api.pods.patch(key_of(pod), {"status": {"phase": "Succeeded", "conditions": []}})
            else:
                api.delete_pod(key_of(pod))
