"""Runs this folder's tests inside the containment. Arguments go to pytest."""

import os
import subprocess
import sys
from pathlib import Path

from tests.kubelet import containment
from tests.kubelet.containment import HOST, TEMPORARY, UNSHARE, NotContained

HERE = Path(__file__).resolve().parent
SEAL = "--seal"


def outside(arguments):
    if sys.platform != "linux" or os.geteuid():
        raise NotContained("that takes root on Linux")
    containment.run(*UNSHARE, "true")
    env = os.environ | {HOST: containment.describe_host(), "TMPDIR": TEMPORARY}
    return subprocess.call([*UNSHARE, sys.executable, "-m", "tests.kubelet", SEAL, *arguments], env=env)


def inside(arguments):
    containment.seal()
    containment.check_sealed()
    if not HERE.exists():
        raise NotContained(f"the checkout is under one of {', '.join(containment.SCRATCH)}, which must be hidden")
    # The kernel ends every process of the namespace when this one ends.
    options = "-p", "no:cacheprovider", "--timeout=1200"
    return subprocess.call([sys.executable, "-m", "pytest", *options, HERE, *arguments])


if __name__ == "__main__":
    try:
        sys.exit(inside(sys.argv[2:]) if sys.argv[1:2] == [SEAL] else outside(sys.argv[1:]))
    except (NotContained, OSError) as error:
        print(f"The kubelet tests are skipped, because a kubelet cannot be contained here: {error}", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") else 0)
