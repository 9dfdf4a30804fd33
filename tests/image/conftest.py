import os
import shutil
import subprocess

import pytest

from tests.harness.system import ROOT
from tests.image.build import Image
from tests.image.runtime import unpack

RECORD = ROOT / "build/image"  # `make image` writes it


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not RECORD.exists():
        give_up("There is no image; `make test-image` builds it first.")
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
        give_up("Running the image without an engine takes root on Linux, with mount and PID namespaces.")
    unpacked = unpack(Image(*RECORD.read_text().split()), tmp_path_factory.mktemp("image") / "root")
    yield unpacked
    shutil.rmtree(unpacked.root)
