"""What a worker of an earlier release makes of a node class that today's watcher has mirrored."""

import json
import subprocess

from tests.adapters.aws.support import a_class
from tests.conversion.support import sample
from tidepack.model.base import encode

NEW_FIELDS = ("placementGroupSelector", "networkInterfaces", "ipPrefixCount", "connectionTracking", "cpuOptions")
OLD_SPECS = [{}, {"kubelet": {}}, {"metadataOptions": {"httpTokens": "required"}, "kubelet": {"maxPods": 9}}]
# Prints, for each record, the hashes that the release would give its spec, or null if it cannot decode it.
READER = """
import json, sys, msgspec
from tidepack.manifests.nodeclasses import read_node_class
from tidepack.model.records import TYPES, Kind
for line in sys.stdin:
    try:
        mirrored = msgspec.msgpack.decode(bytes.fromhex(line), type=TYPES[Kind.NODE_CLASS])
    except msgspec.ValidationError:
        print("null")
    else:
        own = read_node_class(msgspec.json.encode({"spec": mirrored.spec}))
        print(json.dumps([own.spec_hash, own.launch_hash]))
"""


def test_it_hashes_an_old_class_alike_and_cannot_decode_one_with_a_new_field(release):
    """So it never launches a node that lacks a setting, under a hash which says that the node has it."""
    newest = sample("launch-settings")[1]["spec"]
    new_specs = [{name: newest[name]} for name in (*NEW_FIELDS, "context", "blockDeviceMappings", "kubelet")]
    new_specs += [{"amiFamily": "Custom"}, {"hugepages": {"2Mi": "1Gi"}}]
    old, new = ([a_class(**spec) for spec in specs] for specs in (OLD_SPECS, new_specs))
    records = "\n".join(encode(found).hex() for found in old + new)

    answers = subprocess.check_output([*release.python, "-c", READER], input=records, text=True).splitlines()

    assert list(map(json.loads, answers)) == [[c.spec_hash, c.launch_hash] for c in old] + [None] * len(new)
