"""Launch templates: named by their content, made when first needed, and deleted once nothing runs from them."""

import base64
import math
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tidepack.adapters.aws import tags
from tidepack.adapters.aws.api import Aws, Json, filters, tolerating
from tidepack.adapters.aws.placement import placement_of
from tidepack.adapters.aws.userdata import MAX_BYTES, ControlPlane
from tidepack.model.base import digest
from tidepack.model.catalog import InstanceType
from tidepack.model.interfaces import PRIMARY, interfaces
from tidepack.model.nodeclaims import NodeClaim
from tidepack.model.nodeclasses import (
    EFA_ONLY,
    BlockDevice,
    CpuOptions,
    NetworkInterface,
    NodeClassSpec,
    ResolvedNodeClass,
)
from tidepack.model.resources import GIB, STORAGE, parse_amount
from tidepack.ports.errors import RefusedError

_TRUSTED_SECONDS = 300  # how long a template is assumed to exist before it is created again
_UNUSED_SECONDS = 3600


class NodeOptions(NamedTuple):
    """What a template needs to know beyond the node class."""

    interfaces: tuple[NetworkInterface, ...]
    placement: Json
    ipv6: bool

    @classmethod
    def of(cls, claim: NodeClaim, kind: InstanceType, spec: NodeClassSpec, cluster: ControlPlane) -> "NodeOptions":
        return cls(interfaces(kind, spec, claim.requests), placement_of(spec, claim.labels), cluster.ipv6)


def template_data(
    spec: NodeClassSpec, resolved: ResolvedNodeClass, image: str, user_data: str, node: NodeOptions
) -> Json:
    if len(user_data.encode()) > MAX_BYTES:
        raise RefusedError(
            f"the user data is {len(user_data.encode()):,} bytes with ours added; EC2 allows {MAX_BYTES:,}"
        )
    options, groups = spec.metadata_options, list(resolved.security_groups)
    data: Json = {
        "ImageId": image,
        "IamInstanceProfile": {"Name": resolved.instance_profile},
        "Monitoring": {"Enabled": spec.detailed_monitoring},
        "MetadataOptions": {
            "HttpEndpoint": options.http_endpoint,
            "HttpProtocolIpv6": options.http_protocol_ipv6,
            "HttpPutResponseHopLimit": options.http_put_response_hop_limit,
            "HttpTokens": options.http_tokens,
            "InstanceMetadataTags": "disabled",  # an account default of enabled would refuse tag keys with a slash
        },
    }
    optional = {
        "UserData": base64.b64encode(user_data.encode()).decode(),
        "BlockDeviceMappings": [_block_device(device) for device in spec.block_devices],
        "Placement": node.placement,
        "CpuOptions": {"NestedVirtualization": "enabled"} if spec.cpu_options != CpuOptions() else None,
    }
    data |= {name: value for name, value in optional.items() if value}
    listed = [_interface(interface, spec, node) | {"Groups": groups} for interface in node.interfaces]
    if listed == [{"DeviceIndex": 0, "Groups": groups}]:
        return data | {"SecurityGroupIds": groups}
    return data | {"NetworkInterfaces": listed}


def _interface(interface: NetworkInterface, spec: NodeClassSpec, node: NodeOptions) -> Json:
    is_primary = not (interface.network_card_index or interface.device_index)
    fields: Json = {"DeviceIndex": interface.device_index}
    if node.interfaces != (PRIMARY,):
        fields |= {"NetworkCardIndex": interface.network_card_index, "InterfaceType": interface.interface_type}
        fields["DeleteOnTermination"] = True  # an interface that outlives its node keeps its addresses
    if interface.interface_type == EFA_ONLY:  # it carries no IP traffic
        return fields
    timeouts = spec.connection_tracking
    tracking = {
        "TcpEstablishedTimeout": timeouts.tcp_established_timeout,
        "UdpStreamTimeout": timeouts.udp_stream_timeout,
        "UdpTimeout": timeouts.udp_timeout,
    }
    fields |= {
        # An instance with several interfaces never gets a public address.
        "AssociatePublicIpAddress": spec.associate_public_ip_address if len(node.interfaces) == 1 else None,
        "ConnectionTrackingSpecification": _without_none(tracking) or None,
    }
    if is_primary and spec.ip_prefix_count:  # the plan counts them once for each node
        fields["Ipv6PrefixCount" if node.ipv6 else "Ipv4PrefixCount"] = spec.ip_prefix_count
    if node.ipv6:  # the node's own address, which a subnet assigns only if it is set to
        fields |= {"Ipv6AddressCount": 1, "PrimaryIpv6": is_primary or None}
    return _without_none(fields)


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _block_device(device: BlockDevice) -> Json:
    ebs = device.ebs
    fields = {
        "VolumeSize": math.ceil(parse_amount(STORAGE, ebs.volume_size or 0) / GIB) or None,
        "VolumeType": ebs.volume_type,
        "Iops": ebs.iops,
        "Throughput": ebs.throughput,
        "Encrypted": ebs.encrypted,
        "DeleteOnTermination": ebs.delete_on_termination is not False,  # a volume that outlives its node is a leak
        "KmsKeyId": ebs.kms_key_id or None,
        "SnapshotId": ebs.snapshot_id or None,
        "VolumeInitializationRate": ebs.volume_initialization_rate,
    }
    return {"DeviceName": device.device_name, "Ebs": _without_none(fields)}


class _KnownTemplate(NamedTuple):
    time: float
    request: Json


class Templates:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self._aws, self._cluster = aws, cluster
        self._known: dict[str, _KnownTemplate] = {}  # replaced whole, as threads share it

    def ensure(self, data: Json, own_tags: dict[str, str]) -> str:
        name, now = f"tidepack-{self._cluster[:90]}-{digest((self._cluster, data, own_tags))}", time.monotonic()
        trusted = now - _TRUSTED_SECONDS
        if not (known := self._known.get(name)) or known.time < trusted:
            owned = own_tags | tags.owned(self._cluster)
            on_launch = tags.specifications(owned, "instance", "network-interface")
            request = {
                "LaunchTemplateName": name,
                "LaunchTemplateData": data | {"TagSpecifications": on_launch},
                "TagSpecifications": tags.specifications(owned, "launch-template"),
            }
            self._create(request)
            self._known = {n: s for n, s in self._known.items() if s.time >= trusted} | {
                name: _KnownTemplate(now, request)
            }
        return name

    def restore(self, names: Iterable[str]) -> None:
        """Recreates the templates whose content this process knows. Another worker may have deleted them as unused."""
        for known in filter(None, map(self._known.get, names)):
            self._create(known.request)

    def _create(self, request: Json) -> None:
        with tolerating("AlreadyExists"):
            self._aws.call("ec2", "create_launch_template", **request)

    def forget(self) -> None:
        self._known = {}

    def delete_unused(self, in_use: Collection[str]) -> None:
        """`in_use` holds the ids of the templates that running instances were launched from."""
        ours, old = filters({f"tag:{tags.CLUSTER}": [self._cluster]}), time.time() - _UNUSED_SECONDS
        for template in list(self._aws.pages("ec2", "describe_launch_templates", "LaunchTemplates", Filters=ours)):
            unused = template["LaunchTemplateId"] not in in_use and template["CreateTime"].timestamp() < old
            if unused and tags.of(template).get(tags.CLUSTER) == self._cluster:
                self.forget()
                with tolerating("NotFound"):
                    self._aws.call("ec2", "delete_launch_template", LaunchTemplateId=template["LaunchTemplateId"])
