"""Keeps the catalog and the node classes' resolution fresh, and shows each object's state in its status."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tidepack.manifests.common import Document, format_time
from tidepack.model.nodeclasses import NodeClass, ResolvedNodeClass
from tidepack.model.records import Kind
from tidepack.model.resources import CPU, MEMORY, NODES, PRICE, Resources, format_resources
from tidepack.planning.capacity.limits import charge
from tidepack.planning.capacity.targets import pool_problem
from tidepack.ports.cloud import CatalogAndSupply, CatalogSource
from tidepack.ports.errors import OutageError
from tidepack.ports.store import Change
from tidepack.stages.context import CloudContext, ClusterContext, log
from tidepack.stages.metrics import Metric
from tidepack.stages.nodeclaim.class_faults import forgotten_faults, with_fault
from tidepack.stages.nodeclaim.interruption_costs import age_interruptions
from tidepack.stages.provisioning.karpenter import observe_lease
from tidepack.stages.status.capacity_reservations import class_reservations, refresh_reservations
from tidepack.stages.status.catalog import refresh_catalog
from tidepack.stages.status.commitments import commitment_statuses
from tidepack.stages.status.networks import network_changes
from tidepack.stages.status.overlays import overlay_statuses
from tidepack.stages.status.price_warnings import announce_price_warnings, price_conditions
from tidepack.stages.status.profiles import delete_unused_profiles
from tidepack.stages.status.supply import refresh_addresses, send_quota_reading, without_counts
from tidepack.stages.tasks import Task
from tidepack.state.cluster import ClusterState


def refresh(context: CloudContext[CatalogAndSupply]) -> str:
    with context.lease(Task.REFRESH) as held:
        if not held:  # the holder may have read the pools and classes before the change that this hint is about
            context.send_later(Task.REFRESH, delay=1)
            return ""
        with context.view.current() as state:
            classes, hashes = dict(state.node_classes), {name: r.spec_hash for name, r in state.resolved.items()}
        summaries = []
        refresh_reservations(context)  # first, so that no plan sees a class without its reservations
        # Every pending pod waits for a class that is new or has changed, so those do not wait for the others.
        changed = {name: own for name, own in classes.items() if hashes.get(name) != own.spec_hash}
        if 0 < len(changed) < len(classes):
            summaries += _refresh_classes(context, changed)
            context.queue.send(Task.BATCH)
            classes = {name: own for name, own in classes.items() if name not in changed}
        summaries += _refresh_classes(context, classes)
        if fetched := refresh_catalog(context):
            refresh_addresses(context, {})  # what our nodes hold depends on their types
        summaries += fetched
        send_quota_reading(context)
        age_interruptions(context)
        observe_lease(context)
        context.queue.send(Task.BATCH)
        announce_price_warnings(context)
        _write_statuses(context)
        delete_unused_profiles(context)
    return "; ".join(summaries)


def _refresh_classes(context: CloudContext[CatalogAndSupply], classes: Mapping[str, NodeClass]) -> list[str]:
    """Resolves these classes and stores the outcome. Classes that no longer exist are forgotten."""
    with context.view.current() as state:
        known, faults = dict(state.resolved), dict(state.class_faults)
        gone, forgotten = known.keys() - state.node_classes.keys(), list(forgotten_faults(state, context.clock.time()))
    changes = [Change(Kind.RESOLVED, name, known[name], None) for name in gone]
    found = {name: without_counts(_resolve(context, own, known.get(name))) for name, own in classes.items()}
    for name, resolved in found.items():
        if (resolved := with_fault(resolved, faults.get(name), context.clock.time())) != known.get(name):
            changes.append(Change(Kind.RESOLVED, name, known.get(name), resolved))
    refresh_addresses(context, found)  # first, so that no plan sees a subnet without its count
    context.apply([*network_changes(context, classes), *changes, *forgotten])
    return [f"node class {c.key} {'was resolved' if c.new else 'is gone'}" for c in changes]


def _resolve(
    context: CloudContext[CatalogSource], node_class: NodeClass, last: ResolvedNodeClass | None
) -> ResolvedNodeClass:
    try:
        return context.cloud.resolve(node_class)
    except OutageError as error:
        context.metrics.count(Metric.CLOUD_ERRORS, "Resolve")
        log.warning("node class not resolved", nodeclass=node_class.name, error=str(error))
        # A passing fault must neither stop launches nor drift every node.
        if last and last.spec_hash == node_class.spec_hash and not last.problem:
            return last
        return ResolvedNodeClass(node_class.spec_hash, problem=str(error))


def pool_usage(state: ClusterState) -> dict[str, Resources]:
    usage = {name: dict.fromkeys((NODES, CPU, MEMORY, PRICE, *pool.limits), 0) for name, pool in state.pools.items()}
    for state_node in state.state_nodes.values():
        for resource in usage.get(state_node.pool, ()):
            usage[state_node.pool][resource] += charge(state_node, resource)
    return usage


def _write_statuses(context: ClusterContext) -> None:
    """Only what has changed: the last status written is kept as a note."""
    statuses: dict[str, tuple[str, Document]] = {}
    with context.view.current() as state:
        snapshot, notes = state.snapshot(), dict(state.notes)
        for name, used in pool_usage(state).items():
            warnings = price_conditions(state.price_status, state.pools[name])
            statuses[f"{Kind.POOL}/{name}"] = (
                pool_problem(state.pools[name], snapshot),
                {"resources": format_resources(used)} | ({"conditions": warnings} if warnings else {}),
            )
        for name, resolved in state.resolved.items():
            status = _class_status(resolved) | class_reservations(state, name, context.clock.time())
            statuses[f"{Kind.NODE_CLASS}/{name}"] = resolved.problem, status
        for key, problem in state.problems.items():
            if key.partition("/")[0] in (Kind.POOL, Kind.NODE_CLASS):
                statuses[key] = problem, {}
        identities = {f"{Kind.POOL}/{n}": p.uid for n, p in state.pools.items()}
        identities |= {f"{Kind.NODE_CLASS}/{n}": c.spec_hash for n, c in state.node_classes.items()}
        identities |= state.uids(Kind.COMMITMENT, Kind.OVERLAY, Kind.KARPENTER_OVERLAY)
        statuses |= commitment_statuses(state, context.clock.time())
        statuses |= overlay_statuses(state, context.settings, context.clock.time())
    changes = [Change(Kind.NOTE, key, note, None) for key, note in notes.items() if "/" in key and key not in statuses]
    for key, (problem, status) in statuses.items():
        since, _, written = notes.get(key, "").partition(" ")
        note = msgspec.json.encode([not problem, problem, identities.get(key), status]).decode()
        if note != written:
            since = since if written[:5] == note[:5] else format_time(context.clock.time())
            ready = {"type": "Ready", "status": str(not problem), "reason": "NotReady" if problem else "Ready"}
            kind, _, name = key.partition("/")
            conditions = [ready | {"message": problem, "lastTransitionTime": since}, *status.get("conditions", ())]
            conditions = [{"lastTransitionTime": since} | condition for condition in conditions]
            try:
                context.cluster.patch_status(Kind(kind), name, status | {"conditions": conditions})
            except OutageError as error:  # the other objects still get theirs
                log.warning("a status was not written", object=key, error=str(error))
                continue
            changes.append(Change(Kind.NOTE, key, notes.get(key), f"{since} {note}"))
    context.apply(changes)


def _class_status(resolved: ResolvedNodeClass) -> Document:
    return {
        "subnets": [msgspec.to_builtins(replace(subnet, free_addresses=0)) for subnet in resolved.subnets],
        "securityGroups": [{"id": group} for group in resolved.security_groups],
        "amis": msgspec.to_builtins(resolved.images),
        "instanceProfile": resolved.instance_profile,
    }
