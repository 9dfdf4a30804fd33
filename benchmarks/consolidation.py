"""`python -m benchmarks.consolidation`: a scan of 1,000 nodes, and what sharing a scheduling context saves."""

import time
from functools import partial

from benchmarks import catalogs, workloads
from benchmarks.clusters import dealt_evenly
from tidepack.model.policy import Policy
from tidepack.planning.disruption.candidates import find_candidates
from tidepack.planning.disruption.proposal import simulate_removal
from tidepack.planning.disruption.thresholds import Thresholds
from tidepack.planning.planner import Planner
from tidepack.reports.audit import audit
from tidepack.state.cluster import ClusterState
from tidepack_workers.tasks import tune_collector

NODES, PODS, FRESH_SAMPLE = 1000, 20_000, 10


def with_shared_context(records, count=None, *, launch=False):
    state = ClusterState(records)
    candidates = find_candidates(state)[0][:count]
    context = Planner(Policy()).prepare(state.snapshot(), (pod for candidate in candidates for pod in candidate.pods))
    return [simulate_removal(context, [candidate], launch=launch) for candidate in candidates]


def with_fresh_contexts(records, count, *, launch=False):
    """The snapshot, the catalog and the domains are built again for each node."""
    proposals = []
    for number in range(count):
        state = ClusterState(records)
        candidate = find_candidates(state)[0][number]
        proposals.append(
            simulate_removal(Planner(Policy()).prepare(state.snapshot(), candidate.pods), [candidate], launch=launch)
        )
    return proposals


def _timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def main():
    records = dealt_evenly(workloads.services(PODS), NODES, catalogs.broad())
    tune_collector()
    shared = _timed(with_shared_context, records)[1] / NODES
    fresh = _timed(with_fresh_contexts, records, FRESH_SAMPLE)[1] / FRESH_SAMPLE
    print(f"One removal from {NODES:,} nodes with {PODS:,} pods, preparation included:")
    print(
        f"  shared context {shared * 1000:.1f} ms; fresh context {fresh * 1000:.0f} ms, {fresh / shared:.0f} times that"
    )
    first_move_only = partial(audit, out_of_time=lambda: True)
    thresholds = Thresholds(0.05, 0.01)
    report, seconds = _timed(lambda: first_move_only(ClusterState(records), Planner(Policy()), 0, thresholds))
    now, target, bound = report.current_cost, report.achievable_cost, report.lower_bound
    print(f"An audit scans {report.nodes_scanned:,} nodes and repacks them in {seconds:.1f} s:")
    print(f"  ${now:,.0f}/h → ${target:,.0f}/h, {target / bound - 1:.1%} over the bound")


if __name__ == "__main__":
    main()
