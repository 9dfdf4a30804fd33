import json

import pytest

from tests.manifests.reading import GI, MI, bare_pod, container, inventory, manifest, pods
from tidepack.manifests.core.pods import read_pod
from tidepack.model.records import Kind
from tidepack.model.resources import ODD_PINNING, PINNED_CPUS


def requests(*objects):
    (pod,) = pods(*objects).values()
    return {name: amount for name, amount in pod.shape.requests.items() if name != "pods"}


def cpu(amount, **fields):
    return container({"cpu": amount}, **fields)


def limit_range(name, **item):
    return manifest("LimitRange", name, spec={"limits": [{"type": "Container", **item}]})


SIDECAR = cpu("1", restartPolicy="Always")


@pytest.mark.parametrize(
    ("inits", "millicores"),
    [
        ([], 750),
        ([cpu("2"), cpu("3")], 3000),
        ([SIDECAR], 1750),
        ([SIDECAR, cpu("2")], 3000),
        ([cpu("2"), SIDECAR], 2000),
    ],
)
def test_init_containers_and_sidecars(inits, millicores):
    assert requests(bare_pod(cpu("500m"), cpu("250m"), initContainers=inits)) == {"cpu": millicores}


def test_a_limit_stands_for_a_missing_request_but_not_for_zero():
    limits = {"cpu": "2", "memory": "1Gi", "hugepages-2Mi": "80Mi", "nvidia.com/gpu": 1}
    expected = {"memory": GI, "hugepages-2Mi": 80 * MI, "nvidia.com/gpu": 1}
    assert requests(bare_pod(container({"cpu": "0"}, limits))) == expected


def test_pod_level_requests_replace_the_containers_and_overhead_is_added():
    pod = bare_pod(
        container({"cpu": "1", "memory": "1Gi"}), resources={"requests": {"cpu": "2"}}, overhead={"cpu": "250m"}
    )
    assert requests(pod) == {"cpu": 2250, "memory": GI}


def test_a_pod_level_limit_counts_where_no_container_asks_and_for_huge_pages():
    limits = {"cpu": "4", "memory": "2Gi", "hugepages-2Mi": "100Mi"}
    pod = bare_pod(container({"cpu": "1"}, {"hugepages-2Mi": "20Mi"}), resources={"limits": limits})
    assert requests(pod) == {"cpu": 1000, "memory": 2 * GI, "hugepages-2Mi": 100 * MI}


def test_all_limit_ranges_of_the_namespace_give_defaults():
    ranges = limit_range("b", max={"memory": "1Gi"}), limit_range("a", defaultRequest={"cpu": "100m"})
    assert requests(bare_pod(), *ranges) == {"cpu": 100, "memory": GI}
    assert requests(bare_pod(container(limits={"cpu": "300m"})), *ranges) == {"cpu": 300, "memory": GI}
    admitted = bare_pod() | {"metadata": {"name": "p", "uid": "1"}}
    assert requests(admitted, *ranges) == {}


def test_a_runtime_class_and_a_priority_class_reach_daemon_sets_too():
    runtime = manifest("RuntimeClass", "kata", "node.k8s.io/v1", overhead={"podFixed": {"cpu": "250m"}})
    priority = manifest("PriorityClass", "high", "scheduling.k8s.io/v1", value=7, globalDefault=True)
    pod = bare_pod(cpu("1"), runtimeClassName="kata")
    daemon = manifest("DaemonSet", "d", "apps/v1", spec={"template": {"spec": pod["spec"]}})
    records = inventory(pod, daemon, runtime, priority).records
    for shape in (records[Kind.POD]["default/p"].shape, records[Kind.DAEMON_SET]["default/d"]):
        assert (shape.requests["cpu"], shape.priority) == (1250, 7)


@pytest.mark.parametrize(
    ("wanted", "allocated", "reason", "millicores"),
    [("1", "2", "", 2000), ("1", "3", "", 3000), ("9", "2", "Deferred", 9000), ("9", "2", "Infeasible", 2000)],
)
def test_a_pod_in_mid_resize(wanted, allocated, reason, millicores):
    status = {
        "containerStatuses": [cpu("2", allocatedResources={"cpu": allocated})],
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
    }
    assert read_pod(json.dumps(bare_pod(cpu(wanted)) | {"status": status}).encode()).shape.requests["cpu"] == millicores


def test_only_a_guaranteed_pod_pins_cpus():
    whole = container(limits={"cpu": "3", "memory": "1Gi"})
    assert requests(bare_pod(whole)) == {"cpu": 3000, "memory": GI, PINNED_CPUS: 3, ODD_PINNING: 1}
    assert requests(bare_pod(whole, container())) == {"cpu": 3000, "memory": GI}
