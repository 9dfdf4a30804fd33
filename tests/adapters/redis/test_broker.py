"""Messages that are sent together reach Celery's lists as single ones do."""

import base64
import json

import pytest

from tidepack.ports.errors import OutageError
from tidepack.stages.tasks import Task
from tidepack_workers import wiring
from tidepack_workers.broker import DELAY, CeleryQueue, make_app
from tidepack_workers.settings import Settings


def test_messages_that_are_sent_together_arrive_in_order_or_are_reported_as_an_outage(redis_server):
    settings = Settings(redis_url=redis_server.url)
    queue, name = CeleryQueue(make_app(settings), wiring.keyspace(settings)), "tidepack:celery:launch"

    def send(count):
        with queue.together() as together:
            for number in range(count):
                together.send(Task.LAUNCH, str(number), delay=number)
            return redis_server.client.llen(name)

    assert send(30) == 25
    messages = [json.loads(message) for message in reversed(redis_server.client.lrange(name, 0, -1))]
    sent = [(json.loads(base64.b64decode(m["body"]))[0], m["headers"][DELAY]) for m in messages]
    assert sent == [([str(number)], number) for number in range(30)]
    redis_server.restart()
    send(2)
    assert redis_server.client.llen(name) == 2

    def lose_redis():
        with queue.together() as together:
            together.send(Task.LAUNCH, "lost")
            redis_server.stop()

    with pytest.raises(OutageError, match="the broker"):
        lose_redis()
