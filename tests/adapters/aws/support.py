"""Builds what the launch stage hands to a cloud."""

import uuid

from benchmarks.workloads import node_class
from tests.harness.ec2 import REGION, ZONES
from tidepack.adapters.aws.api import Aws
from tidepack.adapters.aws.cloud import AwsCloud
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.model.catalog import Catalog
from tidepack.model.nodeclaims import LaunchAttempt, NodeClaim
from tidepack.ports.cloud import Fleet

TYPES = ["c5.large", "m5.large", "r5.large", "m5.2xlarge", "m6g.large", "g4dn.xlarge"]
ZONE = ZONES[0]
NOTHING = Catalog((), "")
OURS = {"tidepack.dev/cluster": "test"}


def adapter(cluster="test", take=None, **options):
    return AwsCloud(Aws(REGION, take), cluster, **{"queue": "test-interruptions"} | options)


def a_class(**spec):
    return read_node_class(node_class(**spec))


def a_claim(types=("m5.large",), count=1, capacity_type="on-demand", zone=ZONE, labels=None, **fields):
    token = uuid.uuid4().hex
    names = tuple(f"general-{token[:6]}-{index}" for index in range(count))
    labels = {
        "karpenter.sh/nodepool": "general",
        "topology.kubernetes.io/zone": zone,
        "node.kubernetes.io/instance-type": types[0],
        "karpenter.k8s.aws/instance-family": types[0].partition(".")[0],
        **(labels or {}),
    }
    attempt = LaunchAttempt(token, names)
    return NodeClaim(
        names[0], "general", "default", zone, capacity_type, tuple(types), attempt, 0, labels, {}, {}, **fields
    )


class Launcher:
    def __init__(self, cloud, catalog):
        self.cloud, self.types = cloud, {kind.name: kind for kind in catalog.types}
        self._resolved = {}

    def fleet(self, claim=None, **spec):
        claim, found = claim or a_claim(), a_class(**spec)
        if found.spec_hash not in self._resolved:
            self._resolved[found.spec_hash] = self.cloud.resolve(found)
        resolved = self._resolved[found.spec_hash]
        assert resolved.problem == ""
        return Fleet(claim, found, resolved, [self.types[name] for name in claim.options], cluster_uid="uid-1")

    def prepare(self, claim=None, **spec):
        return self.cloud.prepare(self.fleet(claim, **spec))

    def launch(self, claim=None, **spec):
        return self.cloud.launch(self.prepare(claim, **spec))
