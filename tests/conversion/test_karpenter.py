"""Karpenter's v1 objects, and what holds for the output of every format."""

import json

import pytest
import yaml

from benchmarks import workloads
from benchmarks.workloads import requirement
from tests.conversion.support import CAPACITY_TYPE, convert, their_class, their_pool


def test_the_marks_of_gitops_tools_are_not_copied():
    pool = their_pool()
    pool["metadata"]["labels"] = {
        "team": "web",
        "app.kubernetes.io/instance": "karpenter",
        "app.kubernetes.io/managed-by": "Helm",
        "argocd.argoproj.io/instance": "karpenter",
        "helm.sh/chart": "pools-1.0.0",
        "helm.toolkit.fluxcd.io/name": "pools",
        "kustomize.toolkit.fluxcd.io/name": "infra",
        "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
    }
    guards = {"argocd.argoproj.io/sync-options": "Prune=false", "helm.sh/resource-policy": "keep"}
    pool["metadata"]["annotations"] = guards | {
        "argocd.argoproj.io/tracking-id": "karpenter:karpenter.sh/NodePool:/general",
        "meta.helm.sh/release-name": "pools",
        "meta.helm.sh/release-namespace": "kube-system",
        "karpenter.sh/nodepool-hash": "1",
    }

    done = convert(pool, their_class())

    assert done.pools["general"]["metadata"] == {"name": "general", "labels": {"team": "web"}, "annotations": guards}
    assert done.code == 0


@pytest.mark.parametrize("limit", [{"cpu": "0"}, {"cpu": 0}, {"memory": "0Gi"}, {"nodes": "0"}])
def test_the_limit_of_a_cut_over_is_not_copied(limit):
    done = convert(their_pool(limits=limit | {"nvidia.com/gpu": "0"}), their_class())

    assert done.pools["general"]["spec"]["limits"] == {"nvidia.com/gpu": "0"}
    assert done.lost(f"spec.limits.{next(iter(limit))}", "no limit")


def test_reservations_are_carried():
    kinds, terms = (
        requirement(CAPACITY_TYPE, "reserved"),
        [{"id": "cr-1"}, {"tags": {"a": "b"}, "ownerID": "012345678901"}],
    )

    done = convert(their_pool(requirements=[kinds]), their_class(capacityReservationSelectorTerms=terms))

    assert (done.code, done.requirements("general")) == (0, {CAPACITY_TYPE: ("In", "reserved")})
    assert done.classes["default"]["spec"]["capacityReservationSelectorTerms"] == terms


def test_a_pool_goes_with_its_class():
    windows = their_class("windows", amiSelectorTerms=[{"alias": "windows2022@latest"}])

    done = convert(their_pool("dotnet", node_class="windows"), windows, their_pool(), their_class())

    assert (list(done.pools), list(done.classes)) == (["general"], ["default"])
    assert done.lost("NodePool dotnet", "class windows", "left out")


def test_the_limit_from_before_a_cut_over_comes_back_if_kubectl_recorded_it():
    pool = their_pool(limits={"cpu": "0"})
    applied = json.dumps(their_pool(limits={"cpu": 400}))
    pool["metadata"]["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": applied}

    done = convert(pool, their_class())

    assert (done.code, done.pools["general"]["spec"]["limits"]) == (0, {"cpu": "400"})
    assert "annotations" not in done.pools["general"]["metadata"]


def test_values_are_kept_and_each_loss_says_what_to_do():
    pool = their_pool(weight=10, limits={"cpu": 100})
    node_class = their_class(kubelet={"maxPods": 58}, detailedMonitoring=True, enclaveOptions={"enabled": True})

    done = convert(pool, node_class, workloads.deployment("web", 1))

    spec, class_spec = done.pools["general"]["spec"], done.classes["default"]["spec"]
    assert (spec["weight"], spec["limits"]) == (10, {"cpu": "100"})
    assert done.node("general")["requirements"] == pool["spec"]["template"]["spec"]["requirements"]
    assert class_spec["kubelet"] == {"maxPods": 58} and class_spec["detailedMonitoring"] is True
    assert len(done.losses) == 1
    assert done.lost("spec.enclaveOptions", "where they are")


def test_its_own_output_passes_unchanged():
    first = convert(their_pool(limits={"cpu": "0", "memory": "1Ti"}), their_class(userData="#!/bin/sh\necho 1\n"))

    second = convert(*yaml.safe_load_all(first.text))

    assert (second.code, second.text) == (0, first.text)


@pytest.mark.parametrize("value", ["y", "N", "1e3", "0o17", "on", "010"])
def test_text_that_kubectl_would_take_for_something_else_is_quoted(value):
    assert f"tier: '{value}'" in convert(their_pool(labels={"tier": value}), their_class()).text


def test_a_plain_al2_class_becomes_al2023():
    done = convert(their_pool(), their_class(amiSelectorTerms=[{"alias": "al2@v20240807"}]))

    assert done.classes["default"]["spec"]["amiSelectorTerms"] == [{"alias": "al2023@latest"}]
    assert list(done.pools) == ["general"] and done.lost("not al2", "try your workloads")


OWN_FLAG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {flags: [--max-pods=9]}}\n"


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"amiFamily": "AL2", "amiSelectorTerms": [{"id": "ami-1"}]}, "build the image"),
        ({"amiFamily": "Custom", "amiSelectorTerms": [{"alias": "al2@latest"}]}, "not AL2"),
        ({"amiSelectorTerms": [{"alias": "al2@latest"}], "userData": "/etc/eks/bootstrap.sh x"}, "bootstrap.sh"),
        ({"userData": OWN_FLAG}, "--max-pods"),
    ],
)
def test_a_class_whose_nodes_would_not_boot_is_left_out(spec, cause):
    done = convert(their_pool(), their_class(**spec))

    assert not done.pools and not done.classes and done.lost("EC2NodeClass default", cause)


def test_what_karpenter_takes_and_tidepack_refuses_does_not_cost_the_class():
    node_class = their_class(
        amiSelectorTerms=[{"alias": "bottlerocket@1.40.0"}],
        tags={"kubernetes.io/cluster/shop": "owned", "team": "a"},
        kubelet={"maxPods": "min(110, vcpus * 8)", "kubeReserved": {"cpu": "60 + vcpus * 5", "memory": "1Gi"}},
    )

    done = convert(node_class)

    spec = done.classes["default"]["spec"]
    assert spec["amiSelectorTerms"] == [{"alias": "bottlerocket@v1.40.0"}] and spec["tags"] == {"team": "a"}
    assert spec["kubelet"] == {"kubeReserved": {"memory": "1Gi"}} and len(done.losses) == 2


def test_role_replaces_an_instance_profile():
    done = convert(their_class(role=None, instanceProfile="old"), flags=["--role", "tidepack-node-shop"])

    spec = done.classes["default"]["spec"]
    assert spec["role"] == "tidepack-node-shop" and "instanceProfile" not in spec


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "Nodepool"}, "did you mean NodePool"),
        ({"apiVersion": None}, "apiVersion is missing"),
        ({"kind": "Provisioner", "apiVersion": "karpenter.sh/v1alpha5"}, "karpenter-convert"),
        ({"metadata": {"name": "General"}}, "metadata.name"),
    ],
)
def test_no_pool_is_skipped_in_silence(change, cause):
    done = convert(their_pool() | change, their_class())

    assert not done.pools and done.lost(cause)
