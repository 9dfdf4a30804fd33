"""Allocatable, reserved cores and pinned pods."""

import pytest

from benchmarks.workloads import node_class, pod
from tests.planning.support import POOL, TYPE, L, M, S, bought, container, full_node, node, planned, pool, refused
from tidepack.model.base import InputError

FULL, STRICT = {"full-pcpus-only": "true"}, {"strict-cpu-reservation": "true"}


def only(kind, *objects, **kubelet):
    return planned(pool(types=[kind]), node_class(kubelet=kubelet), *objects)


def static(kind, *pods, options=None, **kubelet):
    return only(kind, *pods, cpuManagerPolicy="static", cpuManagerPolicyOptions=options or {}, **kubelet)


def pinned(name, cpu, init=None):
    inits = [container("setup", init, guaranteed=True)] if init else []
    return pod(name, containers=[container("main", cpu, guaranteed=True)], initContainers=inits)


@pytest.mark.parametrize(
    ("kubelet", "changed"),
    [
        ({}, {}),
        ({"kubeReserved": {"cpu": "200m", "memory": "1Gi"}}, {"cpu": "1800m", "memory": "6453Mi"}),
        ({"systemReserved": {"cpu": "30m", "ephemeral-storage": "2Gi"}}, {"cpu": "1900m", "ephemeral-storage": "15Gi"}),
        (
            {"evictionHard": {"memory.available": "500Mi", "nodefs.available": "100%"}},
            {"memory": "6503Mi", "ephemeral-storage": "19Gi"},
        ),
        ({"evictionHard": {"memory.available": "25%"}}, {"memory": "5231360Ki"}),
        ({"evictionSoft": {"memory.available": "1Gi"}, "evictionSoftGracePeriod": {"memory.available": "1m"}}, {}),
        ({"maxPods": 110}, {"pods": "110"}),
        ({"maxPods": 110, "podsPerCore": 4}, {"pods": "8"}),
        ({"reservedSystemCPUs": "0"}, {"cpu": "1"}),
    ],
)
def test_allocatable_follows_the_kubelet_block(kubelet, changed):
    plain = {"cpu": "1930m", "memory": "6903Mi", "pods": "29", "ephemeral-storage": "17Gi"}
    assert only(S, pod("web"), **kubelet)["nodes"][0]["allocatable"] == plain | changed


@pytest.mark.parametrize(
    ("kind", "cpu"), [(M, "3920m"), (L, "7910m"), ("m5.4xlarge", "15890m"), ("m5.12xlarge", "47810m")]
)
def test_reserved_cpu_grows_with_the_machine(kind, cpu):
    assert only(kind, pod("web"))["nodes"][0]["allocatable"]["cpu"] == cpu


def test_bottlerocket_reserves_memory_for_max_pods():
    image = node_class(amiSelectorTerms=[{"alias": "bottlerocket@latest"}], kubelet={"maxPods": 10})
    assert planned(image, pod("web"))["nodes"][0]["allocatable"]["memory"] == "7112Mi"


def test_a_reserved_interface_takes_pod_slots():
    assert planned(pod("web"), reserved_enis=1)["nodes"][0]["allocatable"]["pods"] == "20"


@pytest.mark.parametrize(
    ("disks", "storage"),
    [
        ({"blockDeviceMappings": [{"deviceName": "/dev/xvda", "ebs": {"volumeSize": "100Gi"}}]}, "89Gi"),
        ({"instanceStorePolicy": "RAID0"}, str(112_500_000_000 - 2**30)),
    ],
)
def test_ephemeral_storage_follows_the_disks(disks, storage):
    report = planned(pool(types=["g4dn.xlarge"]), node_class(**disks), pod("web"))
    assert report["nodes"][0]["allocatable"]["ephemeral-storage"] == storage


@pytest.mark.parametrize("kubelet", [{"reservedSystemCPUs": "0,2"}, {"systemReserved": {"memory": "8Gi"}}])
def test_a_type_whose_kubelet_would_not_start_is_not_bought_even_for_a_pod_that_asks_nothing(kubelet):
    assert bought(planned(node_class(kubelet=kubelet), pod("web", "0", "0"))) == [M]
    assert refused(only(S, pod("web", "0", "0"), **kubelet)) == {
        "web": "Pool general: its node class's kubelet settings leave no room on any type that the pod allows."
    }


@pytest.mark.parametrize(
    ("kind", "kubelet", "cpus"),
    [
        (L, {}, [0]),
        (L, {"kubeReserved": {"cpu": "1"}}, [0]),
        (L, {"kubeReserved": {"cpu": "1"}, "systemReserved": {"cpu": "100m"}}, [0, 4]),
        (L, {"kubeReserved": {"cpu": "3"}}, [0, 4, 1]),
        (L, {"reservedSystemCPUs": "0-1,5"}, [0, 1, 5]),
        ("m6g.2xlarge", {"kubeReserved": {"cpu": "2"}}, [0, 1]),
    ],
)
def test_reserved_cpus(kind, kubelet, cpus):
    assert static(kind, pod("web"), **kubelet)["nodes"][0]["reservedCpus"] == cpus


def test_no_core_is_reserved_without_the_static_policy():
    assert only(L, pod("web"))["nodes"][0]["reservedCpus"] == []


@pytest.mark.parametrize(("low", "high"), [(80, 80), (90, 70), (None, 0), (100, None)])
def test_image_collection_thresholds_that_would_stop_the_kubelet_are_refused(low, high):
    given = {"imageGCLowThresholdPercent": low, "imageGCHighThresholdPercent": high}
    with pytest.raises(InputError, match="must be below imageGCHighThresholdPercent"):
        static(L, **{name: value for name, value in given.items() if value is not None})


def test_the_static_policy_needs_a_reservation():
    with pytest.raises(InputError, match="static needs reserved CPU"):
        static(L, kubeReserved={"cpu": "0"})


@pytest.mark.parametrize(
    ("kind", "pods", "settings", "nodes"),
    [
        (L, [pinned("a", "6")], {"kubeReserved": {"cpu": "1100m"}}, 1),
        (L, [pinned("a", "7")], {"kubeReserved": {"cpu": "1100m"}}, 0),
        (L, [pinned("a", "3")], {}, 1),
        (L, [pinned("a", "3")], {"options": FULL}, 0),
        (L, [pinned("a", "2", init="1")], {"options": FULL}, 0),
        (L, [pinned("a", "2500m"), pod("burstable", "3")], {"options": FULL}, 1),
        ("m6g.2xlarge", [pinned("a", "3")], {"options": FULL}, 1),
        (L, [pinned("a", "6")], {"options": FULL}, 1),
        (L, [pinned("a", "6")], {"options": FULL, "reservedSystemCPUs": "0,4"}, 1),
        (L, [pinned("a", "6")], {"options": FULL, "reservedSystemCPUs": "0,1"}, 0),
        (L, [pinned("a", "4", init="4")], {"options": FULL}, 0),
        (M, [pinned("a", "2", init="1"), pinned("b", "1")], {}, 2),
        (M, [pinned("a", "3")], {}, 1),
        (M, [pinned("a", "3")], {"options": STRICT}, 0),
    ],
)
def test_no_pinned_pod_is_planned_where_the_kubelet_would_reject_it(kind, pods, settings, nodes):
    assert len(static(kind, *pods, **settings)["nodes"]) == nodes


def test_pinning_costs_nothing_without_the_static_policy():
    assert len(only(M, pinned("a", "2", init="1"), pinned("b", "1"))["nodes"]) == 1


def test_an_existing_nodes_pinned_cpus_are_counted():
    old = node("old", cpu="3920m", labels={POOL: "general", TYPE: M}, capacity={"cpu": "4"})
    first = pinned("a", "2", init="1")
    first["spec"]["nodeName"] = "old"
    assert static(M, old, first, pinned("b", "1"))["existing"] == []
    assert static(M, old, first, pod("b", "1"))["nodes"] == []


def test_an_odd_pinned_pod_is_told_why():
    assert refused(static(L, pinned("a", "1"), options=FULL))["a"] == (
        "Pool general: its kubelet has full-pcpus-only and would reject a pinned container with an odd number of CPUs."
    )


def test_the_least_observed_memory_replaces_the_estimate():
    def seen(name, memory):
        return full_node(name, memory="1Gi", labels={POOL: "general", TYPE: M}, capacity={"memory": memory})

    web = pod("web", "3", "14500Mi")
    assert bought(planned(web)) == [L]
    report = planned(seen("a", "16116152Ki"), seen("b", "15944120Ki"), web)
    assert (bought(report), report["nodes"][0]["allocatable"]["memory"]) == ([M], f"{15944120 - 993 * 1024}Ki")
