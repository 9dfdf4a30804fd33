"""The chart is installed on a real API server, and each of its containers runs from the image."""

import os
import signal
from pathlib import Path

import pytest

from benchmarks import workloads
from tests.deploy import test_release
from tests.deploy.containers import Container
from tests.deploy.test_compose import status_of
from tests.harness.process import wait_for
from tests.harness.system import System
from tests.image.runtime import ImageContainer

ROLES = {"watcher", "beat", "control", "pack", "disrupt", "launch", "flower"}
pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def release(tmp_path, aws, image, monkeypatch):
    def container(system, name, spec):
        # Redis has an image of its own.
        return Container(system, name, spec) if name == "redis" else ImageContainer(image, system, name, spec)

    monkeypatch.setattr(test_release, "Container", container)
    with System(tmp_path, aws, roles={}, crds=False) as system:
        deployed = test_release.Release(system)
        yield deployed
        deployed.stop()


def test_the_image_has_no_root_user_and_no_source_tree(image):
    assert image.config["User"] == "65532:65532"
    assert not (image.root / "source").exists()
    (package,) = image.root.glob("opt/tidepack/lib/python*/site-packages/tidepack")
    assert len(list(package.rglob("*.pyc"))) == len(list(package.rglob("*.py"))) > 0


def test_each_role_works_as_the_chart_runs_it_and_ends_on_sigterm(release, image):
    system, judge = release.system, release.system.judge
    release.deploy()  # its hook installs the CRDs, from the image too
    release.start()  # until each readiness probe that is a command passes
    ours = {role: container for role, container in release.containers.items() if role != "redis"}
    assert ours.keys() == ROLES
    ports = release.values["settings"]
    for role, url in (("flower", f"{ports['flowerPort']}/healthcheck"), ("watcher", f"{ports['metricsPort']}/metrics")):
        ours[role].child.wait_until(lambda url=url: status_of(f"http://127.0.0.1:{url}") == 200)
    for container in ours.values():
        _check_confinement(container.main_process(), image)

    # Every role but Flower has a part in a scale-up and a scale-down.
    pool = workloads.pool(disruption={"budgets": [{"nodes": "100%"}]})
    system.api.apply([pool, workloads.node_class(), workloads.deployment("web", 8, "1")])
    system.await_pods(8, timeout=180)
    assert len(judge.bound_by_tidepack) == 8
    doctor = release.run_in("launch", "tidepack", "doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert "usage" in release.run_in("control", *image.config["Cmd"]).stdout.lower()
    system.scale("web", 0)
    wait_for(lambda: not judge.ours("running") and not system.claims(), 180, "the nodes to go", 0.5)
    assert judge.harm() == []

    # Process 1 ignores a signal for which it has no handler, and its pod would then wait out the grace period.
    for role, container in ours.items():
        assert container.overfull_volumes() == [], role
        os.kill(container.main_process(), signal.SIGTERM)
    for role, container in ours.items():
        status, log = container.child.process.wait(60), container.child.log.read_text()
        assert status == 0, f"{role}: {log[-2000:]}"
        assert not any(text in log for text in ("Read-only file system", "Permission denied", "Traceback")), log


def _check_confinement(pid, image):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"65532"}
    assert (int(status["CapBnd"], 16), int(status["NoNewPrivs"]), status["NSpid"].split()[-1]) == (0, 1, "1")
    root = f"/proc/{pid}/root"
    assert os.path.samefile(root, image.root) and os.statvfs(root).f_flag & os.ST_RDONLY
