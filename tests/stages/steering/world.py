"""A cluster in virtual time that has a surplus node, which no move would repay."""

from dataclasses import replace
from random import Random

from tests.outages.stages.world import World, pool
from tidepack.model import labels as keys
from tidepack.reports.status import status_report
from tidepack.stages.settings import PipelineSettings

COSTS = {keys.DELETION_COST, keys.OUR_DELETION_COST}


class SteeredWorld(World):
    def __init__(self, **settings):
        settings = {"restart_price": 1000, "min_node_age_seconds": 0} | settings
        super().__init__(None, pool(budget="100%", consolidate=True), **settings)
        self._rig.context = replace(self._rig.context, random=Random(0))
        self.patches = []  # the time and path of each patch of a node or pod, refused or not
        self._refusals.append(self._note)

    def _note(self, method, path, body):
        if method == "PATCH" and ("/pods/" in path or "/nodes/" in path):
            self.patches.append((self.now, path))

    def shrink(self, app="web"):
        """Three nodes are left half full."""
        settings = self._rig.context.settings
        self.configure(deletion_costs=False)
        self.deploy(app, 12, "450m")
        self.run(1)
        for pods in list(self.state.pods_on.values()):
            for pod in list(pods.values())[:2]:
                self.annotate(pod.name, {keys.DELETION_COST: "-1"})
        self.scale(app, 6)
        self.configure(deletion_costs=settings.deletion_costs)
        self.run(45)

    def configure(self, **settings):
        merged = PipelineSettings(**self._rig.context.settings.model_dump() | settings)
        self._rig.context = replace(self._rig.context, settings=merged)

    def lose_records(self):
        self._rig.store.wipe()

    def annotate(self, name, annotations):
        self._api.pods.patch(f"default/{name}", {"metadata": {"annotations": annotations}})

    def set_taints(self, name, taints):
        self._api.nodes.patch(name, {"spec": {"taints": taints}})

    def tainted(self):
        """The number of surplus taints of each node that has any."""
        taints = {name: node["spec"].get("taints", ()) for name, node in self._api.nodes.items.items()}
        counts = {name: sum("surplus" in taint["key"] for taint in own) for name, own in taints.items()}
        return {name: count for name, count in counts.items() if count}

    def costs(self):
        """The two annotations of each pod that has either."""
        metas = (pod["metadata"] for pod in self._api.pods.items.values() if "deletionTimestamp" not in pod["metadata"])
        found = {m["name"]: {k: v for k, v in m.get("annotations", {}).items() if k in COSTS} for m in metas}
        return {name: own for name, own in found.items() if own}

    @property
    def state(self):
        return self._rig.state

    @property
    def client(self):
        return self._rig._client

    @property
    def store_position(self):
        return self._rig.store.read("", 0).position

    def status(self):
        return status_report(self._rig.context.settings, self.state, self.now, mirror_current=True)
