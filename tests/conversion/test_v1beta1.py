"""Karpenter's v1beta1."""

import copy
import json

import pytest

from benchmarks import workloads
from tests.conversion.support import convert, sample, their_class, their_pool
from tests.reports.support import report_of, warned


def test_fields_move_to_their_places_in_v1():
    done = convert(*sample("v1beta1"))

    spec = done.classes["workers"]["spec"]
    assert done.code == 0 and done.node("batch")["expireAfter"] == "96h"
    assert spec["kubelet"] == {"maxPods": 4, "systemReserved": {"memory": "200Mi"}}
    assert spec["amiSelectorTerms"] == [{"alias": "bottlerocket@latest"}]
    assert spec["metadataOptions"] == {"httpPutResponseHopLimit": 2}


def test_pools_that_share_a_class_keep_their_own_kubelet_settings():
    batch, node_class = sample("v1beta1")
    plain = copy.deepcopy(batch) | {"metadata": {"name": "plain"}}
    del plain["spec"]["template"]["spec"]["kubelet"]

    done = convert(node_class, batch, plain)

    classes = {pool: done.classes[done.node(pool)["nodeClassRef"]["name"]]["spec"] for pool in done.pools}
    assert classes["batch"]["kubelet"]["maxPods"] == 4 and "kubelet" not in classes["plain"] and done.code == 0


def test_kubelet_settings_that_an_upgrade_left_in_an_annotation_count():
    pool = their_pool()
    pool["metadata"]["annotations"] = {
        "compatibility.karpenter.sh/v1beta1-kubelet-conversion": json.dumps({"maxPods": 7})
    }

    done = convert(pool, their_class(kubelet={"maxPods": 110}))

    assert done.classes["default"]["spec"]["kubelet"] == {"maxPods": 7}
    assert done.pools["general"]["metadata"] == {"name": "general"}


def test_kubelet_settings_are_not_lost_when_the_class_is_not_given():
    done = convert(sample("v1beta1")[0])

    assert not done.pools and not done.classes and done.lost("convert the two together")


@pytest.mark.parametrize("with_class", [True, False])
def test_a_plan_keeps_to_the_pools_kubelet_settings(with_class, tmp_path):
    report = report_of("plan", tmp_path, [*sample("v1beta1")[: 1 + with_class], workloads.deployment("web", 12)])

    assert [len(node["pods"]) for node in report["nodes"]] == [4, 4, 4]
    assert bool(warned(report, "workers is not given")) != with_class
