"""The readers on bytes, as the watcher calls them, and on Karpenter's own objects."""

import json

import pytest

from benchmarks.workloads import REQUIRED, daemon_set, node_class, pool, requirement
from tests.manifests.reading import GI, bare_pod, inventory, manifest, refusal
from tidepack.manifests.core.nodes import read_node, read_volume_limits
from tidepack.manifests.core.pods import read_daemon_set, read_pod
from tidepack.manifests.crds.nodeclasses import read_node_class
from tidepack.manifests.crds.nodepools import read_pool
from tidepack.manifests.files.documents import parse
from tidepack.model.nodepools import Budget
from tidepack.model.records import Kind
from tidepack.model.requirements import satisfies
from tidepack.model.taints import Taint, untolerated

KARPENTER = """
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: spot, uid: a1, generation: 3, creationTimestamp: "2026-01-31T12:00:00Z"}
spec:
  weight: 10
  limits: {cpu: 1k, memory: 1000Gi}
  disruption:
    consolidateAfter: 1m
    consolidationPolicy: WhenEmptyOrUnderutilized
    budgets: [{nodes: 10%}, {nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h, reasons: [Drifted]}]
  template:
    metadata: {}
    spec:
      expireAfter: 720h0m0s
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: main}
      requirements: [{key: karpenter.k8s.aws/instance-family, operator: Exists, minValues: 5}]
status:
  conditions: [{type: Ready, status: "True", observedGeneration: 3, message: ""}]
  resources: {cpu: "0", nodes: "0"}
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: main, uid: a2, finalizers: [karpenter.k8s.aws/termination]}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@v20260101}]
  subnetSelectorTerms: [{tags: {karpenter.sh/discovery: shop}}]
  securityGroupSelectorTerms: [{id: sg-0123}]
  metadataOptions: {httpEndpoint: enabled, httpProtocolIPv6: disabled, httpPutResponseHopLimit: 1, httpTokens: required}
  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {volumeSize: 100Gi, volumeType: gp3, encrypted: yes}}]
  kubelet: {maxPods: 110, evictionHard: {memory.available: 5%}}
status:
  amis: [{id: ami-0123, requirements: [{key: kubernetes.io/arch, operator: In, values: [amd64]}]}]
  subnets: [{id: subnet-0123, zone: us-east-1a, zoneID: use1-az1}]
"""


def raw(document):
    return json.dumps(document).encode()


def test_a_dump_of_karpenters_objects():
    found = inventory(*parse(KARPENTER))
    spot, spec = found.records[Kind.POOL]["spot"], found.records[Kind.NODE_CLASS]["main"].spec
    assert (spot.weight, spot.limits, spot.expire_after) == (10, {"cpu": 1_000_000, "memory": 1000 * GI}, 2_592_000)
    assert spot.budgets[1] == Budget(0, False, ("Drifted",), "0 9 * * mon-fri", 28_800)
    assert (spec.kubelet.max_pods, spec.block_devices[0].ebs.encrypted) == (110, True)
    assert found.warnings == []


@pytest.mark.parametrize(
    ("read", "document", "message"),
    [
        (read_pool, pool(limit={}), "spec.limit: unknown field; did you mean limits?"),
        (read_pool, pool(limits={"cpus": 8}), "spec.limits.cpus: unknown resource; did you mean cpu?"),
        (read_pool, pool(weight=101), "spec.weight: Expected `int` <= 100"),
        (
            read_node_class,
            node_class(kubelet={"maxpods": 9}),
            "spec.kubelet.maxpods: unknown field; did you mean maxPods?",
        ),
        (
            read_node_class,
            node_class(amiFamily="AL2"),
            "spec.amiFamily: expected AL2023 or Bottlerocket or Custom, found 'AL2'",
        ),
    ],
)
def test_our_own_objects_are_strict(read, document, message):
    assert refusal(read, raw(document)) == message


def test_a_json_boolean_serves_as_a_kubelet_option():
    kubelet = {"cpuManagerPolicy": "static", "cpuManagerPolicyOptions": {"full-pcpus-only": True}}
    assert read_node_class(node_class(kubelet=kubelet)).spec.kubelet.cpu_manager_policy_options == {
        "full-pcpus-only": "true"
    }


def test_nulls_are_absent_fields():
    pod = bare_pod({"name": "main", "resources": None}, tolerations=None) | {"status": {"conditions": None}}
    assert read_pod(raw(pod)) == read_pod(raw(bare_pod()))
    assert read_node(raw(manifest("Node", "n", metadata={"labels": None}, spec={"taints": None}))).labels == {}
    assert read_volume_limits(raw(manifest("CSINode", "n", spec={"drivers": None}))) == {}


def test_odd_values_that_the_api_server_accepts():
    terms = [{"matchExpressions": [requirement("size", bound, operator="Gt")]} for bound in ("big", "4")]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    pod = read_pod(raw(bare_pod(affinity=affinity, terminationGracePeriodSeconds=2**40)))
    assert pod.grace == 2**40
    assert [satisfies(pod.shape.node_affinity, {"size": size}) for size in ("4", "5", "big")] == [False, True, False]


@pytest.mark.parametrize("host_network", [True, False])
def test_a_daemon_on_the_host_network_tolerates_a_node_without_one(host_network):
    shape = read_daemon_set(raw(daemon_set("cni", hostNetwork=host_network)))
    taint = Taint("node.kubernetes.io/network-unavailable", "NoSchedule")
    assert untolerated([taint], shape.tolerations) == (None if host_network else taint)


@pytest.mark.parametrize("numbers", [(2, 1), (1, 2)])
def test_the_largest_min_values_of_a_key_counts(numbers):
    rules = [requirement("kubernetes.io/arch", operator="Exists") | {"minValues": number} for number in numbers]
    assert read_pool(pool(requirements=rules)).min_values == {"kubernetes.io/arch": 2}


def test_a_question_mark_in_a_schedule_is_a_star():
    budgets = [{"nodes": "0", "schedule": "0 9 ? * mon-fri", "duration": "8h"}]
    assert read_pool(pool(disruption={"budgets": budgets})).budgets[0].schedule == "0 9 * * mon-fri"
