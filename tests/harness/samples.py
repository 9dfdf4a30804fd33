"""Valid requests and objects, for tests that need a node or a pod without the product."""

import base64
import uuid

import yaml

from tests.harness.ec2 import ZONES


def nodeadm(aws, labels=None, **kubelet_config):
    cluster = {
        "name": aws.cluster["name"],
        "apiServerEndpoint": aws.cluster["endpoint"],
        "certificateAuthority": aws.cluster["certificateAuthority"]["data"],
        "cidr": aws.cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"],
    }
    flags = ["--node-labels=" + ",".join(f"{key}={value}" for key, value in (labels or {}).items())]
    spec = {"cluster": cluster, "kubelet": {"config": kubelet_config, "flags": flags}}
    document = yaml.safe_dump({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})
    return (
        'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="//"\n\n'
        f"--//\nContent-Type: application/node.eks.aws\n\n{document}\n--//--\n"
    )


def al2023(aws, architecture="x86_64", variant="standard"):
    path = f"/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/{architecture}/{variant}/recommended/image_id"
    return aws.client("ssm").get_parameter(Name=path)["Parameter"]["Value"]


def fleet(aws, types=("m5.large",), count=1, capacity_type="on-demand", zones=ZONES[:1], user_data="", **template):
    """Creates a launch template and returns CreateFleet's arguments."""
    name = str(uuid.uuid4())
    data = {"ImageId": al2023(aws), "UserData": base64.b64encode(user_data.encode()).decode(), **template}
    aws.client("ec2").create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    config = {
        "LaunchTemplateSpecification": {"LaunchTemplateName": name, "Version": "$Latest"},
        "Overrides": [{"InstanceType": each, "SubnetId": aws.subnets[zone]} for each in types for zone in zones],
    }
    return {
        "Type": "instant",
        "ClientToken": name,
        "LaunchTemplateConfigs": [config],
        "TargetCapacitySpecification": {"TotalTargetCapacity": count, "DefaultTargetCapacityType": capacity_type},
    }


def pod(name, cpu="100m", **spec):
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": cpu}}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container], **spec}}
