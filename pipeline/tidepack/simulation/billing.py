"""What a run is billed, from the cloud's own books and the scenario's commitments."""

from collections import Counter
from itertools import pairwise

from tidepack.manifests.crds.commitments import COMMITMENT, read_commitment
from tidepack.model import labels as keys
from tidepack.model.catalog import Offering
from tidepack.model.commitment_usage import NO_USAGE, CommitmentUsage
from tidepack.model.commitments import Commitment
from tidepack.planning.capacity.bill_shares import BillShare
from tidepack.planning.capacity.billing import bill
from tidepack.simulation.events import Manifests
from tidepack.simulation.run import Simulation

Changes = list[tuple[float, float]]  # the seconds at which a cost changes, and by how many $/h


def bill_over_time(simulation: Simulation) -> tuple[BillShare, Changes] | None:
    """The mean bill after the warm-up, and the changes of the billed cost. None if there is never a commitment."""
    stated = _stated(simulation)
    if not any(stated.values()):
        return None
    scenario, origin, ec2 = simulation.scenario, simulation.clock.start, simulation.cluster.ec2
    start, end = scenario.warm_up_seconds, scenario.seconds
    turnover: dict[float, Counter[Offering]] = {}
    for machine in ec2.machines.values():
        instance = machine.instance
        capacity_type = keys.ON_DEMAND if machine.billed_from else machine.request.capacity_type
        offering = Offering(instance.instance_type, instance.zone, capacity_type, machine.price)
        turnover.setdefault((machine.billed_from or instance.launched) - origin, Counter())[offering] += 1
        if machine.ended is not None:
            turnover.setdefault(machine.ended - origin, Counter())[offering] -= 1
    expiries = {found.ends - origin for commitments in stated.values() for found in commitments}
    moments = sorted(moment for moment in {start, end, *stated, *turnover, *expiries} if 0 <= moment <= end)
    running, commitments, changes = Counter[Offering](), list[Commitment](), Changes()
    listed, usage, last = 0.0, NO_USAGE, 0.0
    for since, until in pairwise(moments):
        running.update(turnover.get(since, {}))
        commitments = [
            found for found in stated.get(since, commitments) if not found.ends or found.ends - origin > since
        ]
        if since >= start:
            now, share = bill(running.elements(), commitments, ec2.catalog), (until - since) / (end - start)
            costs = {found.name: found.hourly_cost for found in commitments}
            usage += CommitmentUsage(now.listed - now.uncovered, costs, now.unused).scaled(share)
            changes.append((since, now.billed - last))
            listed, last = listed + now.listed * share, now.billed
    return BillShare.of(listed, usage), changes


def _stated(simulation: Simulation) -> dict[float, list[Commitment]]:
    """The commitments from each second at which they change."""
    manifests, types = Manifests(simulation.scenario.objects), simulation.cluster.ec2.catalog.types

    def current() -> list[Commitment]:
        documents = (document for (kind, _), document in manifests.current.items() if kind == COMMITMENT)
        return [read_commitment(document).resolved(types) for document in documents]

    stated = {0.0: current()}
    for event in simulation.scenario.events:
        if (event.apply or event.delete or event.run) and manifests.take(event).identity[0] == COMMITMENT:
            stated[event.at] = current()
    return stated
