"""Whatever a field holds, the output is fit to apply and the rest is a message."""

import json
import os
import random
from contextlib import suppress

import pytest

from benchmarks import workloads
from tests.conversion.support import assert_fit_to_apply, sample
from tidepack.manifests.crds.conversion import convert
from tidepack.manifests.files.documents import parse
from tidepack.manifests.foreign.inventory import read_any_inventory
from tidepack.model.base import InputError

WRONG = (None, "", "x", "0", "-1", True, [], [None], ["x"], [[]], [{}], {}, {"x": "y"}, {"x": {}})
RULES = [workloads.requirement("eks.amazonaws.com/instance-cpu", "4")]
AFFINITY = {"nodeAffinity": {workloads.REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": RULES}]}}}
TIED = workloads.deployment("web", 1, nodeSelector={"eks.amazonaws.com/nodegroup": "jobs"}, affinity=AFFINITY)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("name", ["auto-mode", "v1beta1", "eksctl"])
def test_a_wrong_value_anywhere(name):
    rng, clean = random.Random(name), json.dumps([*sample(name), TIED])
    for _ in range(int(os.environ.get("MUTATIONS", "100"))):
        objects = json.loads(clean)
        holder, key = rng.choice(
            [(h, k) for found in objects for h, k in places(found) if k != "kind" or h is not found]
        )
        holder[key] = rng.choice(WRONG)
        [read] = parse(json.dumps(objects))

        converted, losses = convert(("file", found) for found in read)

        assert converted or losses or key in ("apiVersion", "managedNodeGroups", "nodeGroups")
        for document in converted:
            assert_fit_to_apply(document)
        read_any_inventory((("file", found) for found in read), lenient=True)
        with suppress(InputError):
            read_any_inventory(("file", found) for found in read)
