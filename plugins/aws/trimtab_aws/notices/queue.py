"""The SQS queue that `--aws-interruption-queue` names."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from trimtab.plugin import NoticeMessage, ProviderError
from trimtab_aws.api.client import LONG_POLL_SECONDS, AwsApi

_BATCH = 10
# Long enough to record a notice, and short enough that the next leader still has time to act on it.
_HIDDEN_SECONDS = 20


class Delivery(NamedTuple):
    id: str
    receipt: str
    body: str


class Queue:
    def __init__(self, api: AwsApi, name_or_url: str) -> None:
        self._api = api
        self._given = name_or_url

    @cached_property
    def _url(self) -> str:
        if "://" in self._given:
            return self._given
        try:
            return str(self._api.read("sqs:GetQueueUrl", QueueName=self._given)["QueueUrl"])
        except ProviderError as error:
            message = f"--aws-interruption-queue: cannot look up {self._given} in {self._api.region}: {error}"
            raise type(error)(message, code=error.code) from error

    def receive(self) -> list[Delivery]:
        answer = self._api.read(
            "sqs:ReceiveMessage",
            QueueUrl=self._url,
            MaxNumberOfMessages=_BATCH,
            WaitTimeSeconds=LONG_POLL_SECONDS,
            VisibilityTimeout=_HIDDEN_SECONDS,
        )
        return [Delivery(m["MessageId"], m["ReceiptHandle"], m.get("Body", "")) for m in answer.get("Messages", ())]

    def delete(self, messages: Sequence[NoticeMessage]) -> None:
        entries = [{"Id": str(number), "ReceiptHandle": each.receipt} for number, each in enumerate(messages)]
        failed = []
        for start in range(0, len(entries), _BATCH):
            batch = entries[start : start + _BATCH]
            failed += self._api.write("sqs:DeleteMessageBatch", QueueUrl=self._url, Entries=batch).get("Failed", ())
        if failed:
            raise ProviderError(f"SQS did not delete {len(failed)} of {len(entries)} messages: {failed[0]['Code']}")
