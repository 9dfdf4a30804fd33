import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness.process import wait_for
from tests.harness.system import TIDEPACK


def demo(folder, *arguments, **env):
    """Every process of the demo inherits its TMPDIR, by which the test can find them."""
    environment = os.environ | {"TMPDIR": str(folder)} | env
    return subprocess.Popen(
        [*TIDEPACK, "demo", *arguments],
        env=environment,
        cwd=folder,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def survivors(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [path.parent.name] * os.readlink(path).startswith(str(folder))
        except OSError:
            continue
    return found


def test_it_binds_every_pod_relaxes_falls_back_and_scales_down(tmp_path):
    running = demo(tmp_path, "-o", "json")
    out, told = running.communicate(timeout=240)
    summary = json.loads(out)
    assert running.returncode == 0, told
    assert summary["pods"] == summary["bound"] == 300 and summary["batches"][0] == 300
    assert summary["capacityErrors"] >= 1 and "12 relaxed" in told and "Flower: http://127.0.0.1:" in told
    down = summary["scaleDown"]
    assert down["pods"] == down["bound"] == 150 and down["hourlyCost"] < 0.7 * summary["hourlyCost"]
    assert survivors(tmp_path) == [] and list(tmp_path.iterdir()) == []


def test_chaos_leaks_nothing_and_a_configured_redis_is_left_clean(tmp_path, redis_server):
    (folder := tmp_path / "demo").mkdir()
    redis_server.client.set("tidepack:1:meta", "another installation's")
    running = demo(folder, "--chaos", "7", "-o", "json", TIDEPACK_REDIS_URL=redis_server.url)
    out, told = running.communicate(timeout=240)
    summary = json.loads(out)
    assert (summary["bound"], summary["leaked"], summary["launchedTwice"]) == (300, 0, 0), told
    assert len(summary["faults"]) >= 3
    assert redis_server.client.keys() == [b"tidepack:1:meta"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_it(tmp_path, number):
    running = demo(tmp_path, "--workers", "1")
    wait_for(lambda: len(survivors(tmp_path)) > 12, 60, "the demo's processes")
    running.send_signal(number)
    assert "Traceback" not in running.communicate(timeout=60)[1]
    wait_for(lambda: not survivors(tmp_path), 20, "the demo's processes to end")
