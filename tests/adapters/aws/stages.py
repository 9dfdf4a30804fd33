"""The real stages in virtual time, with the instances of a simulated cluster kept in the strict double."""

import time

from msgspec.structs import replace

from tests.adapters.aws.support import OURS, adapter
from tests.harness.ec2.wire import ZONE_IDS
from tests.outages.stages.world import World
from tidepack.ports.cloud import Health, Instances
from tidepack.simulation.apiserver.pods import with_condition

_THROUGH_BOTO3 = {name for port in (Instances, Health) for name in vars(port) if not name.startswith("_")}


class OnAws:
    """A cloud that launches in the simulator, so that kubelets start. All calls about instances go through boto3."""

    def __init__(self, aws, cluster, simulated):
        self._aws, self._ec2, self._simulated, self._adapter = aws, cluster.ec2, simulated, adapter()
        self.template = {}
        aws.machines.clock = cluster.clock.time
        cluster.ec2.observers.insert(0, self._on_machine)

    def __getattr__(self, name):
        return getattr(self._adapter if name in _THROUGH_BOTO3 else self._simulated, name)

    def resolve(self, node_class, **options):
        resolved = self._simulated.resolve(node_class, **options)
        return replace(resolved, subnets=tuple(replace(s, zone_id=ZONE_IDS[s.zone]) for s in resolved.subnets))

    def terminate(self, *ids):
        results = self._adapter.terminate(*ids)
        for name in ids:
            if self._aws.machines.by_id[name].state != "running":
                self._ec2.terminate(name)
        return results

    def _on_machine(self, machine):
        if machine.running:
            found = machine.instance
            launched = self._aws.machines.launch(
                id=found.id,
                type=found.instance_type,
                zone=found.zone,
                capacity_type=machine.request.capacity_type,
                price=machine.price,
                tags=OURS | {"tidepack.dev/attempt": found.token, "tidepack.dev/nodeclaim": machine.claim},
                image=found.image,
                user_data="",
                subnet=self._aws.subnets[found.zone],
                template=self.template,
            )
            if launched.state != "running":
                self._ec2.stop(found.id)


class AwsWorld(World):
    def __init__(self, aws, *pools, redis=None, **settings):
        super().__init__(redis, *pools, **settings)
        self.aws, aws.throttling = aws, False  # the double's buckets fill in real time
        self.cloud = self._ec2._cloud = OnAws(aws, self._cluster, self._ec2._cloud)

    @property
    def state(self):
        return self._rig.state

    def update_instance(self, node, **changes):
        self.aws.update_instance(self.instance_id(node), **changes)

    def fail_status_check(self, node, check="instance"):
        """EC2 says that it has failed for a day, which only its own clock could know."""
        self.update_instance(node, impaired_since=time.time() - 86400, failed_checks=(check,))

    def set_condition(self, node, condition, status):
        self._api.nodes.patch(node, with_condition(self.node(node), condition, status, self.now))

    def protect(self, node):
        self._api.nodes.patch(node, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})

    def apply(self, manifest):
        self._cluster.apply(manifest)

    def nodes_in(self, zone):
        return [node for node in self.alive() if self.aws.machines.by_id[self.instance_id(node)].zone == zone]

    def class_condition(self):
        return self._api["ec2nodeclasses"].items["default"]["status"]["conditions"][0]
