"""What a disruption scan of a large cluster costs, and whether that cluster shrinks while pods keep arriving.

python -m benchmarks.scans [--nodes N --pods N | --cluster FILE] [--catalog CSV]

It runs the real scan stage on a store in memory. Without files, the cluster has 1,000 nodes and 20,000 pods.
"""

import argparse
import itertools
import json
import math
import statistics
import time
from pathlib import Path
from random import Random

from msgspec.structs import replace

from benchmarks import catalogs, workloads
from benchmarks.clusters import dealt_evenly
from benchmarks.running import parse
from tidepack.manifests.files.catalog import read_catalog
from tidepack.model import labels as keys
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim, Phase
from tidepack.model.nodeclasses import Image, ResolvedNodeClass, Subnet
from tidepack.model.nodes import Node
from tidepack.model.records import ONLY, RESTORED, Kind
from tidepack.planning.disruption.lasting_surplus import lasting_surplus
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.ports.store import Change
from tidepack.simulation.autoscaler.store import MemoryStore
from tidepack.simulation.clock import VirtualClock
from tidepack.stages.context import Context
from tidepack.stages.disruption.scan import scan
from tidepack.stages.provisioning.commit import guards
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.view import ClusterView
from tidepack.state.cluster import ClusterState
from tidepack_workers.logs import configure_logging
from tidepack_workers.tasks import tune_collector

NODES, PODS, SAMPLES = 1000, 20_000, 5
TRICKLE_SECONDS, TRICKLE_SCANS = 5, 6
PAUSE_SECONDS = 50  # between a move and the next scan


class Unsent:
    def send(self, task, *ids, delay=0):
        """No task but the scan runs here."""


class RacedStore(MemoryStore):
    """Lets another worker act between a scan's snapshot and each of its commits."""

    meanwhile = None

    def commit(self, epoch, changes, guards=None):
        if self.meanwhile and changes[0].kind is Kind.DISRUPTION_COMMAND:
            self.meanwhile()
        return super().commit(epoch, changes, guards)


class RunningCluster:
    def __init__(self, records, **settings):
        self.settings, self.clock, self._random = PipelineSettings(**settings), VirtualClock(), Random(0)
        self.store, self._numbers = RacedStore(self.clock), itertools.count()
        self.store.trusted, state = True, ClusterState(records)
        for record in (*records, *as_launched(state, self.clock.time() - 3600), (Kind.NOTE, RESTORED, "0")):
            self.store.put(*record)
        assert all(node.fullness <= 1 for node in state.state_nodes.values()), "the pods do not fit on the nodes"
        self._samples = [pod for pod in state.pods.values() if pod.movable]
        self.worker, self._packer = self.new_worker(), self.new_worker()

    def new_worker(self):
        """Its view is loaded, as an idle worker keeps it, but it has planned nothing."""
        view, planner = ClusterView(self.store), Planner(self.settings)
        with view.current():
            return Context(
                settings=self.settings, store=self.store, queue=Unsent(), clock=self.clock, view=view, planner=planner
            )

    def scan(self):
        """Returns the CPU seconds of the next periodic scan."""
        self.clock.run(self.settings.disruption_seconds)
        started = time.process_time()
        scan(self.worker)
        return time.process_time() - started

    def add_pod(self):
        """Plans one more replica of some workload onto existing room, as a pack worker would, and binds it."""
        packer, name = self._packer, f"trickle-{next(self._numbers)}"
        pod = replace(self._random.choice(self._samples), uid=name, name=name, node="", running=False, ready=False)
        with packer.view.current() as state:
            scheduling = packer.planner.prepare(state.snapshot(self.clock.time()), [pod])
            planned = plan(scheduling, PlanRequest([pod], launch=False), relax=True)
            for node in planned.existing:
                bound = replace(pod, node=node, running=True, ready=True)
                room = guards(scheduling, planned, packer.view.position, {})
                assert packer.commit([Change(Kind.POD, name, None, bound)], room).committed

    def carry_out_moves(self):
        """Starts the new nodes, puts each pod on its reserved room and removes the old nodes, all at once."""
        put = self.store.put
        with self._packer.view.current() as state:
            assert all(node.fullness <= 1 for node in state.state_nodes.values()), "a node is overbooked"
            moves = list(state.commands.values())
            for move in moves:
                for claim in (state.claims[name] for name in move.replacements):
                    name, labels = claim.name, claim.labels | {keys.HOSTNAME: claim.name}
                    node = Node(name, labels, claim.capacity, claim.allocatable, provider_id=name)
                    put(Kind.NODE, name, node)
                    put(Kind.PLANNED, name, None)
                    put(Kind.NODE_CLAIM, name, replace(_claim_of(state, node, self.clock.time()), move=move.id))
                for uid in move.pods:
                    put(Kind.POD, uid, replace(state.pods[uid], node=state.assignments[uid].node))
                    put(Kind.ASSIGNMENT, uid, None)
                for name in move.sources:
                    for pod in (pod for pod in state.pods_on[name].values() if pod.uid not in move.pods):
                        assert not pod.movable, "a pod has no reservation"
                        put(Kind.POD, pod.uid, None)
                    put(Kind.NODE, name, None)
                    put(Kind.NODE_CLAIM, name, None)
                put(Kind.DISRUPTION_COMMAND, move.id, None)
        return moves

    def size(self):
        with self._packer.view.current() as state:
            return f"{len(state.nodes):,} nodes at ${sum(node.price for node in state.state_nodes.values()):,.0f}/h"


def as_launched(state, when):
    """The records that there would be if tidepack had launched the nodes."""
    subnets = tuple(Subnet(zone, zone) for zone in workloads.ZONES)
    for name, found in state.node_classes.items():
        yield Kind.RESOLVED, name, ResolvedNodeClass(found.spec_hash, "", subnets, (), (Image("image", "amd64"),))
    for name, node in state.nodes.items():
        yield Kind.NODE_CLAIM, name, _claim_of(state, node, when)


def _claim_of(state, node, when):
    pool, zone = state.pools[node.labels[keys.POOL]], node.labels[keys.ZONE]
    return NodeClaim(
        name=node.name,
        pool=pool.name,
        node_class=pool.node_class,
        zone=zone,
        capacity_type=node.labels[keys.CAPACITY_TYPE],
        options=(node.labels[keys.INSTANCE_TYPE],),
        attempt=LaunchAttempt("", ()),
        price=0,
        labels=node.labels,
        capacity=node.capacity,
        allocatable=node.allocatable,
        pool_hash=pool.template_hash,
        class_hash=state.node_classes[pool.node_class].launch_hash,
        phase=Phase.READY,
        provider_id=node.provider_id,
        node=node.name,
        image="image",
        subnet=zone,
        created=when,
        initialized=when,
    )


def scan_times(records):
    """In a dry run, so that no move changes the cluster."""
    cluster = RunningCluster(records, dry_run=True)
    tune_collector()
    cluster.scan()
    cluster.clock.run(600)  # by now every kind of move would repay its restarts, so the scans try them all
    cluster.worker = cluster.new_worker()
    tune_collector()
    cold, laying_out = cluster.scan(), []
    while not lasting_surplus(cluster.worker.planner.trials).is_complete:
        laying_out.append(cluster.scan())
    unchanged, changed = [cluster.scan() for _ in range(SAMPLES)], []
    for _ in range(SAMPLES):
        cluster.add_pod()
        changed.append(cluster.scan())
    found = {"a worker's first": cold}
    if laying_out:
        found[f"the next {len(laying_out)}, which finish the layout, at most"] = max(laying_out)
    found[f"of an unchanged cluster (mean of {SAMPLES})"] = statistics.fmean(unchanged)
    found[f"after one new pod (median of {SAMPLES})"] = statistics.median(changed)
    return found


def trickle(records):
    """Every scan is overtaken by a new pod, and its further commits by one for each five CPU seconds that pass."""
    cluster, last = RunningCluster(records), 0
    tune_collector()

    def meanwhile():
        nonlocal last
        if time.process_time() > last + TRICKLE_SECONDS:
            cluster.add_pod()
            last = time.process_time()

    cluster.store.meanwhile = meanwhile
    print(f"With a new pod planned between each scan's snapshot and its commit, from {cluster.size()}:")
    for _ in range(TRICKLE_SCANS):
        last = -math.inf
        seconds = cluster.scan()
        summaries = [move.summary for move in cluster.carry_out_moves()]
        print(f"  {seconds:.1f} CPU s, {cluster.size()}: {summaries[0] if summaries else 'no move'}", flush=True)
        cluster.clock.run(PAUSE_SECONDS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cluster", type=Path, help="a List in JSON, with the pools, their classes, nodes and pods")
    parser.add_argument("--catalog", type=Path)
    parser.add_argument("--nodes", type=int, default=NODES)
    parser.add_argument("--pods", type=int, default=PODS)
    arguments = parser.parse_args()
    configure_logging("critical")
    catalog = read_catalog(arguments.catalog) if arguments.catalog else catalogs.broad()
    if arguments.cluster:
        records = [*parse(json.loads(arguments.cluster.read_bytes())["items"]), (Kind.CATALOG, ONLY, catalog)]
    else:
        size = "m5.8xlarge" if arguments.pods <= PODS / NODES * arguments.nodes else "m5.16xlarge"
        records = dealt_evenly(workloads.services(arguments.pods), arguments.nodes, catalog, size)
    nodes = sum(kind is Kind.NODE for kind, _, _ in records)
    print(f"A scan of {nodes:,} nodes, in CPU seconds:")
    for name, seconds in scan_times(records).items():
        print(f"  {seconds:5.2f}  {name}", flush=True)
    trickle(records)


if __name__ == "__main__":
    main()
