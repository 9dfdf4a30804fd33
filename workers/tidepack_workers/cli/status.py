"""`tidepack status`."""

from contextlib import suppress

from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.store import RedisStore
from tidepack.reports.plan import Json
from tidepack.reports.status import status_report
from tidepack.stages.view import ClusterView, NotReadyError
from tidepack.state.cluster import ClusterState
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.cli.output import money, print_json, print_table, say
from tidepack_workers.settings import load_settings


def run(as_json: bool) -> None:
    settings = load_settings()
    store = RedisStore(wiring.keyspace(settings))
    now = ClusterClock(store.keys).time()
    report = status_report(settings, ClusterState(live=True), now) | {"mirrorCurrent": False}
    with suppress(NotReadyError), ClusterView(store).current() as state:
        report = status_report(settings, state, now) | {"mirrorCurrent": True}
    app = make_app(settings)
    report["queues"] = CeleryQueue(app, store.keys).depths()
    report["workers"] = sorted(app.control.inspect(timeout=1).ping() or ())
    (print_json if as_json else _print)(report)


def _print(report: Json) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"

    if not report["mirrorCurrent"]:
        say("No watcher is keeping the mirror current, so nothing is being planned or shown.", "bold red")
    if report["dryRun"]:
        say(f"Dry run: {report['dryRun']}.", "bold yellow")
    if report["karpenterPools"]:
        say(
            f"Pods that these Karpenter pools can serve are left to it: {', '.join(report['karpenterPools'])}.",
            "bold yellow",
        )
    if stopped := [what for what, paused in report["paused"].items() if paused]:
        say(f"Paused: {' and '.join(stopped)}.", "bold yellow")
    rows = (
        (
            pool["name"],
            pool["nodes"],
            f"{pool['hourlyCost']:,.2f}",
            ", ".join(f"{name} {pool['used'][name]} of {limit}" for name, limit in pool["limits"].items()) or "none",
            pool["problem"] or "ready",
        )
        for pool in report["pools"]
    )
    print_table(("pool", "nodes ", "$/h ", "limits", "state"), rows)
    print_table(("open window", "pods ", "age (s) "), (window.values() for window in report["windows"]))
    print_table(("move", "reason", "step", "what"), (move.values() for move in report["moves"]))
    print_table(
        ("shunned type", "zone", "capacity", "pool", "cause", "left (s) "), (s.values() for s in report["shunned"])
    )
    print_table(
        ("launches back off for", "failures ", "cause", "left (s) "), (b.values() for b in report["launchBackoffs"])
    )
    print_table(("blocked node", "why"), report["blockedNodes"].items())
    print_table(("stalled workload", "why"), report["stalledWorkloads"].items())
    print_table(("left out", "why"), report["invalidObjects"].items())
    say(f"Cost:    {money(report['hourlyCost'])}")
    say(f"Claims:  {listed(report['claims'])}")
    say(f"Pods:    {listed(report['pods'])}")
    say(f"Queues:  {listed(report['queues'])}")
    say(f"Workers: {', '.join(report['workers']) or 'none answered'}")
