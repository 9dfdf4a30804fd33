"""Upgrades from each release and rolls back to it, in the middle of scale-ups, drains and consolidations."""

import json
from contextlib import ExitStack

import pytest

from benchmarks import workloads
from tests.harness.process import wait_for
from tests.harness.system import ROLES, System
from tests.upgrade.releases import TODAY
from tests.upgrade.work import Consolidation, Drain, ScaleUp

# Both sides read one settings file, so it holds only settings that the oldest release knows.
SETTINGS = {"minNodeAgeSeconds": 0, "interruptionQueue": "", "leaseSeconds": 60}
# A release ignores the variables that it does not know. The cap on removals would hold back a node that drifts.
NEWER_SETTINGS = ("TIDEPACK_MAX_REMOVED_SHARE=1", "TIDEPACK_DRAIN_NOTICE_SECONDS=1")
LEASES = "/apis/coordination.k8s.io/v1/namespaces/tidepack/leases"
KINDS = (ScaleUp, Drain, Consolidation)


class Installation:
    def __init__(self, system, cleanup):
        self.system, self._cleanup, self.work = system, cleanup, {}
        system.kubelets.behaviour = lambda instance: self.work[instance.tags["tidepack.dev/nodepool"]].boot()

    def deploy(self, build):
        """As `helm upgrade` does: the hook applies the CRDs, and the new pods start beside the old ones."""
        self.system.cli("crds", "--apply", program=build.program)
        for role, arguments in ROLES.items():
            self.system.start(f"{build.name}-{role}", *arguments, program=("env", *NEWER_SETTINGS, *build.program))

    def await_workers(self, count):
        answered = set()  # On a busy machine they seldom all answer the same ping in time.

        def all_answered():
            answered.update(json.loads(self.system.cli("status", "-o", "json").stdout)["workers"])
            return len(answered) == count

        wait_for(all_answered, 60, f"{count} workers")

    def stop(self, build, *roles):
        self.system.terminate(*(f"{build.name}-{role}" for role in roles))

    def await_leader(self, build):
        process = f"-{self.system.children[f'{build.name}-watcher'].pid}-"

        def leads():
            return any(process in lease["spec"].get("holderIdentity", "") for lease in self.system.api.list(LEASES))

        wait_for(leads, 60, f"the watcher of {build.name} to lead", 0.2)

    def create(self, label, kinds=KINDS):
        made = [kind(self.system, f"{kind.__name__.lower()}-{label}") for kind in kinds]
        for work in made:
            self.work[work.name] = work
            self._cleanup.callback(work.lane.close)
            work.create()
        return made

    def faults(self):
        found = [fault for work in self.work.values() for fault in work.faults()]
        removed = {claim["status"]["instanceID"] for work in self.work.values() for claim in work.sources}
        ended = {instance.id for instance in self.system.aws.instances("terminated")}
        found += [f"instance {instance} was terminated for no reason" for instance in ended - removed]
        found += [f"{name} exited" for name in self.system.restarts]
        return found + self.system.verdict()


def hold_half_way(works):
    for work in works:
        work.await_created()
        work.begin()
    for work in works:
        work.await_half_way()


def finish(works):
    for work in works:
        work.resume()
    for work in works:
        work.await_done()


def hand_over(installation, old, new, label):
    """`old` starts all the work. Half is finished while both run, and half once `new` is alone."""
    shared, inherited = installation.create(f"{label}-shared"), installation.create(f"{label}-inherited")
    hold_half_way(shared + inherited)

    installation.deploy(new)
    installation.await_workers(4)
    installation.await_leader(old)
    later = installation.create(f"{label}-later", [ScaleUp])
    finish(shared)

    # The old workers now read what the new watcher writes.
    installation.stop(old, "watcher", "beat")
    installation.await_leader(new)
    hold_half_way(later)

    installation.stop(old, "launch", "pack")
    finish(inherited + later)
    assert installation.faults() == [], f"from {old.name} to {new.name}"


@pytest.mark.timeout(900)
def test_an_upgrade_and_a_rollback_lose_no_pod_leak_no_instance_and_drift_no_node(tmp_path, aws, release):
    with System(tmp_path, aws, settings=SETTINGS, roles={}, crds=False, qps=500) as system, ExitStack() as cleanup:
        installation = Installation(system, cleanup)
        installation.deploy(release)
        system.api.apply(workloads.node_class())

        hand_over(installation, release, TODAY, "up")
        hand_over(installation, TODAY, release, "back")

        # A consolidation that the release starts by itself shows that its scans have judged today's nodes.
        last = installation.create("last", [Consolidation])
        hold_half_way(last)
        finish(last)
        assert installation.faults() == []
        assert system.events("Drifted") == []
