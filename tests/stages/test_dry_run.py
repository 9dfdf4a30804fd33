"""In a dry run, no task changes the cluster or the cloud, whatever an earlier run has left unfinished."""

import pytest

from benchmarks.workloads import deployment, pod
from tidepack.model.disruption import CommandStep
from tidepack.stages.dry_run import DryRunError, without_effects
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task

CLOUD_READS = {"catalog", "zones", "instances", "status-checks", "zonal-shifts"}


def leave_work_unfinished(rig):
    """A move with a tainted node, a deleted node, a node to register, a claim to launch, and a notice."""
    rig.load(deployment("web", 1, "1500m"))
    rig.run(2)
    rig.patch("nodepools", "general", {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})
    rig.clock.now += 600
    rig.call(Task.REFRESH)
    rig.call(Task.DISRUPT)
    rig.run(1, without=[Task.LAUNCH])
    assert [command.step for command in rig.state.commands.values()] == [CommandStep.WAITING]
    rig.queue.waiting.clear()
    for name, stop_before in (("deleted", ()), ("unregistered", (Task.BIND,)), ("unlaunched", (Task.LAUNCH,))):
        rig.load(pod(name, "7"))
        rig.run(2, without=[Task.MOVE, Task.ANNOUNCE, *stop_before])
        rig.queue.waiting = [message for message in rig.queue.waiting if message.task is Task.ANNOUNCE]
    rig.api.nodes.delete(rig.bound()["deleted"])
    rig.ec2.interrupt(next(iter(rig.ec2.running)))
    rig.sync()


def deliver_every_task(rig, settings):
    state = rig.state
    arguments = {
        "": [()],
        "batch": [(name,) for name in state.batches] or [("1",)],
        "attempt": [(claim.attempt.token,) for claim in state.claims.values()],
        "claim": [(name,) for name in state.claims],
        "move": [(name,) for name in state.commands],
        "pod": [(uid,) for uid in state.pods],
        "pool": [(name,) for name in state.pools],
        "events": [(name,) for name in rig.queue.take(Task.ANNOUNCE)],
    }
    for task in Task:
        assert arguments[task.spec.argument], f"nothing is left for {task}"
        for ids in arguments[task.spec.argument]:
            rig.call(task, *ids, settings=settings)


@pytest.mark.parametrize("dry_run", [True, False])
def test_unfinished_work_leads_to_writes_only_without_it(rig, dry_run):
    leave_work_unfinished(rig)
    calls = set()
    rig.api.request_hooks.append(lambda request: request.method == "GET" or calls.add(request.plural))
    rig.ec2.request_hooks.append(lambda action, body: calls.add(action))
    deliver_every_task(rig, PipelineSettings(dry_run=dry_run))
    if dry_run:
        assert calls <= CLOUD_READS
    else:
        assert calls >= {"launch", "notices", "nodes", "nodeclaims", "events"}


@pytest.mark.parametrize("port", ["cluster", "cloud"])
def test_a_method_that_a_port_gains_is_refused(rig, port):
    with pytest.raises(DryRunError, match="added_later"):
        getattr(without_effects(rig.context), port).added_later()
