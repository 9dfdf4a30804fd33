"""A strict stand-in for the AWS APIs that a node autoscaler uses."""

from tests.harness.ec2.instances import Instance
from tests.harness.ec2.server import Call
from tests.harness.ec2.strict import StrictAws
from tests.harness.ec2.wire import ACCOUNT, REGION, ZONES

__all__ = ["ACCOUNT", "REGION", "ZONES", "Call", "Instance", "StrictAws"]
