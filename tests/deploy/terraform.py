"""Writes the Terraform module's copy of the controller policy, from the CloudFormation template."""

import json

from tests.harness.ec2.controller_policy import TEMPLATE, resolved

MODULE = TEMPLATE.with_name("terraform")
POLICY = MODULE / "controller-policy.json.tftpl"
_VARIABLES = {
    "AWS::Partition": "partition",
    "AWS::URLSuffix": "dns_suffix",
    "AWS::Region": "region",
    "AWS::AccountId": "account",
    "ClusterName": "cluster",
    "NodeRole.Arn": "node_role_arn",
    "InterruptionQueue.Arn": "queue_arn",
}


def policy_text():
    return json.dumps(resolved({name: f"${{{variable}}}" for name, variable in _VARIABLES.items()}), indent=2) + "\n"


if __name__ == "__main__":
    POLICY.write_text(policy_text())
