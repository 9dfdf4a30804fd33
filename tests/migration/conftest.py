import pytest

from tests.migration.world import THEIR_POOLS
from tidepack.manifests.kinds import RESOURCES
from tidepack.model.records import Kind
from tidepack.simulation.autoscaler import watcher


@pytest.fixture(autouse=True)
def karpenter_api(monkeypatch):
    """The simulated API server knows a collection by its plural alone, so Karpenter's pools get one of their own."""
    served = RESOURCES[Kind.KARPENTER_POOL]._replace(api_version="karpenter.test/v1", plural=THEIR_POOLS)
    monkeypatch.setitem(RESOURCES, Kind.KARPENTER_POOL, served)
    monkeypatch.setattr(watcher, "WATCHED", list(RESOURCES))
