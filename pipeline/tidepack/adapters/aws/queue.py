"""Receives and deletes the messages of the interruption queue."""

from functools import cached_property

from tidepack.adapters.aws.account import Account
from tidepack.adapters.aws.api import tolerating
from tidepack.adapters.aws.notices import read_notice
from tidepack.ports.cloud import Notice


class AwsNotices(Account):
    @cached_property
    def _queue_url(self) -> str:
        return str(self._aws.call("sqs", "get_queue_url", QueueName=self._queue)["QueueUrl"])

    def notices(self) -> list[Notice]:
        if not self._queue:
            return []
        # A wait above zero makes SQS ask all of its servers, not a sample.
        options = {"MaxNumberOfMessages": 10, "WaitTimeSeconds": 1, "VisibilityTimeout": 20}
        messages = self._aws.call("sqs", "receive_message", patience=1, QueueUrl=self._queue_url, **options).get(
            "Messages", ()
        )
        return [read_notice(message["ReceiptHandle"], message.get("Body", "")) for message in messages]

    def acknowledge(self, notice: Notice) -> None:
        with tolerating("ReceiptHandleIsInvalid"):  # it was delivered again, and that delivery will be deleted instead
            self._aws.call("sqs", "delete_message", QueueUrl=self._queue_url, ReceiptHandle=notice.receipt)
