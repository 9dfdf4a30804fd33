"""The controller policy of config/cloudformation.yaml. The double and the Terraform module both take it from there."""

import functools
import json
import re
from pathlib import Path

import yaml

from tests.harness.ec2.wire import ACCOUNT, REGION

TEMPLATE = Path(__file__).parents[3] / "config" / "cloudformation.yaml"


class _Loader(yaml.SafeLoader):
    """Every reference becomes `${Name}`, as in a !Sub."""


def _intrinsic(loader, function, node):
    if isinstance(node, yaml.SequenceNode):
        return {function: loader.construct_sequence(node, deep=True)}
    return node.value if function == "Sub" else f"${{{node.value}}}"


_Loader.add_multi_constructor("!", _intrinsic)


@functools.cache
def template():
    return yaml.load(TEMPLATE.read_text(), _Loader)


def resolved(values):
    document = template()["Resources"]["ControllerPolicy"]["Properties"]["PolicyDocument"]
    return json.loads(re.sub(r"\$\{(.+?)}", lambda match: values[match[1]], json.dumps(document)))


def controller_policy(cluster="test", role="test-node", queue="test-interruptions", partition="aws", region=REGION):
    return resolved(
        {
            "AWS::Partition": partition,
            "AWS::URLSuffix": "amazonaws.com",
            "AWS::Region": region,
            "AWS::AccountId": ACCOUNT,
            "ClusterName": cluster,
            "NodeRole.Arn": f"arn:{partition}:iam::{ACCOUNT}:role/{role}",
            "InterruptionQueue.Arn": f"arn:{partition}:sqs:{region}:{ACCOUNT}:{queue}",
        }
    )
