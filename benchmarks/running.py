"""Plans manifests as `tidepack plan` does."""

from tidepack.manifests.files.inventory import read_inventory
from tidepack.model.policy import Policy
from tidepack.model.records import ONLY, Kind
from tidepack.planning.planner import Planner, plan
from tidepack.planning.scheduling.pod_classes import PlanRequest
from tidepack.state.cluster import ClusterState


def parse(objects):
    return read_inventory(("benchmark", found) for found in objects)


def plan_inventory(inventory, catalog, planner=None):
    """A planner that is passed in keeps its compiled catalog from one call to the next."""
    state = ClusterState([*inventory, (Kind.CATALOG, ONLY, catalog)])
    pods = [pod for pod in state.pods.values() if pod.pending]
    return plan((planner or Planner(Policy())).prepare(state.snapshot(), pods), PlanRequest(pods), relax=True)
