"""Cuts a whole test run off from its host. A kubelet changes kernel settings and deletes files.

There are two layers. `seal` is for the run, control plane included. `hardware.py` adds one machine for each kubelet,
and `guard.py` checks both from inside before it starts the kubelet.
"""

import ctypes
import json
import os
import stat
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

HOST = "KUBELET_TEST_HOST"  # what `describe_host` saw outside, for the checks inside
NAMESPACES = ("mnt", "pid", "net", "uts", "cgroup", "ipc")
UNSHARE = ("unshare", "--mount", "--pid", "--net", "--uts", "--cgroup", "--ipc", "--fork", "--kill-child")
SCRATCH = ("/run", "/var/lib", "/var/log")
TEMPORARY = "/run/tmp"  # /tmp stays visible and read-only, since the checkout may be there
DEVICES = {"null": 3, "zero": 5, "random": 8, "urandom": 9}  # by minor number; the major is 1
LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}


class NotContained(Exception):
    pass


class Mount(NamedTuple):
    device: str
    path: str
    writable: bool
    propagates: bool
    type: str


def mounts():
    found = []
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        own, _, source = line.partition(" - ")
        _, _, device, _, path, options, *peers = own.split()
        found.append(Mount(device, path, "rw" in options.split(","), bool(peers), source.split()[0]))
    return found


def namespaces():
    return {name: os.readlink(f"/proc/self/ns/{name}") for name in NAMESPACES}


def describe_host():
    return json.dumps({"namespaces": namespaces(), "devices": sorted({mount.device for mount in mounts()})})


def host():
    if HOST not in os.environ:
        raise NotContained("this process was not started by `make test-kubelet`")
    return json.loads(os.environ[HOST])


def require_own_namespaces():
    outside = host()["namespaces"]
    if shared := [name for name, identity in namespaces().items() if identity == outside[name]]:
        raise NotContained(f"it shares namespaces with the host: {', '.join(shared)}")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise NotContained(f"`{' '.join(done.args)}` failed: {done.stderr.strip()}")
    return done.stdout


def mount(*arguments):
    run("mount", "--no-mtab", *arguments)


def tmpfs(path, *options):
    Path(path).mkdir(exist_ok=True)
    mount("-t", "tmpfs", "-o", ",".join(("mode=755", *options)), "tmpfs", path)


def make_read_only(path):
    """With every mount below it, hidden ones too, which mount(8) cannot reach. Other namespaces see no change."""
    mount_setattr, at_fdcwd, at_recursive, read_only = 442, -100, 0x8000, 1
    attributes = struct.pack("4Q", read_only, 0, 0, 0)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(mount_setattr, at_fdcwd, path.encode(), at_recursive, attributes, ctypes.c_size_t(len(attributes))):
        raise NotContained(f"{path} cannot be made read-only: {os.strerror(ctypes.get_errno())}")


def mount_own_proc():
    mount("-t", "proc", "proc", "/proc")
    make_read_only("/proc")


def seal():
    """For the first process under UNSHARE."""
    require_own_namespaces()
    if any(found.propagates for found in mounts()):
        raise NotContained("a new mount would also appear on the host")
    make_read_only("/")
    mount_own_proc()
    for path in SCRATCH:
        tmpfs(path)
    Path(TEMPORARY).mkdir()
    _make_devices()
    run("ip", "link", "set", "lo", "up")


def _make_devices():
    tmpfs("/dev")
    for name, minor in DEVICES.items():
        os.mknod(f"/dev/{name}", stat.S_IFCHR | 0o666, os.makedev(1, minor))
    for name, target in LINKS.items():
        os.symlink(target, f"/dev/{name}")
    Path("/dev/kmsg").touch()
    mount("--bind", "/dev/null", "/dev/kmsg")
    Path("/dev/shm").mkdir()
    make_read_only("/dev")
    tmpfs("/dev/shm")


def check_sealed():
    """Raises NotContained unless all that `seal` does holds for this process. It only reads."""
    require_own_namespaces()
    if (up := [link["ifname"] for link in json.loads(run("ip", "-json", "link", "show", "up")) if link]) != ["lo"]:
        raise NotContained(f"the network interfaces that are up are {up}, not only lo")
    theirs = host()["devices"]
    for found in mounts():
        if found.writable and (found.type != "tmpfs" or found.device in theirs):
            raise NotContained(f"{found.path} is writable, and is not a tmpfs of this run")
        if found.propagates and found.device in theirs:
            raise NotContained(f"mounts under {found.path} would propagate")
    for path in (*SCRATCH, "/var/run", "/dev"):
        require_own_tmpfs(path)
    if strange := set(os.listdir("/dev")) - {*DEVICES, *LINKS, "kmsg", "shm"}:
        raise NotContained(f"/dev has {sorted(strange)}")
    if os.stat("/dev/kmsg").st_rdev != os.makedev(1, DEVICES["null"]):
        raise NotContained("/dev/kmsg is not the null device")


def require_own_tmpfs(path):
    number = os.stat(path).st_dev
    device = f"{os.major(number)}:{os.minor(number)}"
    if device in host()["devices"] or not any(found.device == device and found.type == "tmpfs" for found in mounts()):
        raise NotContained(f"{path} is not on a tmpfs of this run")
