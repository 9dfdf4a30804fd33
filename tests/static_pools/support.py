"""A static pool beside a dynamic one, on the stages in virtual time."""

from tests.outages.stages import world as outages
from tests.outages.stages.world import MINUTE, World


def static_pool(replicas, *, name="fixed", budget="10%", most=None, **options):
    """It asks for consolidation, which a static pool ignores."""
    made = outages.pool(name, budget=budget, consolidate=True, **options)
    made["spec"] |= {"replicas": replicas} | ({} if most is None else {"limits": {"nodes": most}})
    return made


class StaticWorld(World):
    @property
    def rig(self):
        return self._rig

    def nodes(self, pool="fixed"):
        """Those whose instances have not been terminated."""
        machines = self._cluster.ec2.machines.values()
        return [machine.node_name for machine in machines if machine.request.pool == pool and not machine.terminated]

    def status_nodes(self):
        return self._api["nodepools"].items["fixed"].get("status", {}).get("nodes")

    def resize(self, replicas):
        self.patch_pool({"replicas": replicas}, "fixed")

    def settle_at(self, count, within=5 * MINUTE):
        self.run_until(lambda: len(self.nodes()) == self.status_nodes() == count, within, longest_stride=5)

    def protect(self, node, value="true"):
        self._api.nodes.patch(node, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}})


def started(replicas, *others, redis=None, settings=None, **options):
    world = StaticWorld(redis, static_pool(replicas, **options), *others, **settings or {})
    world.settle_at(replicas)
    return world
