"""A pytest plugin that gives heavy test files to only as many xdist workers as there are slots."""

import os
import tempfile
from contextlib import nullcontext

import pytest
from xdist.scheduler import LoadFileScheduling

from tests.harness.slots import default_count, slots

# A control plane waits for a slot wherever it is started. Listing its file here also keeps a worker from idling.
HEAVY = (
    "tests/adapters/aws/test_catalog.py",  # beside a control plane, moto can outlast the client's read timeout
    "tests/chaos/",
    "tests/cli/test_demo.py",
    "tests/deploy/test_compose.py",
    "tests/deploy/test_release.py",
    "tests/e2e/",
    "tests/outages/test_",
    "tests/planning/test_differential.py",
    "tests/recording/test_command.py",
    "tests/sandbox/test_sandbox.py",
    "tests/simulation/test_differential.py",
    "tests/upgrade/",
)
_DIRECTORY = pytest.StashKey[str]()


def is_heavy(node_id):
    return node_id.startswith(HEAVY)


def _count():
    text = os.environ.get("TEST_SLOTS") or str(default_count())
    if not text.isdecimal() or not int(text):
        raise pytest.UsageError(f"TEST_SLOTS must be a whole number above 0, not {text!r}")
    return int(text)


class HeavyFirstScheduling(LoadFileScheduling):
    """Heavy files take longest, so they start first. The workers that have no slot run the light ones meanwhile."""

    def _assign_work_unit(self, node):
        others = sum(self._has_heavy_work(other) for other in self.assigned_work if other is not node)
        wants_heavy = others < _count()
        if chosen := next((file for file in self.workqueue if is_heavy(file) == wants_heavy), None):
            self.workqueue.move_to_end(chosen, last=False)
        super()._assign_work_unit(node)

    def _has_heavy_work(self, node):
        return any(is_heavy(file) and not all(done.values()) for file, done in self.assigned_work[node].items())


def pytest_configure(config):
    count = _count()
    if hasattr(config, "workerinput"):
        slots.share(config.workerinput["slots"], count)
    else:
        directory = tempfile.TemporaryDirectory(prefix="test-slots-")
        config.add_cleanup(directory.cleanup)
        config.stash[_DIRECTORY] = directory.name


def pytest_configure_node(node):
    node.workerinput["slots"] = node.config.stash[_DIRECTORY]


def pytest_xdist_make_scheduler(config, log):
    return HeavyFirstScheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture(scope="module", autouse=True)
def _slot(request):
    with slots.hold() if is_heavy(request.node.nodeid) else nullcontext():
        yield
