"""What to do about a failed step of a trial."""

import re

ACCESS_ENTRY = (
    "Run `aws eks create-access-entry --cluster-name CLUSTER --principal-arn ROLE --type EC2_LINUX`. "
    "docs/install.md shows how to turn access entries on."
)
IMAGE = "Make amiSelectorTerms select an EKS image of the class's amiFamily, or use an alias such as al2023@latest."
ADDRESSES = "Free some addresses, or let subnetSelectorTerms select a subnet that has room for a node and its pods."
NETWORK = (
    "Select the cluster's security group in securityGroupSelectorTerms, and give the subnet a route to the API server, "
    "EC2 and ECR: a NAT gateway, public addresses, or VPC endpoints."
)
_BY_SYMPTOM = {
    r"InsufficientFreeAddresses|assign an IP|subnet.*(address|\bIPs?\b)": f"The subnet is full. {ADDRESSES}",
    r"ServiceLinkedRole": "Run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
    r"VcpuLimit|MaxSpotInstanceCount|vCPU quota": "Raise that vCPU quota in Service Quotas.",
    r"UnauthorizedOperation|AccessDenied": "Allow that call in the controller policy; see docs/iam.md.",
    r"KMS": "Let the controller's role use the volumes' KMS key; see docs/iam.md.",
    r"InvalidAMI|\barchitecture\b": IMAGE,
    r"InsufficientInstanceCapacity|UnfulfillableCapacity|SpotInterruption": "EC2 is short of these types. Try again.",
    r"namespaceSelector": "Name a namespace that tidepack serves, with --pod-namespace.",
    r"ErrImage|ImagePull|pull image": "Give the node a route to that registry, or name a pause image with --image.",
    r"NetworkPluginNotReady|network plugin": "The CNI has not started. Read the log of the aws-node pod on that node.",
}


def remedy_for(symptom: str) -> str:
    return next((remedy for pattern, remedy in _BY_SYMPTOM.items() if re.search(pattern, symptom)), "")
