"""What the demo shows: figures from the simulator's own books, and the pipeline's story from its logs."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tidepack.model.base import counted
from tidepack.simulation.apiserver.pods import is_ready
from tidepack.simulation.apiserver.server import ApiServer
from tidepack.simulation.apiserver.storage import owner_of, uid_of
from tidepack.simulation.cluster import SimulatedCluster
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
    """The pods of DaemonSets are not counted."""
    api, ec2 = cluster.api, cluster.ec2
    statuses = [claim.get("status", {}) for claim in api["nodeclaims"].items.values()]
    claimed = {status.get("instanceID") for status in statuses}
    daemons = {key for owner in api["daemonsets"].items.values() for key in api.owned_pods[uid_of(owner)]}
    pods = len(api.pods.items) - len(daemons)
    nodes = sum(is_ready(node) and not node["spec"].get("unschedulable") for node in api.nodes.items.values())
    ready = all(status.get("phase") == "Ready" and "removalReason" not in status for status in statuses)
    launches = Counter(machine.claim for machine in ec2.machines.values())
    return Figures(
        pods=pods + _pods_to_come(api),
        bound=pods - len(api.pods_on[""].keys() - daemons),
        nodes=nodes,
        instances=len(ec2.running),
        cost=sum(machine.price for machine in ec2.running.values()),
        fleet_calls=ec2.fleet_calls,
        capacity_errors=ec2.capacity_errors,
        evictions=api.evictions,
        leaked=len(ec2.running.keys() - claimed),
        launched_twice=sum(count > 1 for count in launches.values()),
        settled=ready and nodes == len(ec2.running),
    )


def _pods_to_come(api: ApiServer) -> int:
    missing = 0
    for plural in ("deployments", "replicasets", "statefulsets", "jobs"):
        for workload in api[plural].items.values():
            if not owner_of(workload):  # a Deployment counts for its ReplicaSets
                missing += workload["spec"].get("parallelism" if plural == "jobs" else "replicas", 1)
            missing -= len(api.active_pods[uid_of(workload)])
    return max(missing, 0)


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
