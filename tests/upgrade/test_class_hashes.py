"""A node class that an earlier release accepted keeps its hashes, however it is spelled."""

import json
import random
import subprocess

from tidepack.manifests.crds.nodeclasses import read_node_class

# For each field that release 0.1.0 knows, values to choose from: defaults, empty ones, nulls, text and others.
KUBELET = {
    "maxPods": [0, 110, "58"],
    "podsPerCore": [0, 4],
    "kubeReserved": [{}, {"memory": "1Gi", "cpu": 1}, {"cpu": 0.5}],
    "systemReserved": [{}, {"pid": "1000", "cpu": "100m"}],
    "evictionHard": [{}, {"nodefs.available": "10%", "memory.available": "100Mi"}],
    "evictionSoft": [{}],
    "evictionSoftGracePeriod": [{}],
    "evictionMaxPodGracePeriod": [0, 60],
    "clusterDNS": [[], ["10.0.0.10"]],
    "cpuCFSQuota": [True, "false"],
    "imageGCHighThresholdPercent": [85, 90],
    "imageGCLowThresholdPercent": [80, 0],
    "cpuManagerPolicy": ["none", "static"],
    "cpuManagerPolicyOptions": [{}],
    "reservedSystemCPUs": ["", 0, "0-1"],
}
FULLEST_KUBELET = {name: values[-1] for name, values in KUBELET.items()} | {
    "evictionSoft": {"memory.available": "5%"},
    "evictionSoftGracePeriod": {"memory.available": "1m"},
    "cpuManagerPolicyOptions": {"strict-cpu-reservation": "false", "full-pcpus-only": "true"},
}
EBS = {"volumeType": ["gp3"], "iops": [0, 3000], "throughput": [125], "encrypted": [True, False]}
EBS |= {"deleteOnTermination": [True, False], "kmsKeyID": ["", "key"], "snapshotID": ["", "snap-1"]}
METADATA = {"httpEndpoint": ["enabled", "disabled"], "httpProtocolIPv6": ["enabled", "disabled"]}
METADATA |= {"httpPutResponseHopLimit": [1, 2], "httpTokens": ["required", "optional"]}
READER = """
import json, sys
from tidepack.manifests.nodeclasses import read_node_class
for found in map(read_node_class, sys.stdin.buffer):
    print(json.dumps([found.spec_hash, found.launch_hash]))
"""


def a_spec(chance):
    share = chance.choice([0.2, 0.6, 1])

    def some(fields):
        names = chance.sample(list(fields), len(fields))
        return {name: chance.choice([*fields[name] * 4, None]) for name in names if chance.random() < share}

    family = chance.choice(["AL2023", "Bottlerocket"])
    aliased = {"amiSelectorTerms": [{"alias": f"{family.lower()}@latest"}]} | some({"amiFamily": [family]})
    named = {"amiSelectorTerms": [{"name": "x", "owner": "", "tags": {}}, {"ssmParameter": "/x"}], "amiFamily": family}
    ebs = {"volumeSize": chance.choice(["20Gi", 2**35])} | some(EBS)
    optional = {
        "userData": ["", "# é\n"],
        "tags": [{}, {"b": "1", "a": ""}],
        "kubelet": [{}, some(KUBELET), some(KUBELET), FULLEST_KUBELET],
        "blockDeviceMappings": [[], [{"deviceName": "/dev/xvda", "ebs": ebs} | some({"rootVolume": [True, False]})]],
        "instanceStorePolicy": ["RAID0"],
        "metadataOptions": [{}, some(METADATA)],
        "detailedMonitoring": [True, False],
        "associatePublicIPAddress": [True, False],
    }
    return {
        **some(optional),
        **chance.choice([aliased, named]),
        **chance.choice([{"role": "nodes"}, {"role": "", "instanceProfile": "nodes"}]),
        "subnetSelectorTerms": [{"tags": {"b": "*", "a": "1"}}, {"id": "subnet-1", "tags": {}}],
        "securityGroupSelectorTerms": [{"name": "nodes", "id": ""}],
    }


def test_both_releases_give_a_manifest_the_same_hashes(release):
    chance = random.Random(0)
    manifests = [json.dumps({"spec": a_spec(chance)}) for _ in range(1000)]

    answers = subprocess.check_output([*release.python, "-c", READER], input="\n".join(manifests), text=True)

    for manifest, answer in zip(manifests, answers.splitlines(), strict=True):
        found = read_node_class(manifest.encode())
        assert [found.spec_hash, found.launch_hash] == json.loads(answer), manifest
