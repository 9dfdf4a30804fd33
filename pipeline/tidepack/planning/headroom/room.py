"""Finds free room for the chunks. Refills and disruption both go by this, so neither undoes what the other did."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tidepack.model.gangs import GANG_ANNOTATION
from tidepack.model.pods import Pod
from tidepack.model.resources import Resources, add, summed
from tidepack.planning.headroom.chunks import without_preferences
from tidepack.planning.plan import Plan
from tidepack.planning.planner import context_after, plan
from tidepack.planning.scheduling.context import SchedulingContext
from tidepack.planning.scheduling.pod_classes import PlanRequest


class Room(NamedTuple):
    chunks_on: Mapping[str, list[Pod]]  # by node; these have lost their preferences
    missing: Sequence[Pod]  # the chunks that no node has room for, as they were given


def find_room(context: SchedulingContext, chunks: Sequence[Pod], closed: frozenset[str] = frozenset()) -> Room:
    """Open nodes come before starting ones, and the fullest first, so that as few as possible are kept for this."""
    if not chunks:
        return Room({}, ())
    context, closed = _without_expendable_pods(context), closed | held_for_gangs(context)
    table, plain = context.table, without_preferences(chunks)
    starting = {table.state_nodes[row].name for row in table.starting if table.usable[row]}
    found = _place(context, plain, closed | starting)
    if found.refused and starting:
        later = _place(context_after(context, found), [refusal.pod for refusal in found.refused], closed)
        for name, pods in found.existing.items():
            later.existing.setdefault(name, []).extend(pods)
        found = later
        # The starting nodes were chosen to hold the chunks as they will be placed once all nodes are open.
        if found.refused and len((at_once := _place(context, plain, closed)).refused) < len(found.refused):
            found = at_once
    missing = {refusal.pod.uid for refusal in found.refused}
    return Room(found.existing, [chunk for chunk in chunks if chunk.uid in missing])


def held_for_gangs(context: SchedulingContext) -> frozenset[str]:
    """No other pod can use their room until they open, which may take long or never happen."""
    nodes = (node for node in context.snapshot.state_nodes if node.claim and GANG_ANNOTATION in node.claim.annotations)
    return frozenset(node.name for node in nodes if not node.is_open)


def _without_expendable_pods(context: SchedulingContext) -> SchedulingContext:
    """Pods below minPriority get no node, and others preempt them. A refill must not buy them one after all."""
    freed: dict[str, Resources] = {}
    for pod_index in context.snapshot.pod_indexes:
        for shape in pod_index.shapes.values():
            if shape.priority < context.policy.min_priority and not (shape.is_daemon or shape.is_static):
                for name, count in pod_index.living[shape.id].items():
                    add(freed.setdefault(name, {}), shape.requests, -count)
    if not freed:
        return context
    nodes = [
        replace(node, used=summed((node.used, freed[node.name]))) if node.name in freed else node
        for node in context.snapshot.state_nodes
    ]
    return SchedulingContext(replace(context.snapshot, state_nodes=nodes), context.offerings, context.policy)


def _place(context: SchedulingContext, chunks: Sequence[Pod], closed: frozenset[str]) -> Plan:
    return plan(context, PlanRequest(chunks, launch=False, closed=closed, thorough=False))
