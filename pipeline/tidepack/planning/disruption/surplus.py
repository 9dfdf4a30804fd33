"""Finds the nodes whose pods would fit on the others."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tidepack.model.pods import Pod
from tidepack.model.resources import PODS, Resources, summed
from tidepack.planning.arrays import Floats
from tidepack.planning.disruption.bounds import TrialBounds
from tidepack.planning.disruption.candidates import Candidate
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.scheduling.context import SchedulingContext

# Trying a receiver plans the same pods again. Without a limit, that triples the scan of a thousand nodes.
_PODS_OF_RECEIVERS = 1500


def surplus_nodes(
    context: SchedulingContext,
    ordered: Sequence[Candidate],
    closed: Collection[str],
    received: defaultdict[str, list[Pod]] | None = None,
    requested: Mapping[str, Resources] | None = None,
) -> list[str]:
    """Takes each node in turn whose pods fit in what the nodes before it have left of the others' room.

    It goes on from the pods that nodes have `received` and what those have `requested`, and adds to the former.
    """
    table, bounds = context.table, TrialBounds(context, closed)
    taken: dict[str, Floats] = defaultdict(lambda: np.zeros(len(table.state_nodes)))
    taken[PODS][[table.index[name] for name in closed if name in table.index]] = np.inf
    surplus, received = [], defaultdict[str, list[Pod]](list) if received is None else received
    for name, requests in (requested or {}).items():
        for resource, amount in requests.items():
            taken[resource][table.index[name]] += amount
        bounds.take(name, requests)
    budget = _PODS_OF_RECEIVERS
    for own in ordered:
        if received[own.name] and budget <= 0:
            continue
        # No pod has moved yet, so a node that was to receive some can still go if those fit elsewhere too.
        candidate = replace(own, pods=[*own.pods, *received[own.name]])
        if candidate.pods:
            if not bounds.may_delete([candidate]):
                continue
            budget -= len(candidate.pods) if received[own.name] else 0
            if (trial := simulate_removal(context, [candidate], launch=False, taken=taken).plan).refused:
                continue
            for name, pods in trial.existing.items():
                requests = summed(pod.shape.requests for pod in pods)
                for resource, amount in requests.items():
                    taken[resource][table.index[name]] += amount
                bounds.take(name, requests)
                received[name] += pods
        taken[PODS][table.index[candidate.name]] = np.inf
        bounds.close(candidate.name)
        surplus.append(candidate.name)
    return surplus
