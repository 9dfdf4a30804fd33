"""What the parts of the adapter share: the connection, the settings and the EKS cluster."""

from typing import NamedTuple

from tidepack.adapters.aws.api import Aws, Json
from tidepack.adapters.aws.templates import Templates
from tidepack.adapters.aws.userdata import ControlPlane
from tidepack.model.base import InputError
from tidepack.ports.errors import BusyError


class Vpc(NamedTuple):
    id: str
    ipv6: bool  # the family of the pods' addresses


class Account:
    def __init__(
        self, aws: Aws, cluster: str, *, queue: str = "", price_file: str = "", reserved_enis: int = 0
    ) -> None:
        self._aws, self._cluster_name = aws, cluster
        self._queue, self._price_file, self._reserved_enis = queue, price_file, reserved_enis
        self._templates = Templates(aws, cluster)
        self._control_plane: ControlPlane | None = None
        self._known_vpc: Vpc | None = None

    @property
    def _cluster(self) -> str:
        if not self._cluster_name:  # an empty name in a tag filter must never match another cluster's resources
            raise InputError("clusterName: name the EKS cluster")
        return self._cluster_name

    def _eks_cluster(self) -> Json:
        cluster: Json = self._aws.call("eks", "describe_cluster", name=self._cluster)["cluster"]
        return cluster

    def _vpc(self) -> Vpc:
        """A cluster's VPC and address family never change."""
        if self._known_vpc is None:
            found = self._eks_cluster()
            ipv6 = found.get("kubernetesNetworkConfig", {}).get("ipFamily") == "ipv6"
            self._known_vpc = Vpc(found["resourcesVpcConfig"]["vpcId"], ipv6)
        return self._known_vpc

    def _describe_cluster(self) -> ControlPlane:
        found = self._eks_cluster()
        if "endpoint" not in found or "data" not in found.get("certificateAuthority", {}):
            raise BusyError(f"the cluster {self._cluster} has no endpoint yet", 30)
        network = found.get("kubernetesNetworkConfig", {})
        cidr = network.get("serviceIpv4Cidr") or network.get("serviceIpv6Cidr", "")
        self._control_plane = ControlPlane(
            self._cluster, found["endpoint"], found["certificateAuthority"]["data"], cidr, found["version"]
        )
        return self._control_plane
