"""`tidepack savings`."""

from tidepack.manifests.common import format_time
from tidepack.reports.savings import Bill, SavingsReport, opencost_warnings, savings_report
from tidepack.stages.view import NotReadyError
from tidepack_workers.answers import Installation
from tidepack_workers.cli.billing_output import bill_line, print_commitments
from tidepack_workers.cli.output import csv_name, money, print_csv, print_json, print_table, say, warn
from tidepack_workers.cli.times import time_range
from tidepack_workers.queries import Outcome, SavingsQuery

_COLUMNS = "pool since until cost meanHourlyCost bound nodeHours restarts baselineCost saved"


def answer(installation: Installation, query: SavingsQuery) -> Outcome:
    now = installation.clock.time()
    since, until = time_range(query.since or "30d", query.until, now)
    try:
        with installation.view.current() as state:
            baselines = {name: pool.baseline for name, pool in state.pools.items()}
            warnings = list(opencost_warnings(state))
    except NotReadyError as error:
        baselines, warnings = {}, [f"the pools' baselines are left out, because {error}"]
    report = savings_report(installation.store.history, baselines, since, until, now)
    report.warnings += warnings
    if query.output == "json":
        print_json(report)
        return Outcome()
    if query.output == "csv":
        times = format_time(report.since), format_time(report.until)
        print_csv(_COLUMNS.split(), ((csv_name(pool.name), *times, *_figures(pool)) for pool in report.pools))
    else:
        _print_report(report)
        if report.billing:
            say(f"Billed:   {bill_line(report.billing, _dollars)}", "bold")
            say()
            print_commitments(report.billing, "$")
    warn(report.warnings)
    return Outcome()


def _figures(bill: Bill) -> tuple[float | None, ...]:
    return bill.cost, bill.mean_hourly_cost, bill.bound, bill.node_hours, bill.restarts, bill.baseline_cost, bill.saved


def _print_report(report: SavingsReport) -> None:
    total = report.total
    if not report.pools:
        say("The bill has no node in that time.")
        return
    say(f"From {format_time(report.since)} to {format_time(report.until)}", "bold")
    say()
    bills: list[tuple[str, Bill]] = [(pool.name, pool) for pool in report.pools]
    if len(bills) > 1:
        bills.append(("all pools", total))
    headings = "pool", "bill ", "$/h ", "bound ", "node hours ", "restarts ", "baseline ", "saved "
    print_table(headings, (_row(name, bill) for name, bill in bills))
    say(f"Bill:     {_dollars(total.cost)}, on average {money(total.mean_hourly_cost)}")
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in total.restarts_by_reason.items())
    say(f"Restarts: {reasons or 'none'}")
    for pool in report.pools:
        if found := pool.baseline:
            say(
                f"Baseline: pool {pool.name} cost {_dollars(found.hourly_cost)}/h under "
                f"{found.source or 'its former owner'} on {format_time(found.time)}. At the load since, that makes "
                f"{_dollars(found.scaled_cost)}, against {_dollars(found.cost)}."
            )
    if total.saved is None:
        say("Baseline: none for that time. `tidepack migrate` takes one.")


def _row(name: str, bill: Bill) -> tuple[str, ...]:
    saved = _dollars(bill.saved)
    if bill.saved is not None and bill.baseline_cost:
        saved += f" ({bill.saved / bill.baseline_cost:.0%})"
    costs = _dollars(bill.cost), f"{bill.mean_hourly_cost:,.2f}", _dollars(bill.bound)
    return name, *costs, f"{bill.node_hours:,.1f}", f"{bill.restarts:,}", _dollars(bill.baseline_cost), saved


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "–"
    return f"{'-' if amount < 0 else ''}${abs(amount):,.{4 if 0 < abs(amount) < 1 else 2}f}"
