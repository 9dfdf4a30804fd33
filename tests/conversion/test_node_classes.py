"""The settings of a node class that are carried over from Karpenter and eksctl."""

import pytest

from tests.conversion.support import convert, sample, their_class, their_pool

BOTTLEROCKET = {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}


def test_every_launch_setting_is_kept():
    [_, theirs] = sample("launch-settings")

    done = convert(*sample("launch-settings"))

    assert (done.code, done.classes["training"]["spec"]) == (0, theirs["spec"] | {"hugepages": {"2Mi": "10256Mi"}})


def test_a_custom_class_is_kept_and_told_of_the_taint():
    spec = {"amiFamily": "Custom", "amiSelectorTerms": [{"id": "ami-1"}], "userData": "/opt/join --max-pods=9"}

    done = convert(their_pool(), their_class(**spec))

    assert done.code == 0 and done.classes["default"]["spec"].items() >= spec.items()
    assert any("tidepack.dev/unregistered" in note for note in done.notes)
    assert not convert(their_class(**spec | {"userData": "/opt/join karpenter.sh/unregistered:NoExecute"})).notes


def test_a_kubelet_field_that_cannot_be_used_does_not_cost_the_class():
    kubelet = {"topologyManagerPolicy": "restricted", "featureGates": {"A": True}, "serializeImagePulls": False}

    done = convert(their_class(kubelet=kubelet, **BOTTLEROCKET))

    assert done.classes["default"]["spec"]["kubelet"] == {"serializeImagePulls": False}
    assert done.lost("spec.kubelet.topologyManagerPolicy") and done.lost("spec.kubelet.featureGates", "Bottlerocket")


@pytest.mark.parametrize(
    ("user_data", "family", "hugepages"),
    [
        ("#!/bin/sh\n# vm.nr_hugepages=1\nsysctl -w vm.nr_hugepages=512", {}, {"2Mi": "1Gi"}),
        ("#!/bin/sh\necho 4 | sudo tee /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages", {}, {"1Gi": "4Gi"}),
        ("#!/bin/sh\necho $PAGES > /proc/sys/vm/nr_hugepages", {}, None),
        ("#!/bin/sh\n[ -e /big ] && sysctl vm.nr_hugepages=512 || sysctl vm.nr_hugepages=8", {}, None),
        ('[settings.kernel.sysctl]\n"vm.nr_hugepages" = "3000"', BOTTLEROCKET, {"2Mi": "6000Mi"}),
        ('[settings.kernel.hugepages.static."1Gi"]\ncount = "2"', BOTTLEROCKET, {"1Gi": "2Gi"}),
        ('[settings.kernel.hugepages.static."2Mi"]\ncount = "0:128,1:256"', BOTTLEROCKET, None),
    ],
)
def test_a_fixed_number_of_huge_pages_in_the_user_data_is_stated(user_data, family, hugepages):
    done = convert(their_class(userData=user_data, **family))

    assert done.classes["default"]["spec"].get("hugepages") == hugepages
    assert done.code == 0 and any("spec.hugepages" in note for note in done.notes)


def test_a_node_group_keeps_its_placement_group_and_its_kubelet_settings():
    group = {"name": "train", "efaEnabled": True, "placement": {"groupName": "close"}}
    group["kubeletExtraConfig"] = {"featureGates": {"A": True}, "serializeImagePulls": False}
    config = {"apiVersion": "eksctl.io/v1alpha5", "kind": "ClusterConfig", "metadata": {"name": "shop"}}

    done = convert(config | {"nodeGroups": [group]})

    spec = done.classes["train"]["spec"]
    assert (spec["placementGroupSelector"], spec["kubelet"]) == ({"name": "close"}, group["kubeletExtraConfig"])
    assert done.code == 0
