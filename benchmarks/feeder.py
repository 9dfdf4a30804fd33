"""Stands in for the watcher, so that workers can be measured on a cluster too large to run here."""

import json
import time

from benchmarks import workloads
from benchmarks.running import parse
from tidepack.adapters.redis.mirror import Mirror
from tidepack.adapters.redis.store import RedisStore
from tidepack.model.assignments import AssignmentPhase, Batch, PodAssignment
from tidepack.model.base import encode
from tidepack.model.nodeclasses import Image, ResolvedNodeClass, Subnet
from tidepack.model.records import ONLY, RESTORED, Kind
from tidepack.ports.store import Change


class Feeder:
    def __init__(self, keys, catalog):
        self.store, self._mirror = RedisStore(keys), Mirror(keys)
        base = parse(workloads.base()).records
        self.publish((kind, key, value) for kind, values in base.items() for key, value in values.items())
        subnets = tuple(Subnet(f"subnet-{zone}", zone) for zone in workloads.ZONES)
        resolved = ResolvedNodeClass(
            base[Kind.NODE_CLASS]["default"].spec_hash, "", subnets, ("sg",), (Image("ami", "amd64"),)
        )
        self.publish([(Kind.CATALOG, ONLY, catalog), (Kind.RESOLVED, "default", resolved), (Kind.NOTE, RESTORED, "0")])

    def publish(self, changes):
        for kind, key, value in changes:
            self._mirror.set(kind, key, b"" if value is None else encode(value))
        self._mirror.flush(trusted_for=3600)

    def batch(self, pods):
        """Publishes the pods, already in a closed batch, and returns its id."""
        self.publish((Kind.POD, pod.uid, pod) for pod in pods)
        name, now = str(self.store.next_number("batch")), time.time()
        assignment = PodAssignment(AssignmentPhase.BATCH, name, now, seen=now, batch=name, batched=now)
        changes = [Change(Kind.BATCH, name, None, Batch(name, "general", now, "idle", len(pods)))]
        result = self.store.commit(
            self._mirror.epoch, changes + [Change(Kind.ASSIGNMENT, p.uid, None, assignment) for p in pods]
        )
        assert result.committed, result
        return name


def fresh_services(pods, seed):
    """Pending pods whose names and labels no other seed has."""
    renamed = json.dumps(workloads.services(pods, seed)).replace("service-", f"batch{seed}-service-")
    return list(parse(json.loads(renamed)).records[Kind.POD].values())
