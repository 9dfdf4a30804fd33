"""An EC2 double in which every node class resolves, whatever account it was written for."""

import re
from collections import deque
from pathlib import Path

from tests.harness.ec2 import StrictAws
from tests.harness.ec2.wire import AwsError

REGION_CATALOG = Path(__file__).with_name("us-east-1.csv")
_PINNED_RELEASES = (
    (r"/amazon-eks-node-al2023-[^/]+/image_id$", "/recommended/image_id"),
    (r"/[\d.]+/image_id$", "/latest/image_id"),
)


class OpenAccount(StrictAws):
    """`types` are a catalog's instance types, offered exactly as listed.

    Without them it offers all of us-east-1 at list prices, and makes spot prices up.
    """

    def __init__(self, types=None):
        super().__init__(catalog=REGION_CATALOG, cluster="sandbox", discovery="sandbox", role="sandbox-node")
        self._listed = types

    def seed(self):
        super().seed()
        self.calls = deque(maxlen=100)  # Nothing judges them, and a sandbox may run for days.
        self._custom_images = [self.add_image(f"sandbox-{arch}", arch) for arch in ("x86_64", "arm64")]
        if self._listed:
            self.catalog.zones = {kind.name: list(kind.zones) for kind in self._listed}
            self.catalog.prices = dict(_prices(self._listed))

    def handle(self, action, params):
        match action:
            case "ec2:DescribeSubnets":
                return super().handle(action, {"SubnetIds": list(self.subnets.values())})
            case "ec2:DescribeSecurityGroups":
                return {"SecurityGroups": [self.moto.security_groups()[self.security_group]]}
            case "ec2:DescribeImages":
                found = super().handle(action, params)
                return found if found["Images"] else super().handle(action, {"ImageIds": self._custom_images})
            case "ssm:GetParameter":
                self.images.parameters.setdefault(params["Name"], self._image_for(params["Name"]))
                return self.images.get_parameter(params)
            case "iam:GetInstanceProfile" if not self.moto.profile({"Name": params["InstanceProfileName"]}):
                self.add_instance_profile(params["InstanceProfileName"])
        return super().handle(action, params)

    def _image_for(self, parameter):
        """Any release of AWS's images is the current one, and any other parameter names an x86 image."""
        if not parameter.startswith("/aws/"):
            return self._custom_images[0]
        for pinned, current in _PINNED_RELEASES:
            if image := self.images.parameters.get(re.sub(pinned, current, parameter)):
                return image
        raise AwsError("ParameterNotFound", parameter)


def _prices(types):
    for kind in types:
        for zone in kind.zones:
            for capacity, price in (("on-demand", kind.on_demand_price), ("spot", kind.spot_prices.get(zone))):
                if price:
                    yield (kind.name, zone, capacity), price
