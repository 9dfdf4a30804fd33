"""`tidepack status`."""

from collections import Counter
from contextlib import suppress

from tidepack.adapters.redis.clock import ClusterClock
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.records import AssignmentPhase, Kind
from tidepack.model.resources import NODES, PRICE, format_resources
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.targets import unusable
from tidepack.reports.plan import FORMAT, Json
from tidepack.stages import pause
from tidepack.stages.provisioning.karpenter import rival_pools
from tidepack.stages.status.refresh import pool_usage
from tidepack.stages.view import ClusterView, NotReadyError
from tidepack.state.cluster import ClusterState
from tidepack_workers import wiring
from tidepack_workers.broker import CeleryQueue, make_app
from tidepack_workers.cli.output import money, print_json, print_table, say
from tidepack_workers.settings import Settings, load_settings


def run(as_json: bool) -> None:
    settings = load_settings()
    store = RedisStore(wiring.keyspace(settings))
    now = ClusterClock(store.keys).time()
    report = _report(settings, ClusterState(live=True), now) | {"mirrorCurrent": False}
    with suppress(NotReadyError), ClusterView(store).current() as state:
        report = _report(settings, state, now) | {"mirrorCurrent": True}
    app = make_app(settings)
    report["queues"] = CeleryQueue(app, store.keys).depths()
    report["workers"] = sorted(app.control.inspect(timeout=1).ping() or ())
    (print_json if as_json else _print)(report)


def _report(settings: Settings, state: ClusterState, now: float) -> Json:
    usage, snapshot, paused = pool_usage(state), state.snapshot(), pause.paused(state)
    return {
        "format": FORMAT,
        "dryRun": "dryRun is set" if settings.dry_run else None,
        "karpenterPools": [pool.name for pool in rival_pools(state, settings, now)],
        "paused": {"launches": paused.launches, "disruption": paused.disruption},
        "hourlyCost": round(sum(host.price for host in state.state_nodes.values() if host.claim), 6),
        "pools": [
            {
                "name": pool.name,
                "nodes": usage[pool.name][NODES],
                "hourlyCost": usage[pool.name][PRICE] / 1e6,
                "used": format_resources(usage[pool.name]),
                "limits": format_resources(pool.limits),
                "problem": unusable(pool, snapshot) or None,
            }
            for pool in state.pools_in_order()
        ],
        "windows": [
            {"pool": pool, "pods": len(held), "ageSeconds": round(now - min(t.since for t in held.values()), 1)}
            for pool, held in state.assignments_by[AssignmentPhase.WINDOW].items()
        ],
        "pods": {
            stage.value: sum(map(len, state.assignments_by[stage].values()))
            for stage in AssignmentPhase
            if stage is not AssignmentPhase.BOUND
        },
        "claims": Counter("Draining" if claim.leaving else claim.phase.value for claim in state.claims.values()),
        "moves": [
            {"id": m.id, "reason": m.reason, "step": m.step.value, "summary": m.summary}
            for m in state.commands.values()
        ],
        "shunned": [
            {
                "instanceType": unavailable.instance_type,
                "zone": unavailable.zone,
                "capacityType": unavailable.capacity_type,
                "pool": unavailable.pool,
                "cause": unavailable.cause,
                "secondsLeft": round(unavailable.until - now),
            }
            for _, unavailable in sorted(state.unavailable_offerings.items())
            if unavailable.until > now
        ],
        "launchBackoffs": [
            {"scope": b.scope, "failures": b.failures, "cause": b.cause, "secondsLeft": max(round(b.until - now), 0)}
            for _, b in sorted(state.breakers.items())
        ],
        "blockedNodes": {
            name: t.detail for name, t in state.timers(TimedCondition.BLOCKED).items() if name in state.claims
        },
        "stalledWorkloads": {key: w.problem for key, w in state.awaited_workloads.items() if w.problem},
        "invalidObjects": dict(state.records[Kind.PROBLEM])
        | {f"{kind}/{key}": f"its record cannot be decoded: {why}" for (kind, key), why in state.unreadable.items()},
    }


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
