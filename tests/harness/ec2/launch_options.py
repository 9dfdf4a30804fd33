"""What EC2 checks of a launch template's interfaces, volumes and CPU options, from its API reference and user guide."""

from collections import Counter

from tests.harness.ec2.catalog import specs
from tests.harness.ec2.wire import AwsError

TIMEOUTS = {"TcpEstablishedTimeout": (60, 432000), "UdpStreamTimeout": (60, 180), "UdpTimeout": (30, 60)}
NEED_NITRO = ("Ipv4PrefixCount", "Ipv6PrefixCount", "ConnectionTrackingSpecification")
ABOUT_IP = (*NEED_NITRO, "Ipv6AddressCount", "PrimaryIpv6", "AssociatePublicIpAddress")


def check_template(data):
    """The faults that do not depend on the instance type. EC2 finds some of them only at the launch."""
    for problem in (*_volume_problems(data), *_interface_problems(data.get("NetworkInterfaces", []))):
        raise AwsError("InvalidParameterCombination", problem)


def _volume_problems(data):
    for ebs in (mapping.get("Ebs", {}) for mapping in data.get("BlockDeviceMappings", [])):
        if "VolumeInitializationRate" in ebs and not (
            "SnapshotId" in ebs and 100 <= ebs["VolumeInitializationRate"] <= 300
        ):
            yield "A volume initialization rate is from 100 to 300, and only for a volume from a snapshot"


def _place(interface):
    return interface.get("NetworkCardIndex", 0), interface["DeviceIndex"]


def _is_efa(interface):
    return interface.get("InterfaceType", "interface") != "interface"


def _interface_problems(interfaces):
    places = Counter(map(_place, interfaces))
    if interfaces and (places[0, 0] != 1 or max(places.values()) > 1):
        yield "One interface must be the primary one, and each needs a place of its own"
    if max(Counter(_place(one)[0] for one in interfaces if _is_efa(one)).values(), default=0) > 1:
        yield "A network card takes one EFA"
    for interface in interfaces:
        efa_only, primary = interface.get("InterfaceType") == "efa-only", _place(interface) == (0, 0)
        if interface.get("InterfaceType", "interface") not in ("interface", "efa", "efa-only"):
            yield "The interface type is interface, efa or efa-only"
        if efa_only and (primary or any(name in interface for name in ABOUT_IP)):
            yield "An EFA-only interface has no IP address, and cannot be the primary one"
        if len(interfaces) > 1 and "AssociatePublicIpAddress" in interface:
            yield "A public address cannot be specified for a launch with several interfaces"
        if interface.get("PrimaryIpv6") and not interface.get("Ipv6AddressCount"):
            yield "A primary IPv6 address needs an IPv6 address"
        for name, seconds in interface.get("ConnectionTrackingSpecification", {}).items():
            if not TIMEOUTS[name][0] <= seconds <= TIMEOUTS[name][1]:
                yield f"{name} is out of range"


def unsupported(data, name):
    """(code, message) if this instance type cannot be launched with the template's options."""
    return next((("UnsupportedOperation", f"{name} {lack}") for lack in _lacks(data, specs()[name])), None)


def _lacks(data, spec):
    network, interfaces = spec["NetworkInfo"], data.get("NetworkInterfaces", [])
    cards = network["NetworkCards"]
    if sum(map(_is_efa, interfaces)) > network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0):
        yield "does not have that many EFAs"
    for interface in interfaces:
        (card, device), kind = _place(interface), interface.get("InterfaceType", "interface")
        if card >= len(cards) or device >= cards[card]["MaximumNetworkInterfaces"]:
            yield f"has no device index {device} on network card {card}"
        elif kind not in cards[card].get("InterfaceTypes", [kind]):
            yield f"takes no interface of type {kind} on network card {card}"
    if spec.get("Hypervisor") == "xen" and any(key in interface for interface in interfaces for key in NEED_NITRO):
        yield "is not built on Nitro"
    if not network.get("Ipv6Supported") and any("Ipv6AddressCount" in interface for interface in interfaces):
        yield "has no IPv6"
    nested = data.get("CpuOptions", {}).get("NestedVirtualization") == "enabled"
    if nested and "nested-virtualization" not in spec["ProcessorInfo"].get("SupportedFeatures", ()):
        yield "has no nested virtualization"


def efa_devices(instance):
    """What the EFA device plugin finds on the instance."""
    count = sum(map(_is_efa, instance.template.get("NetworkInterfaces", [])))
    return {"vpc.amazonaws.com/efa": str(count)} if count else {}
