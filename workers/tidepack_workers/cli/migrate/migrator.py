"""The command's steps. Each records its intent on our NodePool first, so that running it again finishes the work."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from tidepack.adapters.kube.migration import MigrationApi
from tidepack.model import labels as keys
from tidepack.model.base import InputError, counted
from tidepack.model.migration import (
    MIGRATED,
    MigrationPhase,
    MigrationPlan,
    MigrationProgress,
    MigrationRecord,
    MigrationRequest,
    Proposal,
    tainted_by,
)
from tidepack.model.requirements import matches
from tidepack.ports.clock import Clock
from tidepack.ports.errors import BusyError, OutageError
from tidepack.stages.settings import parse_selector
from tidepack_workers.cli.migrate.limits import LimitChange, giving_back, is_off, remembered, switching_off

SILENCE_SECONDS = 120  # a live pipeline renews its report several times within this
_POLL_SECONDS = 1
_SILENT = "Check that its pods run and are of this release, that the pool is Ready, and that dryRun is off."


@dataclass
class Migration:
    """One pool's part in the command."""

    pool: str
    proposal: Proposal
    limits: list[LimitChange]
    request: MigrationRequest | None = None  # set once it is under way
    plan: MigrationPlan | None = None  # None if it was under way already
    progress: MigrationProgress | None = None
    newcomers: list[str] = field(default_factory=list)  # nodes that came after the plan, and were left alone
    advice: list[str] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        """Whether there is anything to confirm."""
        return any(change.needed for change in self.limits) or bool(self.plan and self.plan.to_drain)


class Migrator:
    def __init__(self, api: MigrationApi, clock: Clock, tell: Callable[[str], None]) -> None:
        self._api, self._clock, self._tell = api, clock, tell

    def choose(self, pool: str | None, selector: str | None, *, back: bool) -> list[Migration]:
        """Only reads."""
        names = [pool] if pool is not None else self._api.pool_names()
        if selector is not None and len(names) != 1:
            raise InputError("--selector needs --pool, to say which pool takes the nodes' pods")
        chosen = [found for name in names if (found := self._choose(name, selector, back=back))]
        if not chosen and back:
            raise InputError("no pool was migrated, or has a Karpenter pool of its name to go back to")
        if not chosen:
            raise InputError(
                f"no other node matches {selector}"
                if selector
                else "no pool has a Karpenter pool of its name; name the nodes to migrate with --pool and --selector"
            )
        return chosen

    def _choose(self, pool: str, selector: str | None, *, back: bool) -> Migration | None:
        record = self._api.record(pool)
        last, running = record.request, record.phase is MigrationPhase.RUNNING
        if last and running and (last.aborted or last.back != back or selector not in (None, last.selector)):
            way = "`tidepack migrate --back`" if last.back else "`tidepack migrate`"
            following = "" if last.aborted else f"{way} follows it, and "
            raise InputError(f"pool {pool} has another migration under way; {following}`--abort` ends it")
        if last and running:
            selector, theirs = last.selector, set(last.karpenter_pools)
        else:
            selector = selector if selector is not None else last.selector if last else f"{keys.POOL}={pool}"
            matching, theirs = self._other_side(selector)
            if last and (back or selector == last.selector):
                theirs.update(last.karpenter_pools)
            elif not theirs and (back or not matching):
                return None
            if back:
                theirs.update(found.pool for found in record.limits)
        limits = (giving_back if back else switching_off)(self._api, sorted(theirs), record.limits)
        if last and running and back:  # what was raised for all of our nodes need not follow each one that goes
            limits = [c._replace(wanted=c.current) if self._is_ours(record, c) else c for c in limits]
        if back and (off := next((change for change in limits if is_off(change.wanted)), None)):
            raise InputError(
                f"Karpenter's NodePool {off.pool} has a limit of zero that tidepack did not set, so its earlier limits "
                "are not known; restore them, and run this again"
            )
        proposal = Proposal(uuid.uuid4().hex[:12], back, selector, tuple(sorted(theirs)))
        return Migration(pool, proposal, limits, last if running else None)

    @staticmethod
    def _is_ours(record: MigrationRecord, change: LimitChange) -> bool:
        return any(found.pool == change.pool and found.written[-1] == change.current for found in record.limits)

    def _other_side(self, selector: str) -> tuple[int, set[str]]:
        """How many nodes match, and the Karpenter pools that would launch more of them."""
        try:
            wanted = parse_selector(selector)
        except ValueError as error:
            raise InputError(f"--selector: {error}") from None
        if not wanted:
            raise InputError("--selector: an empty selector would match every node")
        nodes = [node for node in self._api.nodes() if keys.CLAIM not in node.labels and matches(wanted, node.labels)]
        names = {node.labels[keys.POOL] for node in nodes if keys.POOL in node.labels}
        names.update(
            name for rule in wanted if rule.key == keys.POOL for name in rule.values or () if rule.allows(name)
        )
        # A static pool buys no node for a pod, so it is left as it is, like a node group.
        pools = {name: self._api.karpenter_pool(name) for name in names}
        return len(nodes), {name for name, pool in pools.items() if pool and "replicas" not in pool.get("spec", {})}

    def plan(self, migrations: Sequence[Migration]) -> None:
        """An answer also shows that the pipeline is alive, before Karpenter is switched off."""
        together = tuple(sorted({name for found in migrations for name in found.proposal.karpenter_pools}))
        for migration in (found for found in migrations if found.request is None):
            proposal = migration.proposal
            migration.plan = self._ask(
                migration.pool, proposal if proposal.back else replace(proposal, karpenter_pools=together)
            )
            if migration.plan.problem:
                raise InputError(f"pool {migration.pool} cannot be migrated now: {migration.plan.problem}")

    def _ask(self, pool: str, proposal: Proposal) -> MigrationPlan:
        def withdraw(record: MigrationRecord) -> MigrationRecord:
            return replace(record, proposal=None, plan=None) if record.proposal == proposal else record

        deadline = self._clock.time() + SILENCE_SECONDS
        self._api.update(pool, lambda record: replace(record, proposal=proposal, plan=None))
        try:
            while self._clock.time() < deadline:
                record = self._api.record(pool)
                if record.plan and record.plan.id == proposal.id:
                    return record.plan
                if record.proposal != proposal:
                    raise InputError(f"someone else is running `tidepack migrate` for pool {pool}")
                self._clock.sleep(_POLL_SECONDS)
            raise OutageError(f"tidepack gave no plan within {SILENCE_SECONDS} s, and nothing was changed. {_SILENT}")
        finally:
            with suppress(OutageError):
                self._api.update(pool, withdraw)

    def start(self, migrations: Sequence[Migration]) -> None:
        """In this order, one of the two autoscalers serves new pods wherever a crash may come."""
        for migration in migrations:  # a missing permission shows here, before anything has changed
            self._set_baseline(migration, rehearsal=True)
            for change in migration.limits:
                self._api.set_limits(change.pool, change.current, change.wanted, rehearsal=True)
        for migration in migrations:
            self._set_baseline(migration)
            self._set_limits(migration)
        for migration in migrations:
            if migration.plan:
                migration.request = self._record(migration.pool, migration.proposal, migration.plan)

    def _set_baseline(self, migration: Migration, *, rehearsal: bool = False) -> None:
        if migration.plan and migration.plan.baseline:
            self._api.set_baseline(migration.pool, migration.plan.baseline, rehearsal=rehearsal)

    def _set_limits(self, migration: Migration) -> None:
        changes = migration.limits
        self._api.update(migration.pool, lambda record: replace(record, limits=remembered(record.limits, changes)))
        for change in changes:
            if change.needed:
                self._api.set_limits(change.pool, change.current, change.wanted)

    def _record(self, pool: str, asked: Proposal, plan: MigrationPlan) -> MigrationRequest:
        drained, staying = tuple(n.uid for n in plan.to_drain), tuple(n.uid for n in plan.nodes if n.stays)
        request = MigrationRequest(
            asked.id, asked.back, asked.selector, asked.karpenter_pools, drained, staying, plan.closes_pool
        )

        def change(record: MigrationRecord) -> MigrationRecord:
            if record.phase is MigrationPhase.RUNNING and record.request != request:
                raise InputError("someone else has started a migration meanwhile")
            return replace(record, request=request)

        self._api.update(pool, change)
        return request

    def abortable(self, pool: str | None) -> list[Migration]:
        """Those that are under way, and those that stalled or were aborted, whose limits may not be back yet."""
        found = []
        for name in [pool] if pool is not None else self._api.pool_names():
            record = self._api.record(name)
            if (last := record.request) and record.phase is not MigrationPhase.DONE:
                proposal = Proposal(last.id, last.back, last.selector, last.karpenter_pools)
                found.append(
                    Migration(name, proposal, giving_back(self._api, last.karpenter_pools, record.limits), last)
                )
        return found

    def abort(self, migrations: Iterable[Migration]) -> None:
        def change(record: MigrationRecord) -> MigrationRecord:
            # A new id, since a migration that has stalled has ended, and its drained nodes must still be opened.
            request = record.request and replace(record.request, id=uuid.uuid4().hex[:12], aborted=True)
            return replace(record, request=request)

        for migration in migrations:
            migration.request = self._api.update(migration.pool, change).request
            self._give_back(migration)  # at once, in case tidepack is down

    def _give_back(self, migration: Migration) -> None:
        known = self._api.record(migration.pool).limits
        migration.limits = giving_back(self._api, migration.proposal.karpenter_pools, known)
        self._set_limits(migration)

    def follow(self, migrations: Sequence[Migration]) -> None:
        """Until each has ended. The pipeline has the deadlines of the work, and this has one for its silence."""
        waiting = {found.pool: found for found in migrations if found.request}
        heard = dict.fromkeys(waiting, self._clock.time())
        while waiting:
            for pool, migration in list(waiting.items()):
                last, trouble = migration.progress, f"tidepack has not reported for {SILENCE_SECONDS} s. {_SILENT}"
                try:
                    if self._look(migration):
                        del waiting[pool]
                except BusyError as error:
                    trouble = f"{error}."
                if migration.progress != last:
                    heard[pool] = self._clock.time()
                elif pool in waiting and self._clock.time() > heard[pool] + SILENCE_SECONDS:
                    raise OutageError(
                        f"{trouble} The migration of pool {pool} is still recorded, and this command follows it again. "
                        "If tidepack stays down, `tidepack migrate --abort` and `tidepack release` undo it."
                    )
            if waiting:
                self._clock.sleep(_POLL_SECONDS)

    def _look(self, migration: Migration) -> bool:
        """Returns whether it has ended."""
        record, last = self._api.record(migration.pool), migration.progress
        request, progress = record.request, record.progress
        if request is None or request.back != migration.proposal.back:
            raise InputError(f"the record of the migration on NodePool {migration.pool} was removed or replaced")
        if progress is None or progress.id != request.id:
            return False
        migration.progress = progress
        if last is None or (last.message, last.nodes_left) != (progress.message, progress.nodes_left):
            left = f"{counted(progress.nodes_left, 'node')} and {counted(progress.pods_left, 'pod')} left"
            self._tell(f"{migration.pool}: {left}; {progress.message}.")
        if not request.aborted:
            self._notice_restored_limits(migration, record)
        if progress.phase is MigrationPhase.RUNNING:
            return False
        if request.back or request.aborted:
            self._give_back(migration)
        migration.newcomers = self._newcomers(migration.pool, request)
        return True

    def _newcomers(self, pool: str, request: MigrationRequest) -> list[str]:
        wanted = parse_selector(
            f"{keys.CLAIM},{keys.POOL}={pool}" if request.back else f"!{keys.CLAIM},{request.selector}"
        )
        planned = {*request.nodes, *request.staying}
        nodes = (node for node in self._api.nodes() if matches(wanted, node.labels) and node.uid not in planned)
        return [node.name for node in nodes if not (node.deleting or tainted_by(node, MIGRATED))]

    def _notice_restored_limits(self, migration: Migration, record: MigrationRecord) -> None:
        """It does not set them again: a GitOps tool would win that fight, and Karpenter would launch in between."""
        back, set_to = migration.proposal.back, {change.pool: change.wanted for change in migration.limits}
        for change in switching_off(self._api, set_to, record.limits):
            change = change._replace(wanted=set_to[change.pool])
            if (change.needed if back else not is_off(change.current)) and change.advice not in migration.advice:
                migration.advice.append(change.advice)
                self._tell(f"{migration.pool}: something has changed the limits that this command set. {change.advice}")
