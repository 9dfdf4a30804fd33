"""`tidepack status`."""

from msgspec.structs import astuple

from tidepack.reports.status import StatusReport, status_report
from tidepack.stages.view import NotReadyError
from tidepack.state.cluster import ClusterState
from tidepack_workers.answers import Installation
from tidepack_workers.broker import CeleryQueue
from tidepack_workers.cli.billing_output import bill_line, print_commitments
from tidepack_workers.cli.output import money, print_json, print_table, say
from tidepack_workers.cli.target import print_target
from tidepack_workers.queries import Outcome, StatusQuery


def answer(installation: Installation, query: StatusQuery) -> Outcome:
    settings, now, app = installation.settings, installation.clock.time(), installation.celery
    try:
        with installation.view.current() as state:
            report = status_report(settings, state, now, mirror_current=True)
    except NotReadyError:
        report = status_report(settings, ClusterState(live=True), now, mirror_current=False)
    report.queues = CeleryQueue(app, installation.store.keys).depths()
    report.workers = sorted(app.control.inspect(timeout=1).ping() or ())
    if query.output == "json":
        print_json(report)
    else:
        _print_notices(report)
        _print_tables(report)
        print_target(report)
        _print_totals(report)
    return Outcome()


def _print_notices(report: StatusReport) -> None:
    if not report.mirror_current:
        say("No watcher is keeping the mirror current, so nothing is being planned or shown.", "bold red")
    if report.dry_run:
        say(f"Dry run: {report.dry_run}.", "bold yellow")
    if report.karpenter_pools:
        pools = ", ".join(report.karpenter_pools)
        say(f"Pods that these Karpenter pools can serve are left to it: {pools}.", "bold yellow")
    for warning in dict.fromkeys(pool.price_warning for pool in report.pools if pool.price_warning):
        say(warning, "bold yellow")
    for notice in report.price_notices or ():
        say(notice, "bold yellow")
    switches = {"launches": report.paused.launches, "disruption": report.paused.disruption}
    if paused := [name for name, is_paused in switches.items() if is_paused]:
        say(f"Paused: {' and '.join(paused)}.", "bold yellow")


def _print_tables(report: StatusReport) -> None:
    pools = (
        (
            pool.name,
            pool.nodes if pool.replicas is None else f"{pool.nodes:,} of {pool.replicas:,}",
            f"{pool.hourly_cost:,.2f}",
            ", ".join(f"{name} {pool.used[name]} of {limit}" for name, limit in pool.limits.items()) or "none",
            pool.problem or "ready",
        )
        for pool in report.pools
    )
    print_table(("pool", "nodes ", "$/h ", "limits", "state"), pools)
    if report.billing:
        print_commitments(report.billing)
    print_table(("open window", "pods ", "age (s) "), map(astuple, report.windows))
    print_table(("move", "reason", "step", "what"), map(astuple, report.moves))
    print_table(("buffer", "chunks ", "ready ", "state", "what"), map(astuple, report.buffers))
    print_table(
        ("unavailable type", "zone", "capacity", "pool", "cause", "left (s) "),
        map(astuple, report.unavailable_offerings),
    )
    print_table(
        ("reservation", "type", "zone", "kind", "state", "total ", "nodes ", "free ", "ends"),
        ((*astuple(found)[:-1], found.ends or "never") for found in report.capacity_reservations),
    )
    print_table(("launches back off for", "failures ", "cause", "left (s) "), map(astuple, report.launch_backoffs))
    print_table(("blocked node", "why"), report.blocked_nodes.items())
    print_table(("stalled workload", "why"), report.stalled_workloads.items())
    print_table(("left out", "why"), report.invalid_objects.items())


def _print_totals(report: StatusReport) -> None:
    say(f"Cost:       {money(report.hourly_cost)}")
    if report.billing:
        say(f"Billed:     {bill_line(report.billing)}")
    say(f"NodeClaims: {_counts(report.node_claims)}")
    say(f"Pods:       {_counts(report.pods)}")
    say(f"Queues:     {_counts(report.queues)}")
    say(f"Workers:    {', '.join(report.workers) or 'none answered'}")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"
