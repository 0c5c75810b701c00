"""What the fence asks of the broker: to stop delivering, and to take a task back."""

from __future__ import annotations

import time
from typing import Any

from kombu import Producer

from .._agent import log

#: These describe one delivery of a message, or are set anew from the arguments of `publish`.
_NOT_COPIED = {
    *("application_headers", "body_encoding", "content_encoding", "content_type", "headers"),
    *("delivery_info", "delivery_tag", "expiration"),
    *("DelaySeconds", "delay_seconds", "MessageDeduplicationId"),
}


class Broker:
    """One connection of a worker to its broker. It starts out paused."""

    def __init__(self, consumer: Any) -> None:
        self.paused = True
        self._queues = consumer.app.amqp.queues
        self._tasks = consumer.task_consumer
        self._channel = self._tasks.channel
        self._is_sqs = consumer.connection.transport.driver_type == "sqs"
        self._poll_ends_at = 0.0
        if self._is_sqs:
            # Cancelling would leave an open poll with nobody to take its messages, and each would lose a receive.
            self._can_consume = self._channel.qos.can_consume
            self._channel.qos.can_consume = self._may_poll
        else:
            # Redis must not be paused in that way, since kombu would leave a popped message unread in the socket.
            consume = self._tasks.consume
            self._tasks.consume = lambda *args, **options: self.paused or consume(*args, **options)

    @property
    def is_polling(self) -> bool:
        """Whether a request that is still open may yet bring a message."""
        return time.monotonic() < self._poll_ends_at or bool(getattr(self._channel, "_in_poll", False))

    def pause(self) -> None:
        self.paused = True
        if not self._is_sqs:
            self._tasks.cancel()

    def resume(self) -> None:
        self.paused = False
        if not self._is_sqs:
            self._tasks.consume()

    def hand_back(self, request: Any, headers: dict[str, int] | None = None) -> bool:
        """Returns a task to its queue, acknowledged or not, with `headers` added. Says whether the broker has it."""
        message = request.message
        # SQS counts each receive toward the dead-letter queue, and a copy starts from none. But a copy would lose its
        # place in a FIFO queue.
        wears_out = self._is_sqs and not message.delivery_info.get("sqs_queue", "").endswith(".fifo")
        copied = bool(request.acknowledged or headers or wears_out) and self._send_copy(request, headers or {})
        if request.acknowledged:
            return copied
        request.acknowledged = True
        try:
            if copied:
                message.ack()
            else:
                message.requeue()
        except Exception as error:
            log.warning("The broker will deliver %s again by itself: %r", request.humaninfo(), error)
        return True

    def _send_copy(self, request: Any, headers: dict[str, int]) -> bool:
        message = request.message
        try:
            Producer(self._channel, auto_declare=False).publish(
                message.body,
                **self._route_back(message.delivery_info),
                content_type=message.content_type,
                content_encoding=message.content_encoding,
                # kombu has decompressed the body, but has left the header that says it is compressed.
                compression=message.headers.get("compression"),
                headers={**message.headers, **headers},
                **{name: value for name, value in message.properties.items() if name not in _NOT_COPIED},
            )
        except Exception as error:
            log.error("Could not send %s to its queue again: %r", request.humaninfo(), error)
            return False
        return True

    def _route_back(self, delivery: dict[str, Any]) -> dict[str, str]:
        if not self._is_sqs:
            return {"exchange": delivery["exchange"], "routing_key": delivery["routing_key"]}
        # On SQS, each process knows only its own bindings, and kombu drops a message that matches none without a word.
        # So the copy goes straight to the queue that the task came from, whatever route its sender took.
        urls = self._channel._queue_cache
        names = {urls.get(self._channel.canonical_queue_name(name)): name for name in self._queues}
        return {"exchange": "", "routing_key": names[delivery["sqs_queue"]]}

    def _may_poll(self) -> bool:
        if self.paused or not self._can_consume():
            return False
        # kombu asks just before each poll. The extra second is for the request and its reply.
        self._poll_ends_at = time.monotonic() + self._channel.wait_time_seconds + 1
        return True
