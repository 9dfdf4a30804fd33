"""The Node that an instance would register."""

import math
from fractions import Fraction

from tests.harness import user_data
from tests.harness.ec2.launch_options import efa_devices
from tests.harness.ec2.wire import REGION, ZONE_IDS
from tests.harness.quantity import quantity

MIB, GIB = 2**20, 2**30
GPU_RESOURCES = {"NVIDIA": "nvidia.com/gpu", "AMD": "amd.com/gpu", "Habana": "habana.ai/gaudi"}


def describe(aws, instance, name, memory_shortfall_mib=0):
    """Returns the Node, without conditions, and the resources that device plugins add. Raises BootFailure."""
    spec, image = aws.spec(instance.type), aws.images.by_id[instance.image]
    settings = user_data.read(instance.user_data, image.family)
    _check_cluster(settings.cluster, aws.cluster)
    arch = "arm64" if image.architecture == "arm64" else "amd64"
    capacity = _capacity(spec, settings, instance, arch, memory_shortfall_mib)
    try:
        allocatable = _allocatable(capacity, spec, settings)
    except ValueError as error:
        raise user_data.BootFailure(str(error)) from error
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": _labels(instance, name, arch, settings.labels)},
        "spec": {"providerID": instance.provider_id, "taints": settings.taints},
        "status": {
            "capacity": _written(capacity),
            "allocatable": _written(allocatable),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {"architecture": arch, "operatingSystem": "linux", "kubeletVersion": "v1.34.0"},
        },
    }
    return node, _devices(spec, image) | efa_devices(instance)


def _check_cluster(given, cluster):
    network = cluster["kubernetesNetworkConfig"]
    actual = {
        "name": cluster["name"],
        "endpoint": cluster["endpoint"],
        "certificate": cluster["certificateAuthority"]["data"],
        "cidr": network.get("serviceIpv4Cidr") or network["serviceIpv6Cidr"],
    }
    for key, value in given.items():
        if value != actual[key]:
            raise user_data.BootFailure(f"the cluster's {key} is {actual[key]!r}, not {value!r}")


def _labels(instance, name, arch, asked):
    kubelet = {"kubernetes.io/hostname": name}
    for domain in ("kubernetes.io", "beta.kubernetes.io"):
        kubelet |= {f"{domain}/arch": arch, f"{domain}/os": "linux"}
    cloud = {"topology.k8s.aws/zone-id": ZONE_IDS[instance.zone]}
    for domain in ("node.kubernetes.io", "beta.kubernetes.io"):
        cloud[f"{domain}/instance-type"] = instance.type
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io"):
        cloud |= {f"{domain}/zone": instance.zone, f"{domain}/region": REGION}
    return kubelet | asked | cloud


def _eni_pods(spec):
    network = spec["NetworkInfo"]
    card = network["NetworkCards"][network.get("DefaultNetworkCardIndex", 0)]
    return card["MaximumNetworkInterfaces"] * (network["Ipv4AddressesPerInterface"] - 1) + 2


def _capacity(spec, settings, instance, arch, shortfall):
    cpus = spec["VCpuInfo"]["DefaultVCpus"]
    memory = spec["MemoryInfo"]["SizeInMiB"] - (64 if arch == "arm64" else 0)
    memory -= math.ceil(memory * Fraction(75, 1000)) + shortfall
    pods = settings.max_pods or _eni_pods(spec)
    if settings.pods_per_core:
        pods = min(pods, settings.pods_per_core * cpus)
    device, disk = "/dev/xvdb" if settings.family == "bottlerocket" else "/dev/xvda", 20 * GIB
    for mapping in instance.template.get("BlockDeviceMappings", []):
        if mapping.get("DeviceName") == device:
            disk = mapping.get("Ebs", {}).get("VolumeSize", 20) * GIB
    if settings.raid0 and "InstanceStorageInfo" in spec:
        disk = spec["InstanceStorageInfo"]["TotalSizeInGB"] * 10**9
    return {"cpu": cpus, "memory": memory * MIB, "ephemeral-storage": disk, "pods": pods} | settings.hugepages


def _allocatable(capacity, spec, settings):
    cpus = capacity["cpu"]
    millicores = sum((60, 10, 5, 5)[:cpus]) + max(cpus - 4, 0) * 5 // 2
    pods = capacity["pods"] if settings.family == "bottlerocket" else _eni_pods(spec)
    kube = {"cpu": f"{millicores}m", "memory": f"{255 + 11 * pods}Mi", "ephemeral-storage": "1Gi"}
    kube |= settings.kube_reserved
    held = {name: quantity(kube.get(name, 0)) + quantity(settings.system_reserved.get(name, 0)) for name in capacity}
    if settings.reserved_cpus:
        ranges = [[int(end) for end in part.split("-")] for part in settings.reserved_cpus.split(",")]
        held["cpu"] = len({cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)})
    eviction = {"memory.available": "100Mi", "nodefs.available": "10%"} | settings.eviction_hard
    for name, signal in (("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")):
        if not eviction[signal].endswith("%"):
            held[name] += quantity(eviction[signal])
        elif eviction[signal] != "100%":
            held[name] += math.ceil(capacity[name] * Fraction(eviction[signal][:-1]) / 100)
    held["memory"] += sum(settings.hugepages.values())
    if over := [name for name in capacity if held[name] > capacity[name]]:
        raise ValueError(f"more {over[0]} is reserved than the node has")
    return {name: capacity[name] - held[name] for name in capacity}


def _written(amounts):
    written = {name: str(int(amount)) for name, amount in amounts.items()}
    written["cpu"] = f"{int(amounts['cpu'] * 1000)}m"
    if amounts["memory"] % 1024 == 0:
        written["memory"] = f"{amounts['memory'] // 1024}Ki"
    return written


def _devices(spec, image):
    devices = {}
    for gpu in spec.get("GpuInfo", {}).get("Gpus", []):
        name = GPU_RESOURCES.get(gpu["Manufacturer"])
        # The standard images have no NVIDIA driver.
        if name and (name != "nvidia.com/gpu" or image.variant in (None, "nvidia")):
            devices[name] = devices.get(name, 0) + gpu.get("Count", 0)
    if image.family != "al2023" or image.variant == "neuron":
        for chip in spec.get("NeuronInfo", {}).get("NeuronDevices", []):
            devices["aws.amazon.com/neuron"] = chip["Count"]
            devices["aws.amazon.com/neuroncore"] = chip["Count"] * chip["CoreInfo"]["Count"]
    return {name: str(count) for name, count in devices.items()}
