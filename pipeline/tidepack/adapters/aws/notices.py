"""Reads the EventBridge events of the interruption queue."""

from typing import Any

import msgspec

from tidepack.ports.cloud import INSTANCE_STOPPING, RESERVATION_INTERRUPTION, SPOT_INTERRUPTION, Notice

_DOWN = ("stopping", "stopped", "shutting-down", "terminated")


class _Entity(msgspec.Struct, rename="camel"):
    entity_value: str = ""


class _Detail(msgspec.Struct, rename="camel"):
    instance_id: str = msgspec.field(default="", name="instance-id")
    state: Any = ""
    service: str = ""
    event_type_category: str = ""
    affected_entities: list[_Entity] = []


class _Event(msgspec.Struct, rename="kebab"):
    source: str
    detail_type: str
    detail: _Detail


def read_notice(receipt: str, body: str) -> Notice:
    try:
        event = msgspec.json.decode(body, type=_Event)
    except (msgspec.DecodeError, RecursionError):
        return Notice(receipt)
    detail = event.detail
    instance = (detail.instance_id,) if detail.instance_id else ()
    match event.source, event.detail_type:
        case "aws.ec2", "EC2 Spot Instance Interruption Warning":
            return Notice(receipt, instance, SPOT_INTERRUPTION, drain=True, avoid_offering=True)
        case "aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning":
            return Notice(receipt, instance, RESERVATION_INTERRUPTION, drain=True)
        case "aws.ec2", "EC2 Instance Rebalance Recommendation":
            return Notice(receipt, instance, "RebalanceRecommendation")
        case "aws.ec2", "EC2 Instance State-change Notification" if detail.state in _DOWN:
            return Notice(receipt, instance, INSTANCE_STOPPING, drain=True)
        case "aws.health", "AWS Health Event" if (detail.service, detail.event_type_category) == (
            "EC2",
            "scheduledChange",
        ):
            affected = tuple(entity.entity_value for entity in detail.affected_entities if entity.entity_value)
            return Notice(receipt, affected, "ScheduledMaintenance", drain=True, avoid_offering=True)
    return Notice(receipt)
