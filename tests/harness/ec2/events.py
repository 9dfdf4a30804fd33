"""The events that EventBridge puts on an interruption queue."""

import uuid
from datetime import UTC, datetime

from tests.harness.ec2.wire import ACCOUNT, REGION

EC2_EVENTS = {
    "spot": ("EC2 Spot Instance Interruption Warning", {"instance-action": "terminate"}),
    "rebalance": ("EC2 Instance Rebalance Recommendation", {}),
    "state-change": ("EC2 Instance State-change Notification", {"state": "terminated"}),
    "capacity-reservation": (
        "EC2 Capacity Reservation Instance Interruption Warning",
        {"instance-action": "terminate"},
    ),
}


def event(kind, instance_id, **detail):
    if kind == "scheduled-change":
        source, title, resource = "aws.health", "AWS Health Event", instance_id
        usual = {
            "service": "EC2",
            "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
            "eventTypeCategory": "scheduledChange",
            "affectedEntities": [{"entityValue": instance_id}],
        }
    else:
        source, resource = "aws.ec2", f"arn:aws:ec2:{REGION}:{ACCOUNT}:instance/{instance_id}"
        title, usual = EC2_EVENTS[kind]
        usual = usual | {"instance-id": instance_id}
    return {
        "version": "0",
        "id": str(uuid.uuid4()),
        "source": source,
        "detail-type": title,
        "account": ACCOUNT,
        "region": REGION,
        "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "resources": [resource],
        "detail": usual | detail,
    }
