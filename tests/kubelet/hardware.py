"""One made-up machine: an instance type's CPUs, memory and disk, as a kubelet finds them in /sys and /proc."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from tests.kubelet import containment
from tests.kubelet.containment import make_read_only, mount, tmpfs

MADE_UP = ("/sys", "/proc/sys", "/proc/cpuinfo", "/proc/meminfo")
# With protectKernelDefaults, a kubelet refuses to start on other values, where it would otherwise write these.
KERNEL_DEFAULTS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


class Hardware(NamedTuple):
    cpus: int
    threads_per_core: int
    memory: int  # bytes
    disk: int  # bytes

    def command(self, directory):
        """What to put before a command, so that it runs on this machine. Its files are written to `directory`."""
        for name, text in self._files().items():
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        (directory / "sys/fs/cgroup").mkdir(parents=True)
        unshare = ["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child"]
        return [*unshare, sys.executable, "-m", __name__, str(directory), str(self.disk)]

    def _files(self):
        files = {f"proc/sys/{name}": value for name, value in KERNEL_DEFAULTS.items()}
        files |= {"proc/sys/kernel/pid_max": 4194304, "proc/sys/kernel/threads-max": 4194304}
        kib, node, processors = self.memory // 1024, "sys/devices/system/node/node0", []
        files["proc/meminfo"] = f"MemTotal: {kib} kB\nMemFree: {kib} kB\nSwapTotal: 0 kB\nSwapFree: 0 kB"
        files |= {f"{node}/meminfo": f"Node 0 MemTotal: {kib} kB", f"{node}/distance": 10}
        files["sys/devices/system/cpu/online"] = f"0-{self.cpus - 1}"
        for cpu in range(self.cpus):
            # As on EC2, the first threads of all cores come before the second ones.
            core = cpu % (self.cpus // self.threads_per_core)
            for parent in ("sys/devices/system/cpu", node):
                topology = f"{parent}/cpu{cpu}/topology"
                files |= {f"{topology}/core_id": core, f"{topology}/physical_package_id": 0}
            processors.append(f"processor\t: {cpu}\ncpu MHz\t\t: 2500.000\nphysical id\t: 0\ncore id\t\t: {core}\n")
        return files | {"proc/cpuinfo": "\n".join(processors)}


def _enter(directory, disk):
    containment.check_sealed()
    containment.mount_own_proc()
    tmpfs("/var/log")
    tmpfs("/var/lib")
    tmpfs("/var/lib/kubelet", f"size={disk}")
    mount("--make-shared", "/var/lib/kubelet")  # or the kubelet tries to, and it may not mount
    mount("--rbind", "/sys/fs/cgroup", f"{directory}/sys/fs/cgroup")
    for path in MADE_UP:
        mount("--rbind", f"{directory}{path}", path)
        make_read_only(path)


if __name__ == "__main__":
    _enter(Path(sys.argv[1]), sys.argv[2])
    os.execvp(sys.argv[3], sys.argv[3:])
