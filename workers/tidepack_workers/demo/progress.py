"""What the demo shows: figures from the simulator's own books, and the pipeline's story from its logs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tidepack.adapters.sim.cluster import SimulatedCluster
from tidepack.model.base import counted
from tidepack.stages.tasks import Task


class Figures(NamedTuple):
    pods: int
    bound: int
    nodes: int
    instances: int
    cost: float
    fleet_calls: int
    capacity_errors: int
    evictions: int
    leaked: int
    launched_twice: int
    settled: bool  # every claim is ready, and every instance is a node

    def __str__(self) -> str:
        closed = f" ({self.instances - self.nodes} booting or draining)" if self.instances > self.nodes else ""
        nodes = f"{counted(self.instances, 'node')}{closed}"
        return f"{self.bound:,} of {counted(self.pods, 'pod')} bound, {nodes}, ${self.cost:,.2f}/h"


def figures(cluster: SimulatedCluster) -> Figures:
    state, machines, running = cluster.state, cluster.machines, cluster.machines.running()
    statuses = [claim.get("status", {}) for claim in cluster.objects["nodeclaims"].items.values()]
    claimed = {status.get("instanceID") for status in statuses}
    unborn = sum(max(workload.replicas - len(workload.pods), 0) for workload in cluster.workloads.values())
    nodes = sum(node.ready and not node.cordoned for node in state.nodes.values())
    ready = all(status.get("phase") == "Ready" and "removalReason" not in status for status in statuses)
    return Figures(
        pods=len(state.pods) + unborn,
        bound=sum(map(len, state.pods_on.values())),
        nodes=nodes,
        instances=len(running),
        cost=sum(box.price for box in running),
        fleet_calls=machines.fleet_calls,
        capacity_errors=machines.capacity_errors,
        evictions=cluster.evictions,
        leaked=sum(box.instance.id not in claimed for box in running),
        launched_twice=machines.launched_twice,
        settled=ready and nodes == len(running),
    )


class Story:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[Path, int] = {}
        self.batches: list[int] = []

    def news(self) -> Iterator[str]:
        for entry in sorted(self._entries(), key=lambda entry: str(entry.get("timestamp"))):
            event = str(entry.get("event"))
            if event == "batch closed":
                self.batches.append(int(str(entry["pods"])))
                yield f"batch {entry['batch']} closed ({entry['why']}) with {counted(self.batches[-1], 'pod')}"
            elif event == "launch failed":
                yield f"no launch for {entry['claim']}: {entry['code']}; its pods are packed again"
            elif entry.get("reason") == "NeverRegistered":
                yield f"{entry['claim']} never registered; its pods are packed again"
            elif event.startswith("batch ") or (entry.get("task") == Task.DISRUPT and "reason" in entry):
                yield event

    def _entries(self) -> Iterator[dict[str, object]]:
        for path in self._folder.glob("*.log"):
            with path.open("rb") as log:
                log.seek(self._read.get(path, 0))
                whole = log.read().rpartition(b"\n")[0]
            self._read[path] = self._read.get(path, 0) + len(whole) + bool(whole)
            yield from (
                json.loads(line) for line in whole.splitlines() if line.startswith(b"{") and line.endswith(b"}")
            )
