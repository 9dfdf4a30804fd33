"""Builds running clusters from manifests, and asks a scan about them."""

from datetime import UTC, datetime

from benchmarks.running import parse
from benchmarks.workloads import node_class
from tests.planning import support
from tests.planning.support import CAPACITY, POOL, SAMPLE, TYPE, A, L, M, S, manifest
from tidepack.model.assignments import AssignmentPhase, PodAssignment
from tidepack.model.disruption import SURPLUS_RANK, NodeTarget, PauseState
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim, Phase
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.disruption.scan import DisruptionScan
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.state.cluster import ClusterState

NOW = datetime(2026, 7, 6, 12, tzinfo=UTC).timestamp()  # a Monday
_SIZES = {S: ("1930m", "6903Mi"), M: ("3920m", "14162Mi"), L: ("7910m", "29317Mi")}
_DEFAULTS = Thresholds(0.05, 0.01)


def pool(name="general", *, budgets=({"nodes": "100%"},), policy="WhenEmptyOrUnderutilized", after="0s", **more):
    disruption = {"budgets": list(budgets), "consolidationPolicy": policy, "consolidateAfter": after}
    return support.pool(name, disruption=disruption, **more)


def pod(name, on, cpu="100m", *, app="", ready=True, owned=True, annotations=None, **spec):
    made = support.running(name, on, app or name, cpu, **spec)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app or name, "uid": "1", "controller": True}
    made["metadata"] |= {"ownerReferences": [owner] if owned else [], "annotations": annotations or {}}
    return made | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}}


def node(name, kind, *loads, pool="general", capacity="on-demand", zone=A, annotations=None):
    """The node, and a pod for each amount of CPU."""
    made = support.node(name, zone, *_SIZES[kind], labels={TYPE: kind, POOL: pool, CAPACITY: capacity})
    made["spec"]["providerID"], made["metadata"]["annotations"] = name, annotations or {}
    return [made, *(pod(f"{name}-{number}", name, cpu) for number, cpu in enumerate(loads))]


def pdb(app, name="", *, allowed=None, **spec):
    """With `allowed`, it has the status that its controller would write."""
    spec = {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": 1} | spec
    status = {} if allowed is None else {"status": {"disruptionsAllowed": allowed}}
    return manifest("PodDisruptionBudget", name or app, "policy/v1", namespace="default", spec=spec, **status)


def flat(*objects):
    return [found for entry in objects for found in (entry if isinstance(entry, list) else [entry])]


def claim_for(state, node, created):
    owner = state.pools[node.labels[POOL]]
    return NodeClaim(
        node.name,
        owner.name,
        owner.node_class,
        node.labels[support.ZONE],
        node.labels[CAPACITY],
        (node.labels[TYPE],),
        LaunchAttempt("", ()),
        0,
        node.labels,
        node.capacity,
        node.allocatable,
        pool_hash=owner.template_hash,
        class_hash=state.node_classes[owner.node_class].launch_hash,
        phase=Phase.READY,
        provider_id=node.provider_id,
        created=created,
        initialized=created,
    )


def cluster(*objects, catalog=SAMPLE, waiting=(), settled=True):
    """Each node has a NodeClaim of its name, an hour old, and the pods named in `waiting` are in a window.

    Without a pool among the objects, there is one of S, M and L.
    """
    objects = flat(*objects)
    objects.append(node_class())
    if all(found["kind"] != "NodePool" for found in objects):
        objects.append(pool())
    state = ClusterState([*parse(objects), (Kind.CATALOG, ONLY, catalog)])
    for found in state.nodes.values():
        state.set(Kind.NODE_CLAIM, found.name, claim_for(state, found, NOW - 3600))
    if settled:
        settle(state)
    for uid in [found.uid for found in state.pods.values() if found.name in waiting]:
        state.set(Kind.ASSIGNMENT, uid, PodAssignment(AssignmentPhase.WINDOW, "general", NOW))
    return state


def settle(state):
    """As if the layout had lasted for a month, so that any saving repays its restarts."""
    for name in state.claims:
        state.set(Kind.NODE_TARGET, name, NodeTarget(NOW - 30 * 24 * 3600, SURPLUS_RANK))


def decide(state, *, now=NOW, number=0, planner=None, paused=None, **thresholds):
    """The decision, if any, and why each node stays. The statuses are stored, as a worker would."""
    thresholds = _DEFAULTS._replace(**thresholds)
    scan = DisruptionScan(state, planner or Planner(Policy()), thresholds, paused or PauseState(), now, number)
    decision = scan.choose()
    for name, status in scan.statuses().items():
        state.set(Kind.DISRUPTION_STATUS, name, status)
    return decision, {name: status.kept for name, status in scan.statuses().items() if status.kept}


def move(state, **options):
    """The reason, the nodes that go and the types that come; or None."""
    decision, _ = decide(state, **options)
    if decision is None:
        return None
    sources, new = decision.proposal.sources, decision.proposal.plan.nodes
    return decision.reason, sorted(source.name for source in sources), sorted(found.types[0] for found in new)
