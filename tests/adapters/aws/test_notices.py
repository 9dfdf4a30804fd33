import json

from tests.adapters.aws.support import adapter
from tests.harness.ec2.events import event


def drained(aws, cloud, count):
    notices = []
    while len(notices) < count:
        batch = cloud.notices()
        assert batch
        notices += batch
    for notice in notices:
        cloud.acknowledge(notice)
    assert aws.queued() == 0
    return sorted((notice.instances, notice.cause, notice.drain, notice.avoid_offering) for notice in notices)


def test_each_kind_of_event_and_a_duplicate(aws, cloud):
    aws.send_message(json.dumps(aws.interrupt("spot", "i-1")))
    aws.interrupt("rebalance", "i-2")
    aws.interrupt("state-change", "i-3", state="stopping")
    aws.interrupt("capacity-reservation", "i-4")
    aws.interrupt("scheduled-change", "i-5", affectedEntities=[{"entityValue": "i-5"}, {}, {"entityValue": "i-6"}])
    assert drained(aws, cloud, 6) == [
        (("i-1",), "SpotInterruption", True, True),
        (("i-1",), "SpotInterruption", True, True),
        (("i-2",), "RebalanceRecommendation", False, False),
        (("i-3",), "InstanceStopping", True, False),
        (("i-4",), "ReservationInterruption", True, False),
        (("i-5", "i-6"), "ScheduledMaintenance", True, True),
    ]


def test_foreign_and_malformed_messages_name_no_instance_and_can_be_deleted(aws, cloud):
    spot = event("spot", "i-1")
    events = [
        event("state-change", "i-1", state="running"),
        event("state-change", "i-1", state={"name": "stopped"}),
        event("scheduled-change", "i-1", service="RDS"),
        event("scheduled-change", "i-1", eventTypeCategory="issue"),
        spot | {"source": "someone.else"},
        spot | {"detail": None},
        spot | {"detail": {"instance-id": ["i-1"]}},
    ]
    bodies = [*map(json.dumps, events), "not json", "null", "[]", "{}", '{"x":' + "[" * 50_000, json.dumps(spot)[:-9]]
    for body in bodies:
        aws.send_message(body)
    assert drained(aws, cloud, len(bodies)) == [((), "", False, False)] * len(bodies)


def test_without_a_queue_nothing_is_asked(aws):
    assert (adapter(queue="").notices(), aws.calls) == ([], [])
