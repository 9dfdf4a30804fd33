"""The last step before a kubelet: it checks the whole containment from inside, and only then becomes the command."""

import json
import os
import sys
from pathlib import Path

from tests.kubelet import containment
from tests.kubelet.containment import NotContained
from tests.kubelet.hardware import KERNEL_DEFAULTS, MADE_UP

# Without capabilities, the kubelet cannot undo a mount.
POWERLESS = ("setpriv", "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all")
GUARD = (sys.executable, "-m", "tests.kubelet.guard")
SAFE_SETTINGS = {
    "protectKernelDefaults": True,
    "cgroupsPerQOS": False,
    "makeIPTablesUtilChains": False,
    "failSwapOn": False,
    "enableServer": False,
    "oomScoreAdj": 0,
    "healthzPort": 0,
    "readOnlyPort": 0,
}
# A flag, because beside a drop-in the empty list in the file is lost.
SAFE_FLAG = "--enforce-node-allocatable="
# Any other flag could override a safe setting.
KNOWN_FLAGS = {"--config", "--config-dir", "--kubeconfig", "--cloud-provider", "--hostname-override", "--node-labels"}


def check_machine():
    containment.check_sealed()
    for path in MADE_UP:
        containment.require_own_tmpfs(path)
        if not os.statvfs(path).f_flag & os.ST_RDONLY:
            raise NotContained(f"{path} is writable")
    for name, value in KERNEL_DEFAULTS.items():
        if int(Path("/proc/sys", name).read_text()) != value:
            raise NotContained(f"/proc/sys/{name} is not {value}")
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if int(status["CapPrm"], 16) or int(status["CapBnd"], 16):
        raise NotContained("it has capabilities")


def check_settings(arguments):
    if SAFE_FLAG not in arguments:
        raise NotContained(f"the flag {SAFE_FLAG} is missing")
    flags = dict(argument.partition("=")[::2] for argument in arguments if argument != SAFE_FLAG)
    if unknown := flags.keys() - KNOWN_FLAGS:
        raise NotContained(f"these flags are not known to be safe: {', '.join(sorted(unknown))}")
    settings = {}
    for path in (Path(flags["--config"]), *sorted(Path(flags["--config-dir"]).rglob("*.conf"))):
        settings |= json.loads(path.read_text())
    for name, value in SAFE_SETTINGS.items():
        if settings.get(name) != value:
            raise NotContained(f"the setting {name} is not {json.dumps(value)}")


if __name__ == "__main__":
    try:
        check_machine()
        check_settings(sys.argv[2:])
    except NotContained as error:
        sys.exit(f"The kubelet was not started, because it is not contained: {error}")
    os.chdir("/var/lib/kubelet")
    os.execv(sys.argv[1], sys.argv[1:])
