import itertools
import os

import pytest

from tests.harness.tools import require
from tests.kubelet.cluster import Cluster
from tests.kubelet.containment import NotContained, check_sealed
from tests.kubelet.scene import Scene

LOG_TAIL = 5000
_numbers = itertools.count(1)


@pytest.fixture(scope="session", autouse=True)
def contained():
    try:
        check_sealed()
    except NotContained as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"A kubelet would not be contained: {error}")
    require("kubelet")


@pytest.fixture(scope="session")
def cluster(shared_aws, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), shared_aws) as cluster:
        yield cluster


@pytest.fixture
def scene(cluster):
    scene = Scene(cluster, f"scene-{next(_numbers)}")
    yield scene
    # The logs end with the containment, so this is how a failed test shows them.
    for log in (*(machine.kubelet.log for machine in scene.machines()), *cluster.directory.glob("*.log")):
        print(f"==> {log} <==\n{log.read_text()[-LOG_TAIL:]}")
    scene.check()
    assert cluster.judge.harm() == []
