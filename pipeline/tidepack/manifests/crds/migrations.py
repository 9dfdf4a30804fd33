"""The record of a migration, in a NodePool's status. GitOps tools leave a status alone."""

from contextlib import suppress

from tidepack.manifests.common import Document, decode, within
from tidepack.model.base import InputError
from tidepack.model.migration import FORMAT, MigrationPhase, MigrationRecord, PoolMigration


def read_record(pool: Document) -> MigrationRecord:
    status = pool.get("status")
    stored = status.get("migration", {}) if isinstance(status, dict) else {}
    if not isinstance(stored, dict):
        raise InputError("status.migration is not a map")
    if stored.get("format", FORMAT) != FORMAT:
        raise InputError("status.migration: a later release of tidepack wrote it, so use that release")
    with within("status.migration"):
        return decode(stored, MigrationRecord)


def read_pool_migration(pool: Document) -> PoolMigration | None:
    """A record that cannot be read stops the migration, and not the pool. The command reports it."""
    with suppress(InputError):
        record = read_record(pool)
        answered = record.proposal and record.plan and record.plan.id == record.proposal.id
        if (proposal := None if answered else record.proposal) or record.request:
            return PoolMigration(proposal, record.request, record.phase not in (None, MigrationPhase.RUNNING))
    return None
