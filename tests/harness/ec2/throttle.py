"""EC2's token buckets: one for each action, and for some a second that counts instances."""

import time

from tests.harness.ec2.wire import AwsError

# (burst, refill a second)
READ, UNFILTERED_READ, WRITE, INSTANCES = (100, 20), (50, 10), (50, 5), (1000, 2)
SPECIAL = {"ec2:RunInstances": (5, 2), "ec2:TerminateInstances": (100, 5), "ec2:CreateTags": (100, 10)}
NARROWING = {"Filters", "MaxResults", "NextToken", "InstanceIds"}


class Throttle:
    def __init__(self):
        self.limits = dict(SPECIAL)
        self._levels = {}

    def admit(self, action, params):
        default = READ if action.startswith(("ec2:Describe", "ec2:Get")) else WRITE
        charges = [(action, self.limits.get(action, default), 1)]
        if action in ("ec2:DescribeInstances", "ec2:DescribeInstanceStatus") and not NARROWING & params.keys():
            charges.append((f"{action} unfiltered", UNFILTERED_READ, 1))
        if action == "ec2:TerminateInstances":
            charges.append(("terminated", (1000, 20), len(params.get("InstanceIds", []))))
        if action == "ec2:CreateFleet":
            # AWS documents this bucket for RunInstances; that fleets draw on it is the cautious reading.
            count = params.get("TargetCapacitySpecification", {}).get("TotalTargetCapacity", 0)
            charges.append(("launched", INSTANCES, count))
        now, after = time.monotonic(), {}
        for name, (burst, refill), cost in charges:
            level, then = self._levels.get(name, (burst, now))
            after[name] = min(burst, level + (now - then) * refill) - min(cost, burst), now
            if after[name][0] < 0:
                raise AwsError("RequestLimitExceeded", "Request limit exceeded.")
        self._levels |= after
