"""The stages and the commands on the EC2 double and a simulated cluster, in virtual time."""

from dataclasses import replace

from benchmarks import workloads
from tests.adapters.aws.support import adapter
from tests.harness.node import describe
from tests.harness.user_data import BootFailure
from tests.outages.stages.driver import Driver
from tests.stages.rig import make_cluster
from tidepack.manifests.crds.definitions import definitions
from tidepack.manifests.kinds import OURS


class Installed(Driver):
    """It is also a command's clock: while that sleeps, the stages run and the instances that can register do."""

    def __init__(self, aws, redis=None, *documents, **settings):
        self.aws, self.denied, self.shortfall_mib, self._booted = aws, set(), 0, set()
        self.crds = {found["spec"]["names"]["plural"] for found in definitions()}
        aws.throttling = False  # its buckets fill in real time
        super().__init__(redis, make_cluster(), self._handle, **settings)
        self.client, self.context = self._client, replace(self.context, cloud=adapter(queue=""))
        self.load(*(documents or (workloads.node_class(), workloads.pool())))
        self.sleep(3)

    def time(self):
        return self.clock.now

    def sleep(self, seconds):
        self.advance(seconds, lambda: False, self._boot)

    def _boot(self):
        for instance in self.aws.instances("running"):
            if instance.id not in self._booted and self.aws.joining.admits(instance):
                self._booted.add(instance.id)
                try:
                    node, _ = describe(self.aws, instance, instance.private_dns_name, self.shortfall_mib)
                except BootFailure:
                    continue
                self.cluster.apply(node)

    def _handle(self, method, path, body, query):
        if path.endswith("/selfsubjectaccessreviews"):
            asked = body["spec"]["resourceAttributes"]
            return {"status": {"allowed": (asked["verb"], asked["resource"]) not in self.denied}}
        if path == f"/apis/{OURS}":
            return {"resources": [{"name": plural} for plural in self.crds]}
        return self.cluster.handle(method, path, body, query)
