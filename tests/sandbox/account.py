"""An EC2 double in which every node class resolves, whatever account it was written for."""

import json
import re
from collections import deque
from pathlib import Path

from tests.harness.ec2 import StrictAws
from tests.harness.ec2.controller_policy import controller_policy
from tests.harness.ec2.templates import decode_user_data
from tests.harness.ec2.wire import AwsError

REGION_CATALOG = Path(__file__).with_name("us-east-1.csv")
_PINNED_RELEASES = (
    (r"/amazon-eks-node-al2023-[^/]+/image_id$", "/recommended/image_id"),
    (r"/[\d.]+/image_id$", "/latest/image_id"),
)


class OpenAccount(StrictAws):
    """`types` are a catalog's instance types, offered exactly as listed.

    Without them it offers all of us-east-1 at list prices, and makes spot prices up. `fault` is a mistake that a
    new account may have: "access-entry", "image" or "subnets".
    """

    def __init__(self, types=None, fault=None):
        super().__init__(catalog=REGION_CATALOG, cluster="sandbox", discovery="sandbox", role="sandbox-node")
        self._listed, self.fault = types, fault
        # With what docs/iam.md tells the users of other roles and of SSM parameters of their own to add.
        self.shipped_policy = controller_policy(self.cluster_name, "*", self.queue_name)
        self.shipped_policy["Statement"].append({"Effect": "Allow", "Action": "ssm:GetParameter", "Resource": "*"})

    def seed(self):
        super().seed()
        self.calls = deque(maxlen=100)  # Nothing judges them, and a sandbox may run for days.
        self._custom_images = [self.add_image(f"sandbox-{arch}", arch) for arch in ("x86_64", "arm64")]
        if self.fault == "access-entry":
            self.joining.access_entries.clear()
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
            case "iam:GetRole" if params["RoleName"] not in self.moto.roles():
                self._add_role(params["RoleName"])
            case "ec2:CreateLaunchTemplate":
                self._prepare_launches(params["LaunchTemplateData"])
        return super().handle(action, params)

    def free_addresses(self, subnet):
        return 0 if self.fault == "subnets" else super().free_addresses(subnet)

    def _add_role(self, name):
        trust = json.dumps(self.moto.roles()[self.role]["AssumeRolePolicyDocument"])
        role = self.moto.client("iam").create_role(RoleName=name, AssumeRolePolicyDocument=trust)["Role"]
        if self.fault != "access-entry":
            self.joining.access_entries[role["Arn"]] = "EC2_LINUX"

    def _prepare_launches(self, template):
        if (profile := template.get("IamInstanceProfile")) and not self.moto.profile(profile):
            self.add_instance_profile(profile["Name"])
        if self.fault == "image" and (image := self.images.by_id.get(template.get("ImageId"))):
            # The image turns out to be of the family that cannot read this user data.
            nodeadm = "node.eks.aws" in decode_user_data(template.get("UserData", ""))
            image.family = "bottlerocket" if nodeadm else "al2023"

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
