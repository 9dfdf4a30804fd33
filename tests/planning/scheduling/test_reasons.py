"""What a refused pod is told."""

import pytest

from benchmarks.workloads import HOST, REQUIRED, ZONE, daemon_set, deployment, pod, pod_rule, requirement, spread
from tests.planning.support import (
    ARCH,
    GPU,
    TYPE,
    A,
    B,
    L,
    M,
    S,
    full_node,
    node,
    planned,
    pod_term,
    pool,
    refused,
    running,
    taint,
    with_port,
)

WEB = {"app": "web"}
ONLY_A = pool("general", requirement(ZONE, A))
CASES = {
    "the pod does not tolerate its taint team=ml:NoSchedule": [pool(taints=[taint("team", value="ml")]), pod("web")],
    "its requirements match no instance type that has a price, a zone and an image": [
        pool(types=["m9.huge"]),
        pod("web"),
    ],
    f"the pod or its volume needs {ARCH} In [arm64], but it offers amd64": [pod("web", nodeSelector={ARCH: "arm64"})],
    "the pod or its volume needs a node affinity term that can match, and has only empty or invalid ones": [
        pod("web", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}}})
    ],
    "no type is large enough; the pod asks for 8 cpu, and the nearest, m5.2xlarge, has 7810m free": [
        daemon_set("agent"),
        pod("web", "8"),
    ],
    "no type is large enough; the pod asks for 30Gi memory, and the nearest, m5.2xlarge, has 29317Mi free": [
        pod("web", "1", "30Gi")
    ],
    "no type is large enough; the pod asks for 2 nvidia.com/gpu, and the nearest, g4dn.xlarge, has 1 free": [
        pool(types=[S, "g4dn.xlarge"]),
        pod("web", more={GPU: "2"}),
    ],
    "the pod asks for 2Mi hugepages-2Mi, and its nodes have at most 0 free; raise spec.hugepages in EC2NodeClass "
    "default": [pod("web", more={"hugepages-2Mi": "2Mi"})],
    "the pod asks for 1 example.com/fpga, which tidepack cannot provide on a new node; remove "
    "resources.limits.example.com/fpga from the pod's containers, or add a node that has it": [
        pod("web", more={"example.com/fpga": "1"})
    ],
    "the pod asks for 30Gi ephemeral-storage, and its nodes have at most 17Gi free; raise "
    "spec.blockDeviceMappings[].ebs.volumeSize in EC2NodeClass default": [
        pod("web", more={"ephemeral-storage": "30Gi"})
    ],
    "DaemonSet kube-system/agent runs on its nodes, and the pod's anti-affinity rules out a node with such a pod": [
        daemon_set("agent"),
        pod("web", affinity={"podAntiAffinity": {REQUIRED: [pod_term({"app": "agent"}, HOST, namespaceSelector={})]}}),
    ],
    "DaemonSet kube-system/agent takes host port 80/TCP on its nodes, and the pod wants it too": [
        with_port(daemon_set("another"), 81),
        with_port(daemon_set("agent"), 80),
        with_port(pod("web"), 80),
    ],
    "its cpu limit is 5, with 4 in use, and no type that fits is within what is left": [
        pool(limits={"cpu": 5}),
        deployment("web", 2, "3"),
    ],
    f"minValues asks for 2 values of {TYPE} in one launch, and the types that fit have 1 in all": [
        pool("general", requirement(TYPE, S, M, L) | {"minValues": 2}, types=()),
        pod("web", "5"),
    ],
    f"the pod's anti-affinity rules out every {ZONE} that it can launch in, as each has a pod matching app In [web]": [
        deployment("web", 4, affinity=pod_rule("podAntiAffinity", WEB, ZONE))
    ],
    f"in every {ZONE} that it can launch in, another pod's anti-affinity repels this one": [
        ONLY_A,
        node("a"),
        running("guard", "a", "guard", affinity=pod_rule("podAntiAffinity", WEB, ZONE)),
        pod("web"),
    ],
    "the pod's affinity needs a node with a pod matching app In [db], and none of those can take it": [
        pod("web", affinity=pod_rule("podAffinity", {"app": "db"}, HOST))
    ],
    f"a node in any {ZONE} open to the pod would break its spread over pods matching app In [web]": [
        ONLY_A,
        full_node("b", B),
        deployment("web", 2, topologySpreadConstraints=[spread(WEB)]),
    ],
    "its nodes lack the label rack, which the pod's spread needs": [
        pod("web", topologySpreadConstraints=[spread(WEB, "rack")])
    ],
}


@pytest.mark.parametrize("sentence", CASES)
def test_each_cause_has_its_sentence(sentence):
    assert list(refused(planned(*CASES[sentence])).values()) == [f"Pool general: {sentence}."]


def test_the_nearest_pool_is_named_first():
    pools = pool("tainted", taints=[taint("team")], weight=10), pool("small", types=[S])
    assert refused(planned(*pools, pod("web", "3")))["web"] == (
        "Pool small: no type is large enough; the pod asks for 3 cpu, and the nearest, m5.large, has 1930m free. "
        "Pool tainted: the pod does not tolerate its taint team:NoSchedule."
    )


def test_a_taint_is_named_even_if_the_pool_has_no_offering():
    report = planned(pool(types=["m9.huge"], taints=[taint("team")]), pod("web"))
    assert refused(report) == {"web": "Pool general: the pod does not tolerate its taint team:NoSchedule."}


def test_each_pool_is_told_its_own_obstacle():
    pools = pool("in-a", requirement(ZONE, A)), pool("in-b", requirement(ZONE, B))
    guard = running("guard", "a", "guard", affinity=pod_rule("podAntiAffinity", WEB, ZONE))
    web = pod("web", affinity=pod_rule("podAntiAffinity", {"app": "db"}, ZONE))
    assert refused(planned(*pools, node("a", A), node("b", B), guard, running("db", "b", "db"), web))["web"] == (
        f"Pool in-a: in every {ZONE} that it can launch in, another pod's anti-affinity repels this one. Pool in-b: "
        f"the pod's anti-affinity rules out every {ZONE} that it can launch in, as each has a pod matching app In [db]."
    )


def test_many_pools_are_cut_short():
    pools = [pool(f"p{number}", taints=[taint("team")]) for number in range(9)]
    assert refused(planned(*pools, pod("web")))["web"].endswith("team:NoSchedule. 3 more pools suit it less.")


def test_device_claims_are_refused():
    assert refused(planned(pod("web", resourceClaims=[{"name": "gpu"}]))) == {
        "web": "It has DRA resource claims, and tidepack cannot tell which node would meet them."
    }
