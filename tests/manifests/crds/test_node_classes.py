"""What a node class may say, and which of its spellings launch the same node."""

import tomllib

import pytest

from tests.adapters.aws.support import a_class
from tests.adapters.aws.test_launch_options import interface
from tests.adapters.aws.test_user_data import BOTTLEROCKET, M5, ours, written
from tidepack.model.base import InputError
from tidepack.model.class_hashes import launches_alike
from tidepack.model.kubelet import machine
from tidepack.model.kubelet_config import BOTTLEROCKET_FIXED, BOTTLEROCKET_NAMES, PASSTHROUGH
from tidepack.model.nodeclasses import Kubelet
from tidepack.model.observations import shortfalls

RIVAL_OPTIONS = {"distribute-cpus-across-numa": "true", "prefer-align-cpus-by-uncorecache": "true"}


def disk(**ebs):
    return {"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "20Gi", **ebs}}]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (disk(volumeInitializationRate=100), "volumeInitializationRate: it needs a snapshotID"),
        (disk(volumeInitializationRate=50, snapshotID="snap-1"), "volumeInitializationRate: Expected `int` >= 100"),
        ({"networkInterfaces": [interface(0, 1)]}, "networkInterfaces: one must have networkCardIndex 0"),
        ({"networkInterfaces": [interface(0, 0, "efa-only")]}, "other than efa-only"),
        ({"networkInterfaces": [interface(0, 0), interface(0, 0)]}, "the same networkCardIndex and deviceIndex"),
        ({"networkInterfaces": [interface(0, 0, "efa"), interface(0, 1, "efa-only")]}, "only one EFA"),
        ({"networkInterfaces": [interface(0, 0), interface(0, 1)], "associatePublicIPAddress": True}, "no public"),
        ({"placementGroupSelector": {}}, "exactly one of name and id"),
        ({"placementGroupSelector": {"id": "close"}}, "placementGroupSelector.id: 'close' is not an id"),
        ({"connectionTracking": {"udpTimeout": 61}}, "connectionTracking.udpTimeout"),
        ({"cpuOptions": {"threadsPerCore": 1}}, "cpuOptions.threadsPerCore: tidepack does not support"),
        ({"hugepages": {"2M": "1Gi"}}, "hugepages.2M: the size of a page is 2Mi or 1Gi"),
        ({"hugepages": {"2Mi": 512}}, "hugepages.2Mi: '512' is not a whole number of pages"),
        ({"kubelet": {"serializeImagePull": False}}, "did you mean serializeImagePulls"),
        ({"kubelet": {"serializeImagePulls": "maybe"}}, "serializeImagePulls: expected true or false"),
        ({"kubelet": {"serializeImagePulls": True, "maxParallelImagePulls": 5}}, "maxParallelImagePulls"),
        ({"kubelet": {"imageMaximumGCAge": "7d"}}, "imageMaximumGCAge: '7d' is not a duration"),
        ({"kubelet": {"imageMaximumGCAge": "1m"}}, "must be above imageMinimumGCAge"),
        ({"kubelet": {"authentication": {"webhook": {"cacheTTL": "Never"}}}}, "webhook.cacheTTL"),
        ({"kubelet": {"shutdownGracePeriod": "10s", "shutdownGracePeriodCriticalPods": "1m"}}, "CriticalPods"),
        ({"kubelet": {"containerLogMaxSize": "50MB"}}, "containerLogMaxSize: '50MB' is not a quantity"),
        ({"kubelet": {"topologyManagerPolicy": "single-numa-node"}}, "rejects pods that fit the node"),
        ({"kubelet": {"cpuManagerPolicy": "static", "cpuManagerPolicyOptions": RIVAL_OPTIONS}}, "not both be on"),
        ({"kubelet": {"reservedSystemCPUs": "0", "enforceNodeAllocatable": ["pods", "kube-reserved"]}}, "only pods"),
        ({"kubelet": {"staticPodPath": "/pods"}}, "it would change what fits"),
        ({"kubelet": {"serializeImagePulls": True}, **BOTTLEROCKET}, "no Bottlerocket setting"),
    ],
)
def test_what_would_not_launch_or_boot_is_refused_by_name(spec, message):
    with pytest.raises(InputError, match=message):
        a_class(**spec)


def test_kubelet_fields_reach_the_node_with_their_types_and_change_no_plan():
    text = {"serializeImagePulls": "false", "kubeAPIQPS": "50", "memoryThrottlingFactor": "0.8", "resolvConf": ""}
    nested = {"featureGates": {"A": "true"}, "memorySwap": {"swapBehavior": "NoSwap"}, "enforceNodeAllocatable": []}
    typed = {"serializeImagePulls": False, "kubeAPIQPS": 50, "memoryThrottlingFactor": 0.8, "featureGates": {"A": True}}

    assert ours(written(kubelet=text | nested)) == ours(written()) | text | nested | typed
    assert machine(M5, a_class(kubelet=text | nested).spec) == machine(M5, a_class().spec)


def test_bottlerocket_gets_them_under_its_own_names():
    kubelet = {"serializeImagePulls": False, "registryPullQPS": 10, "allowedUnsafeSysctls": ["net.core.somaxconn"]}
    plain, found = (tomllib.loads(written(kubelet=k, **BOTTLEROCKET))["settings"]["kubernetes"] for k in ({}, kubelet))

    assert found == plain | {"registry-qps": 10, "allowed-unsafe-sysctls": ["net.core.somaxconn"]}
    assert (
        BOTTLEROCKET_NAMES.keys() <= set(Kubelet.__struct_encode_fields__) and BOTTLEROCKET_FIXED.keys() <= PASSTHROUGH
    )


def test_a_custom_image_keeps_its_own_pod_limit_and_uses_its_first_disk():
    disks = [{"deviceName": "/dev/sda1", "ebs": {"volumeSize": "50Gi"}}]
    capacity = machine(M5, a_class(amiFamily="Custom", blockDeviceMappings=disks, ipPrefixCount=1).spec).capacity
    assert (capacity["pods"], capacity["ephemeral-storage"]) == (29, 50 << 30)


def test_huge_pages_that_a_node_turns_out_to_lack_are_learned():
    estimate = machine(M5, a_class(hugepages={"1Gi": "2Gi"}).spec)
    [found] = shortfalls(estimate, {"hugepages-1Gi": 0})
    assert (found.resource, found.amount) == ("hugepages-1Gi", 2 << 30)


DEFAULTS = [
    {"kubelet": {}},
    {"kubelet": {"cpuManagerPolicy": "none", "podsPerCore": 0, "cpuCFSQuota": True, "featureGates": {}}},
    {"kubelet": {"evictionHard": {"memory.available": "100Mi"}, "imageGCHighThresholdPercent": 85}},
    {"metadataOptions": {"httpEndpoint": "enabled", "httpPutResponseHopLimit": 1, "httpTokens": "required"}},
    {"amiFamily": "AL2023", "detailedMonitoring": False, "tags": {}, "userData": ""},
    disk(volumeType="gp3", encrypted=True, deleteOnTermination=True),
    {"cpuOptions": {"nestedVirtualization": "disabled"}, "connectionTracking": {}, "hugepages": {}, "context": ""},
    {"ipPrefixCount": 0, "networkInterfaces": []},
    {"ipPrefixCount": 2},  # no default, but Karpenter's nodes do not drift by it either
]


@pytest.mark.parametrize("written_out", DEFAULTS)
def test_a_default_drifts_nothing_when_it_is_written_out_or_taken_out_again(written_out):
    plain, explicit = a_class(), a_class(**written_out)
    assert launches_alike(explicit, plain.launch_hash) and launches_alike(plain, explicit.launch_hash)


@pytest.mark.parametrize(
    "change",
    [
        {"amiFamily": "Custom"},
        {"kubelet": {"serializeImagePulls": False}},
        {"kubelet": {"cpuCFSQuota": False}},
        {"kubelet": {"evictionHard": {"memory.available": "200Mi"}}},
        disk(volumeType="gp3", encrypted=True, deleteOnTermination=False),
        {"networkInterfaces": [interface(0, 0), interface(0, 1, "efa-only")]},
        {"connectionTracking": {"udpTimeout": 30}},
        {"cpuOptions": {"nestedVirtualization": "enabled"}},
        {"placementGroupSelector": {"name": "close"}},
        {"context": "reserved-1"},
        {"hugepages": {"2Mi": "1Gi"}},
    ],
)
def test_any_other_change_drifts_in_both_directions(change):
    plain, changed = a_class(), a_class(**change)
    assert not launches_alike(changed, plain.launch_hash) and not launches_alike(plain, changed.launch_hash)


def test_the_kubelet_s_own_default_is_a_change_if_the_user_data_sets_another():
    own = {"userData": "[settings.kubernetes]\ncpu-cfs-quota-enforced = false\n", **BOTTLEROCKET}
    assert not launches_alike(a_class(kubelet={"cpuCFSQuota": True}, **own), a_class(**own).launch_hash)
