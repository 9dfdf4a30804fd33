"""Plays a schedule in the simulator. Beside its judge, this checks that the cluster settles and can be emptied."""

import contextlib
import io
from functools import cache
from typing import NamedTuple

from benchmarks import catalogs
from tests.surge.support import is_detached
from tidepack.adapters.kube.migration import MigrationApi
from tidepack.manifests.files.catalog import make_catalog, read_catalog
from tidepack.model.base import InputError
from tidepack.ports.errors import OutageError
from tidepack.simulation.apiserver.pods import is_active, is_daemon, node_of
from tidepack.simulation.apiserver.storage import uid_of
from tidepack.simulation.autoscaler.client import InProcessClient
from tidepack.simulation.reader import prepare
from tidepack.simulation.run import Simulation
from tidepack.stages.settings import PipelineSettings
from tidepack_workers.cli.migrate.command import Options, migrate

PATIENCE = 3600  # seconds; it is longer than any back-off that a few failures in a row earn
_STEP = 20
# Idle sweeps and scans are most of a small run's time, so they are rarer here.
_SETTINGS = {"sweep_seconds": 5, "disruption_seconds": 20}
_FAMILIES = ("c5", "m5", "r5", "g4dn")
_WANTS_NODES = ("Deployment", "StatefulSet", "Job", "PodDisruptionBudget", "CapacityBuffer")


class Problem(NamedTuple):
    name: str
    message: str


@cache
def catalog():
    types = [kind for kind in read_catalog(None).types if kind.name.partition(".")[0] in _FAMILIES]
    return catalogs.with_spot_prices(make_catalog(types))


def play(schedule):
    """Returns the first thing that goes wrong, or None."""
    scenario = prepare(schedule.scenario, f"seed {schedule.seed}").scenario
    settings = PipelineSettings(**_SETTINGS | schedule.settings)
    run = Simulation(scenario, catalog(), settings, schedule.seed, schedule.rates, schedule.fault_seed)
    if schedule.migrate_at is not None:
        run.clock.spawn(schedule.migrate_at, lambda: _migrate(run))
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            run.run()
            run.faults.stop()
            if problem := _wait(run, _unsettled):
                return problem
            _remove_workloads(run)
            return _wait(run, _left_over)
    finally:
        run.clock.close()


def _migrate(run):
    # It refuses a pool that is not ready, and may give up on a node. Neither is harm.
    with contextlib.suppress(InputError, OutageError):

        def handle(method, path, body, query):
            return {} if query.get("dryRun") else run.cluster.handle(method, path, body, query)

        migrate(MigrationApi(InProcessClient(run.clock, handle)), run.clock, Options(yes=True, as_json=True))


def _wait(run, problems):
    deadline = run.clock.elapsed + PATIENCE
    while True:
        run.run()  # the scenario is over, so this only collects the judge's findings
        for found in run.judge.violations:
            return Problem(found.invariant, f"at {found.at:.0f} s: {found.subject}: {found.message}")
        problem = next(problems(run), None)
        if problem is None or run.clock.elapsed > deadline:
            return problem
        run.clock.run(_STEP)


def _unsettled(run):
    api = run.cluster.api
    for key, pod in api.pods.items.items():
        if is_active(pod) and not is_daemon(pod) and not node_of(pod):
            yield Problem("PodPending", f"{key}: {run.judge.refusals.get(uid_of(pod), 'no reason was given')}")
        if is_detached(pod):
            yield Problem("PodDetached", key)
    for name, node in api.nodes.items.items():
        if "tidepack.dev/hold" in node["metadata"].get("annotations", {}):
            yield Problem("NodeHeld", name)


def _remove_workloads(run):
    api = run.cluster.api
    for manifest in (
        *run.scenario.objects,
        *(event.run or event.apply or {"kind": ""} for event in run.scenario.events),
    ):
        if manifest["kind"] in _WANTS_NODES:
            run.cluster.delete(manifest["kind"], f"default/{manifest['metadata']['name']}")
    for name, pool in list(api["nodepools"].items.items()):
        if "replicas" in pool["spec"]:
            api["nodepools"].patch(name, {"spec": {"replicas": 0}})


def _left_over(run):
    for name, machine in run.cluster.ec2.running.items():
        yield Problem("InstanceLeft", f"{name} of NodeClaim {machine.claim}")
    for name in run.cluster.api["nodeclaims"].items:
        yield Problem("NodeClaimLeft", name)
