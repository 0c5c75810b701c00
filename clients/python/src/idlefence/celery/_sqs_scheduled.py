"""Keeps a task that goes back to SQS before its ETA out of sight until it is due.

The scaler would otherwise launch an instance, which would fetch the task, be scaled in as idle, and hand it back again.
"""

from __future__ import annotations

import functools
import json
import time
from typing import Any

from .._agent import log

#: SQS delays a new message for at most this long.
LONGEST_DELAY_SECONDS = 15 * 60
#: SQS hides a message for at most 12 hours from when it was received.
LONGEST_HIDING_SECONDS = 11 * 3600
#: When a delayed copy was sent. kombu does not ask SQS for a message's age.
COPIED_AT_HEADER = "idlefence_copied_at"


def seconds_until_due(request: Any) -> int:
    return max(0, int(request.eta.timestamp() - time.time())) if request.eta else 0


class SqsQueue:
    def __init__(self, client: Any, url: str) -> None:
        self._client = client
        self._url = url

    def hide_until_due(self, request: Any) -> None:
        """Gives the message itself back, which uses up one receive."""
        message = request.message
        message.channel.qos.ack(message.delivery_tag)
        self._client.change_message_visibility(
            QueueUrl=self._url,
            ReceiptHandle=message.delivery_info["sqs_message"]["ReceiptHandle"],
            VisibilityTimeout=min(seconds_until_due(request), LONGEST_HIDING_SECONDS),
        )

    def can_safely_hide(self, request: Any) -> bool:
        """Whether the message is sure to come back, and neither to expire nor to be dead-lettered."""
        message = request.message
        if COPIED_AT_HEADER not in message.headers:
            return False
        try:
            receives = int(message.delivery_info["sqs_message"]["Attributes"]["ApproximateReceiveCount"])
            age = time.time() - message.headers[COPIED_AT_HEADER]
            attributes = self._attributes
            most_receives = json.loads(attributes.get("RedrivePolicy") or "{}").get("maxReceiveCount")
            has_receive_to_spare = receives == 1 and (most_receives is None or int(most_receives) > 1)
            # The other half of its life is left for the wait for a worker.
            return has_receive_to_spare and age + LONGEST_HIDING_SECONDS < int(attributes["MessageRetentionPeriod"]) / 2
        except Exception as error:
            log.warning("%s will show on its queue every 15 minutes until its ETA: %r", request.humaninfo(), error)
            return False

    @functools.cached_property
    def _attributes(self) -> dict[str, str]:
        names = ["RedrivePolicy", "MessageRetentionPeriod"]
        return dict(self._client.get_queue_attributes(QueueUrl=self._url, AttributeNames=names)["Attributes"])
