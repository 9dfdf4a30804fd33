"""The report of `tidepack status`."""

from collections import Counter

from tidepack.model.records import AssignmentPhase, Kind
from tidepack.model.resources import NODES, PRICE, format_resources
from tidepack.model.safeguards import TimedCondition
from tidepack.planning.capacity.targets import unusable
from tidepack.reports.plan import FORMAT, Json
from tidepack.stages import pause
from tidepack.stages.provisioning.karpenter import rival_pools
from tidepack.stages.settings import PipelineSettings
from tidepack.stages.status.refresh import pool_usage
from tidepack.state.cluster import ClusterState


def status_report(settings: PipelineSettings, state: ClusterState, now: float) -> Json:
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
