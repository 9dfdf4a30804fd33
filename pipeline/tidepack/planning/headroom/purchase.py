"""Chooses the nodes for the chunks that have no room."""

import dataclasses
from collections.abc import Sequence
from itertools import cycle, islice

from msgspec.structs import replace

from tidepack.model.pods import Pod
from tidepack.model.resources import CPU, GIB, MEMORY, add, is_extended, summed
from tidepack.planning.headroom.chunks import served_chunks
from tidepack.planning.headroom.room import Room, find_room, held_for_gangs
from tidepack.planning.plan import NewNode, Plan
from tidepack.planning.planner import Planner, context_after, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState

# Buffers are used a pod at a time. A refill grows to this share of them all, up to this size, if that adds no node.
_LEAST_SHARE, _LARGE_ENOUGH = 0.5, {CPU: 15_000, MEMORY: 56 * GIB}  # about what a 4xlarge holds
_PADDING_SHARES = (1, 0.7, 0.4, 0.2)
_MOST_PADDING = 100  # chunks, since a node holds few more pods than that


def plan_purchase(context: SchedulingContext, room: Room) -> Plan:
    placed = [chunk for chunks in room.chunks_on.values() for chunk in chunks]
    context = context_after(context, Plan(existing=dict(room.chunks_on)))
    exact = plan(context, PlanRequest(room.missing, closed=held_for_gangs(context)), relax=True)
    padding = _padding(exact, placed) if placed and exact.nodes else []
    # Types double in size, so the packer splits some amounts over two nodes. A little less then fits one.
    for count in dict.fromkeys(int(len(padding) * share) for share in _PADDING_SHARES):
        if count:
            request = PlanRequest([*room.missing, *padding[:count]], closed=frozenset(context.table.index))
            padded = plan(context, request, relax=True)
            if len(padded.nodes) <= len(exact.nodes) and len(padded.refused) == len(exact.refused):
                return padded
    return exact


def missing_nodes(state: ClusterState, planner: Planner) -> list[NewNode]:
    """Those that a refill would launch in a cluster at rest."""
    if not (chunks := served_chunks(state, planner.policy)):
        return []
    context = planner.prepare(state.snapshot(), chunks)
    room = find_room(context, chunks)
    return without_pods(plan_purchase(context, room)).nodes if room.missing else []


def without_pods(purchase: Plan) -> Plan:
    """Its nodes as they are launched: sized for the chunks, and empty."""
    return Plan([dataclasses.replace(node, pods=[]) for node in purchase.nodes])


def _padding(exact: Plan, placed: Sequence[Pod]) -> list[Pod]:
    """Further chunks like those that get a node. They have no rules between pods, so they can join any of these."""
    bought = [chunk for node in exact.nodes for chunk in node.pods]
    size, whole = summed(c.shape.requests for c in bought), summed(c.shape.requests for c in (*bought, *placed))
    most = {resource: min(amount, _LEAST_SHARE * whole.get(resource, 0)) for resource, amount in _LARGE_ENOUGH.items()}
    models = [
        replace(chunk, shape=chunk.shape.changed(labels={}, spreads=(), affinity=(), anti_affinity=(), host_ports=()))
        for chunk in {chunk.shape.id: chunk for chunk in bought}.values()
        if not any(map(is_extended, chunk.shape.requests))  # an idle GPU costs more than another node's DaemonSets
    ]
    padding = []
    for number, model in enumerate(islice(cycle(models), _MOST_PADDING)):
        add(size, model.shape.requests)
        if any(size.get(resource, 0) > amount for resource, amount in most.items()):
            break
        padding.append(replace(model, uid=f"{model.uid}+{number}"))
    return padding
