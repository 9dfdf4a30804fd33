"""Steers pods towards the target layout with soft taints and deletion costs, and lifts both when steering is off."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tidepack.model.base import InputError, counted
from tidepack.model.disruption import NodeTarget
from tidepack.model.nodes import Node
from tidepack.model.records import Kind
from tidepack.model.steering import STEERED, SteeringRefusal
from tidepack.planning.disruption.deletion_costs import cost_changes, cost_removals
from tidepack.ports.cluster import Cluster
from tidepack.ports.errors import BusyError, ConflictError, OutageError
from tidepack.ports.store import Change
from tidepack.stages import scope
from tidepack.stages.context import ClusterContext, log
from tidepack.stages.disruption.soft_taints import set_surplus_taints, wrong_taints
from tidepack.stages.metrics import Metric
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState

_FIRST_BACKOFF, _LONGEST_BACKOFF = 30, 600  # seconds for which an object is left alone after a refusal; it doubles
_MIRROR_LAG = 60  # seconds after which a mark that was written would surely show in the mirror
_NO_PERMISSION = ('cannot get resource "pods"', 'cannot patch resource "pods"')  # as RBAC words it
_GRANT_IT = (
    "the launch workers may not get and patch its pods. The chart grants that while settings.deletionCosts is on. "
    "With it off, `tidepack release --only deletion-costs` removes the costs that are left"
)


class _Write(NamedTuple):
    kind: str  # node or pod
    name: str  # with its namespace, if it has one
    owner: str  # shared by objects that a policy is likely to treat alike
    send: Callable[[], object]

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def widest_key(self) -> str:
        """RBAC grants pods by namespace."""
        return f"namespace/{self.name.partition('/')[0]}" if self.kind == "pod" else self.key


def may_need_steering(state: ClusterState, settings: PipelineSettings, targets: Mapping[str, NodeTarget]) -> bool:
    if settings.dry_run:
        return STEERED in state.notes
    if state.steering_refusals or any(_wrong_taints(state, settings, targets)):
        return True
    return _writes_costs(state, settings) or any(pod.our_deletion_cost for pod in state.pods.values())


def steer(context: ClusterContext) -> str:
    """What does not fit in the rate or the lease is left to the task that the next scan sends."""
    with context.lease(Task.STEER) as held:
        if not held:
            return ""
        now, dry_run = context.clock.time(), context.settings.dry_run
        stop = now + context.settings.task_deadline_seconds / 2
        with context.view.current() as state:
            steered, known = state.notes.get(STEERED), dict(state.steering_refusals)
            # A dry run takes back its own installation's marks. Any others belong to the one that is in charge.
            writes = [] if dry_run and steered is None else list(_writes(context.cluster, state, context.settings))
        if writes and not dry_run:
            context.apply([Change(Kind.NOTE, STEERED, steered, str(now))])
        elif dry_run and steered and not writes and now > float(steered) + _MIRROR_LAG:
            context.apply([Change(Kind.NOTE, STEERED, steered, None)])
        needed = {key for write in writes for key in (write.key, write.widest_key)}
        refusals = {key: refusal for key, refusal in known.items() if key in needed}
        written = _send(context, writes, refusals, stop)
        changed = (key for key in known | refusals if known.get(key) != refusals.get(key))
        context.apply([Change(Kind.STEERING_REFUSAL, key, known.get(key), refusals.get(key)) for key in changed])
    return f"patched {counted(written, 'object')}" if written else ""


def _writes_costs(state: ClusterState, settings: PipelineSettings) -> bool:
    return settings.deletion_costs and not (settings.dry_run or state.pause.disruption)


def _wrong_taints(
    state: ClusterState, settings: PipelineSettings, targets: Mapping[str, NodeTarget]
) -> Iterator[tuple[Node, int]]:
    steering = settings.soft_taints and not (settings.dry_run or state.pause.disruption)
    return wrong_taints(state, targets if steering else None)


def _writes(cluster: Cluster, state: ClusterState, settings: PipelineSettings) -> Iterator[_Write]:
    for node, rank in _wrong_taints(state, settings, state.node_targets):
        yield _Write("node", node.name, node.name, partial(set_surplus_taints, cluster, node, rank))
    in_scope, steering = partial(scope.in_scope, state, settings), _writes_costs(state, settings)
    for pod, cost in cost_changes(state, in_scope) if steering else cost_removals(state.pods.values()):
        yield _Write("pod", pod.key, pod.shape.workload, partial(cluster.set_deletion_cost, pod, cost))


def _send(context: ClusterContext, writes: Sequence[_Write], refusals: dict[str, SteeringRefusal], stop: float) -> int:
    """Returns how many were made, and brings `refusals` up to date."""
    rate, written = context.settings.steering_writes_per_minute, 0
    # Refused objects and their siblings come last, so they get only the part of the rate that nothing else needs.
    doubtful = {write.owner for write in writes if write.key in refusals or write.widest_key in refusals}
    for write in sorted(writes, key=lambda write: write.owner in doubtful):
        now, own_keys = context.clock.time(), (write.key, write.widest_key)
        if any(key in refusals and now < refusals[key].until for key in own_keys):
            continue
        if now > stop or context.store.take("steering", max(rate / 6, 1), rate / 60):
            break
        try:
            write.send()
        except ConflictError:  # the object has changed, and the next task reads it again
            continue
        except (OutageError, InputError) as error:
            _note_refusal(refusals, write, error, context.clock.time())
            if isinstance(error, BusyError):  # it may be this object's webhook, or an API server that needs a rest
                break
        else:
            written += 1
            context.metrics.count(Metric.STEERING_WRITES, write.kind)
            for key in own_keys:
                refusals.pop(key, None)
    return written


def _note_refusal(refusals: dict[str, SteeringRefusal], write: _Write, error: Exception, now: float) -> None:
    forbidden = any(words in str(error) for words in _NO_PERMISSION)
    key, reason = (write.widest_key, _GRANT_IT) if forbidden else (write.key, str(error))
    failures = refusals[key].failures + 1 if key in refusals else 1
    wait = min(_FIRST_BACKOFF * 2 ** min(failures - 1, 12), _LONGEST_BACKOFF)
    refusals[key] = SteeringRefusal(reason, now + wait, failures)
    log.warning("a steering patch was refused", object=key, why=reason)
