"""AMIs, and the public SSM parameters that name them."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tests.harness.ec2.listing import select, tag_list
from tests.harness.ec2.wire import ACCOUNT, REGION, AwsError, new_id

KUBERNETES_VERSION = "1.34"
AMAZON = "602401143452"
VARIANTS = [("x86_64", "standard"), ("arm64", "standard"), ("x86_64", "nvidia"), ("arm64", "nvidia")]


@dataclass
class Image:
    id: str
    name: str
    architecture: str
    created: datetime
    owner: str = ACCOUNT
    family: str | None = None  # None: a custom image, which takes either kind of user data
    variant: str | None = None
    tags: dict = field(default_factory=dict)


class Images:
    def __init__(self, pager):
        self._pager = pager
        self.by_id = {}
        self.parameters = {}
        self._releases = {"al2023": 0, "bottlerocket": 0}
        self.publish("al2023")
        self.publish("bottlerocket")

    def add(self, name, architecture, **details):
        created = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=len(self.by_id))
        image = Image(new_id("ami"), name, architecture, created, **details)
        self.by_id[image.id] = image
        return image.id

    def publish(self, family, version=None):
        number = self._releases[family]
        self._releases[family] += 1
        k8s, published = KUBERNETES_VERSION, {}
        for arch, variant in VARIANTS + ([("x86_64", "neuron")] if family == "al2023" else []):
            if family == "al2023":
                release = version or f"v{datetime(2026, 1, 1) + timedelta(days=number):%Y%m%d}"
                name = f"amazon-eks-node-al2023-{arch}-{variant}-{k8s}-{release}"
                root = f"/aws/service/eks/optimized-ami/{k8s}/amazon-linux-2023/{arch}/{variant}"
                steps = ("recommended", name)
            else:
                release = (version or f"1.{50 + number}.0").removeprefix("v")
                flavour = f"aws-k8s-{k8s}" + ("-nvidia" if variant == "nvidia" else "")
                name = f"bottlerocket-{flavour}-{arch.replace('arm64', 'aarch64')}-v{release}"
                root = f"/aws/service/bottlerocket/{flavour}/{arch}"
                steps = ("latest", release)
            published[arch, variant] = self.add(name, arch, owner=AMAZON, family=family, variant=variant)
            self.parameters |= {f"{root}/{step}/image_id": published[arch, variant] for step in steps}
        return published

    def works_on(self, image_id, instance_type):
        """EC2 launches any image of the right architecture. These pairs then fail to boot, or to find their GPUs."""
        image, family = self.get(image_id), instance_type.partition(".")[0]
        if image.family == "al2023":  # it needs ARMv8.2, and its driver for G7 came with a release of September 2026
            return family not in ("a1", "p2") and (family != "g7" or image.name[-9:] >= "v20260917")
        return image.family is None or family not in ("p2", "g7")

    def get(self, image_id):
        if image_id.startswith("resolve:ssm:"):
            image_id = self.parameters.get(image_id.removeprefix("resolve:ssm:"), image_id)
        if image_id not in self.by_id:
            problem = "NotFound" if image_id.startswith("ami-") else "Malformed"
            raise AwsError(f"InvalidAMIID.{problem}", f"The image id '[{image_id}]' does not exist")
        return self.by_id[image_id]

    def describe_images(self, params):
        images = [self.get(image_id) for image_id in params.get("ImageIds", [])] or self.by_id.values()
        if owners := {{"self": ACCOUNT, "amazon": AMAZON}.get(owner, owner) for owner in params.get("Owners", [])}:
            images = [image for image in images if image.owner in owners]
        fields = {
            "image-id": lambda image: image.id,
            "name": lambda image: image.name,
            "architecture": lambda image: image.architecture,
            "owner-id": lambda image: image.owner,
            "state": lambda image: "available",
        }
        images = select(images, params, fields, lambda image: image.tags)
        return self._pager.page("Images", images, params, fields["image-id"], _render)

    def get_parameter(self, params):
        name = params["Name"]
        if name not in self.parameters:
            raise AwsError("ParameterNotFound", name)
        arn = f"arn:aws:ssm:{REGION}::parameter{name}"
        return {"Parameter": {"Name": name, "Type": "String", "Value": self.parameters[name], "Version": 1, "ARN": arn}}

    def get_parameters(self, params):
        names = params["Names"]
        if len(names) > 10:
            raise AwsError("ValidationException", "A call takes at most 10 names")
        return {
            "Parameters": [self.get_parameter({"Name": n})["Parameter"] for n in names if n in self.parameters],
            "InvalidParameters": [name for name in names if name not in self.parameters],
        }


def _render(image):
    disks = {"/dev/xvda": 2, "/dev/xvdb": 20} if image.family == "bottlerocket" else {"/dev/xvda": 20}
    return {
        "ImageId": image.id,
        "Name": image.name,
        "Architecture": image.architecture,
        "CreationDate": f"{image.created:%Y-%m-%dT%H:%M:%S}.000Z",
        "OwnerId": image.owner,
        "ImageOwnerAlias": "amazon" if image.owner == AMAZON else None,
        "Public": image.owner == AMAZON,
        "State": "available",
        "RootDeviceType": "ebs",
        "RootDeviceName": "/dev/xvda",
        "VirtualizationType": "hvm",
        "BlockDeviceMappings": [{"DeviceName": name, "Ebs": {"VolumeSize": size}} for name, size in disks.items()],
        "Tags": tag_list(image.tags) or None,
    }
