"""The chart's profile is changed while pods wait and nodes boot. Each container runs as a local process."""

import pytest

from benchmarks import workloads
from tests.deploy.test_release import release
from tests.harness.kubelet import Boot
from tests.harness.process import MOST_STRETCH, wait_for

__all__ = ["release"]


def change_to(release, profile):
    """As Kubernetes would: the old pods get SIGTERM, and Redis stays."""
    release.values["profile"] = profile
    release.deploy()
    old = [release.containers.pop(role).child for role in release.containers.keys() - {"redis", "flower"}]
    for child in old:
        child.process.terminate()
    for child in old:
        assert child.process.wait(60 * MOST_STRETCH) == 0, child.log.read_text()[-2000:]
        child.kill()
    release.start()


@pytest.mark.timeout(900)
def test_a_change_of_profile_loses_nothing(release):
    system, judge = release.system, release.system.judge
    system.kubelets.behaviour = lambda instance: Boot(register_after=15)
    release.values["settings"]["minNodeAgeSeconds"] = 3600
    del release.values["profile"]
    assert "small profile" in release.deploy()
    release.start()
    assert release.containers.keys() == {"controller", "flower", "redis"}
    system.api.apply([workloads.pool(), workloads.node_class(), workloads.deployment("web", 8, "1")])
    system.await_pods(8)
    doctor = release.run_in("controller", "tidepack", "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr

    for replicas, profile in ((24, "split"), (48, "small")):
        launched = len(judge.ours())
        system.scale("web", replicas)
        wait_for(lambda launched=launched: len(judge.ours()) > launched, 60, "a launch")
        change_to(release, profile)
        system.await_pods(replicas, timeout=180)

    assert len(judge.ours()) == len(judge.ours("running")) == len(system.claims()) == len(judge.nodes())
    assert judge.harm() == [] and not judge.evicted
    count = "redis-cli", "-p", str(release.values["redis"]["port"]), "xlen", "tidepack:1:confirmations"
    wait_for(lambda: release.run_in("redis", *count).stdout.strip() == "48", 30, "a confirmation for each pod")
