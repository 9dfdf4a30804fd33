"""The guard refuses when any one part of the containment is missing. `echo` stands where the kubelet would."""

import json
import os
import shutil
import subprocess

import pytest

from tests.harness.system import ROOT
from tests.kubelet.cluster import machine_env
from tests.kubelet.containment import HOST, NAMESPACES, TEMPORARY, host, mounts, namespaces
from tests.kubelet.guard import GUARD, POWERLESS, SAFE_FLAG, SAFE_SETTINGS
from tests.kubelet.hardware import MADE_UP, Hardware


@pytest.fixture
def start(tmp_path):
    def start(damage="true", before=(), powers=POWERLESS, drop_in=None, flags=(SAFE_FLAG,)):
        """`damage` is a shell command. It runs on the finished machine, in namespaces that end with the test."""
        (tmp_path / "config.json").write_text(json.dumps(SAFE_SETTINGS))
        (tmp_path / "user.conf").write_text(json.dumps(drop_in or {}))
        command = [*Hardware(2, 2, 2**32, 2**32).command(tmp_path), *before, "sh", "-c", f'{damage} && exec "$@"', "-"]
        command += [*powers, *GUARD, shutil.which("echo"), f"--config={tmp_path}/config.json"]
        command += [f"--config-dir={tmp_path}", *flags]
        done = subprocess.run(command, env=machine_env(), capture_output=True, text=True, timeout=120)
        assert bool(done.returncode) != bool(done.stdout), done
        return done.stderr if done.returncode else "started"

    return start


def told_that_the_host_has(**facts):
    return "env", f"{HOST}={json.dumps(host() | facts)}"


def test_a_whole_containment_starts_the_command(start):
    assert start() == "started"


def test_the_checkout_and_the_root_are_read_only():
    assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ("/", ROOT, "/tmp", "/dev", "/proc", "/sys"))


@pytest.mark.parametrize("path", MADE_UP)
def test_it_refuses_the_real_kernel_files(start, path):
    assert f"{path} is not on a tmpfs of this run" in start(f"umount --no-mtab --lazy {path}")


@pytest.mark.parametrize("name", [name for name in NAMESPACES if name not in ("mnt", "pid", "uts")])
def test_it_refuses_a_namespace_of_the_host(start, name):
    shared = host()["namespaces"] | {name: namespaces()[name]}
    assert f"shares namespaces with the host: {name}" in start(before=told_that_the_host_has(namespaces=shared))


def test_it_refuses_a_writable_mount_of_the_host(start):
    ours = [found.device for found in mounts() if found.path == os.path.dirname(TEMPORARY)]
    assert "/run is writable" in start(before=told_that_the_host_has(devices=host()["devices"] + ours))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"before": ("env", "-u", HOST)}, "not started by `make test-kubelet`"),
        ({"before": ("unshare", "--net"), "damage": "ip link set lo name eth0 up"}, "['eth0'], not only lo"),
        ({"damage": "mount --no-mtab --bind /dev/zero /dev/kmsg"}, "/dev/kmsg is not the null device"),
        ({"damage": "mount --no-mtab -t tmpfs tmpfs /dev && touch /dev/sda"}, "/dev has ['sda']"),
        ({"damage": "mount --no-mtab -t tmpfs tmpfs /proc/sys"}, "/proc/sys is writable"),
        ({"powers": ()}, "it has capabilities"),
        ({"drop_in": {"cgroupsPerQOS": True}}, "cgroupsPerQOS is not false"),
        ({"flags": ()}, f"{SAFE_FLAG} is missing"),
        ({"flags": (SAFE_FLAG, "--protect-kernel-defaults=false")}, "not known to be safe: --protect-kernel-defaults"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_refuses(start, change, reason):
    assert reason in start(**change)
