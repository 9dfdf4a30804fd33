"""Shows the plan, asks, and reports the outcome."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tidepack.adapters.kube.migration import MigrationApi
from tidepack.model.base import InputError, counted
from tidepack.model.migration import MigrationPhase, MigrationPlan
from tidepack.ports.clock import Clock
from tidepack.reports.base import FORMAT, Json
from tidepack_workers import wiring
from tidepack_workers.cli.migrate.migrator import Migration, Migrator
from tidepack_workers.cli.output import money, print_json, print_table, say, warn
from tidepack_workers.cli.prompt import confirmed
from tidepack_workers.settings import load_settings

_INTERRUPTED = 130


class Options(NamedTuple):
    pool: str | None = None
    selector: str | None = None
    back: bool = False
    abort: bool = False
    dry_run: bool = False
    yes: bool = False
    as_json: bool = False


def run(options: Options) -> int:
    return migrate(MigrationApi(wiring.kube_client(load_settings())), time, options)


def migrate(api: MigrationApi, clock: Clock, options: Options) -> int:
    if options.abort and (options.back or options.selector is not None):
        raise InputError("--abort ends whichever migration is under way, so it takes neither --back nor --selector")
    if options.back and options.selector is not None:
        raise InputError("--back drains the pool's own nodes, so it takes no --selector")
    if options.pool == "":
        raise InputError("--pool: the name is empty")
    tell = partial(say, error=True)
    migrator = Migrator(api, clock, tell)
    if options.abort:
        migrations = migrator.abortable(options.pool)
    else:
        migrations = migrator.choose(options.pool, options.selector, back=options.back)
        migrator.plan(migrations)
    if not options.as_json:
        for migration in migrations:
            _show(migration, options)
    warn(warning for migration in migrations for warning in _warnings(migration))
    acting = [found for found in migrations if options.abort or found.has_work]
    if options.dry_run or (acting and not confirmed(yes=options.yes, as_json=options.as_json)):
        _print_json(migrations, options, confirmed=False)
        return 0 if options.dry_run else 1
    try:
        (migrator.abort if options.abort else migrator.start)(acting)
        migrator.follow(migrations)
    except KeyboardInterrupt:
        tell("What was started goes on in the cluster. Run this command again to follow and finish it.")
        tell("`tidepack migrate --abort` stops it.")
        return _INTERRUPTED
    if not any(found.request for found in migrations):
        tell("There is nothing to abort." if options.abort else "There is nothing that can be migrated.")
    for line in (line for migration in migrations for line in _afterwards(migration)):
        tell(line)
    _print_json(migrations, options, confirmed=bool(acting))
    return 0 if options.abort or all(map(_is_complete, migrations)) else 1


def _is_complete(migration: Migration) -> bool:
    if migration.request and migration.progress:
        return migration.progress.phase is MigrationPhase.DONE and not (
            migration.request.staying or migration.newcomers
        )
    return not (migration.plan and migration.plan.nodes)


def _show(migration: Migration, options: Options) -> None:
    way = "back to the other side" if migration.proposal.back else f"from the nodes {migration.proposal.selector}"
    say(f"Pool {migration.pool}, {way}", "bold")
    if options.abort:
        say("Abort:     evictions stop and every node is opened again; pods that have moved stay where they are")
    elif migration.plan:
        _show_plan(migration.plan, back=migration.proposal.back)
    else:
        say("This migration is under way already.")
    for change in migration.limits:
        if change.needed:
            old, new = json.dumps(change.current), json.dumps(change.wanted)
            say(f"Karpenter: the limits of {change.pool} go from {old} to {new}")
        if migration.proposal.back and change.wanted != change.original:
            say(f"           and to {json.dumps(change.original)} once our nodes, which count against them, are gone")
    say()
    staying = defaultdict(list)
    for node in migration.plan.nodes if migration.plan else ():
        if node.stays:
            staying[node.stays].append(node.name)
    print_table(("stays", "because"), ((", ".join(names), why) for why, names in staying.items()))


def _show_plan(plan: MigrationPlan, *, back: bool) -> None:
    say(f"Drain:     {len(plan.to_drain):,} of {counted(len(plan.nodes), 'node')}, {plan.nodes_at_once:,} at a time")
    if not back:
        types = ", ".join(f"{count} × {name}" for name, count in plan.launches)
        say(f"Launch:    {counted(sum(count for _, count in plan.launches), 'node')}{f': {types}' if types else ''}")
    say(f"Restart:   {counted(plan.restarts, 'pod')}")
    say(f"Time:      about {counted(math.ceil(plan.seconds / 60), 'minute')}")
    after = "what the other side buys" if plan.cost_after is None else money(plan.cost_after)
    say(f"Cost:      {money(plan.cost_before)} → {after}")


def _warnings(migration: Migration) -> Iterator[str]:
    yield from migration.plan.warnings if migration.plan else ()
    for change in migration.limits:
        if change.needed and change.owner:
            yield f"The next sync would undo the change of limits. {change.advice}"


def _afterwards(migration: Migration) -> Iterator[str]:
    request, progress, pool = migration.request, migration.progress, migration.pool
    if request is None or progress is None:
        return
    if progress.phase is MigrationPhase.STALLED:
        yield f"The migration of pool {pool} stalled. Mend the cause and run this again, or use --abort."
    elif progress.phase is MigrationPhase.ABORTED:
        yield f"The migration of pool {pool} was aborted. `tidepack migrate --back` returns the pods that have moved."
    elif request.staying:
        yield f"Pool {pool} is migrated but for {counted(len(request.staying), 'node')}. Free them, and run this again."
    elif migration.newcomers:
        yield f"Pool {pool} has nodes newer than the plan, such as {migration.newcomers[0]}. Run this again."
    elif request.back:
        yield f"Pool {pool} has no node left. Delete it, or tidepack may buy nodes again: kubectl delete tpool {pool}"
    else:
        owner = (
            "Karpenter removes them as empty" if request.karpenter_pools else "scale their group down to remove them"
        )
        yield f"Pool {pool} is migrated. The drained nodes stay cordoned; {owner}."
    for change in migration.limits:
        if (request.back or progress.phase is MigrationPhase.ABORTED) and change.original is not None:
            raised = (
                "" if change.wanted == change.original else ", which includes room for the nodes that we still have"
            )
            yield f"The limits of Karpenter's pool {change.pool} are {json.dumps(change.wanted)}{raised}."


def _print_json(migrations: Sequence[Migration], options: Options, *, confirmed: bool) -> None:
    if options.as_json:
        print_json({"format": FORMAT, "confirmed": confirmed, "pools": list(map(_as_json, migrations))})


def _as_json(migration: Migration) -> Json:
    plan, progress = migration.plan, migration.progress
    return {
        "pool": migration.pool,
        "back": migration.proposal.back,
        "selector": migration.proposal.selector,
        "plan": plan and _plan_as_json(plan),
        "karpenterLimits": [
            {"pool": c.pool, "from": c.current, "to": c.wanted, "original": c.original} for c in migration.limits
        ],
        "phase": progress and progress.phase,
        "nodesLeft": progress and progress.nodes_left,
        "podsLeft": progress and progress.pods_left,
        "newNodes": migration.newcomers,
        "message": progress and progress.message,
        "warnings": list(dict.fromkeys([*_warnings(migration), *migration.advice])),
    }


def _plan_as_json(plan: MigrationPlan) -> Json:
    return {
        "drain": [node.name for node in plan.to_drain],
        "blocked": [{"node": node.name, "reason": node.stays} for node in plan.nodes if node.stays],
        "launch": dict(plan.launches),
        "restarts": plan.restarts,
        "nodesAtOnce": plan.nodes_at_once,
        "estimatedSeconds": plan.seconds,
        "hourlyCostBefore": plan.cost_before,
        "hourlyCostAfter": plan.cost_after,
    }
