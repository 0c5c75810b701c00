"""What the fence asks of the broker: to stop delivering, and to take a task back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kombu import Producer

from .._agent import log
from ._sqs_polls import SqsPolls

#: These describe one delivery of a message, or are set anew from the arguments of `publish`.
_NOT_COPIED = {
    *("application_headers", "body_encoding", "content_encoding", "content_type", "headers"),
    *("delivery_info", "delivery_tag", "expiration"),
    *("DelaySeconds", "delay_seconds", "MessageDeduplicationId"),
}


class Broker:
    """One connection of a worker to its broker. It starts out paused.

    :param room: how many more tasks the worker could start soon. On SQS it fetches no more than that, since a
        prefetched task would wait where neither the scaler nor another worker can see it
    """

    def __init__(self, consumer: Any, room: Callable[[], int]) -> None:
        self.paused = True
        self._queues = consumer.app.amqp.queues
        self._tasks = consumer.task_consumer
        self._channel = self._tasks.channel
        self._sqs: SqsPolls | None = None
        if consumer.connection.transport.driver_type == "sqs":
            self._sqs = SqsPolls(self._channel, lambda: 0 if self.paused else room())
        else:
            # Redis must not be paused in that way, since kombu would leave a popped message unread in the socket.
            consume = self._tasks.consume
            self._tasks.consume = lambda *args, **options: self.paused or consume(*args, **options)

    @property
    def is_polling(self) -> bool:
        """Whether a request that is still open may yet bring a message."""
        return self._sqs.is_open if self._sqs else bool(getattr(self._channel, "_in_poll", False))

    def fetch_if_room(self) -> None:
        if self._sqs:
            self._sqs.go_on()

    def pause(self) -> None:
        self.paused = True
        if not self._sqs:
            self._tasks.cancel()

    def resume(self) -> None:
        self.paused = False
        if not self._sqs:
            self._tasks.consume()

    def hand_back(self, request: Any, headers: dict[str, int] | None = None) -> bool:
        """Returns a task to its queue, acknowledged or not, with `headers` added. Says whether the broker has it."""
        wants_copy = request.acknowledged or headers or self._is_from_standard_sqs_queue(request)
        copied = bool(wants_copy) and self._send_copy(request, headers or {})
        if request.acknowledged:
            return copied
        self._settle(request, request.message.ack if copied else request.message.requeue)
        return True

    def pass_on(self, request: Any) -> bool:
        """Returns a waiting task to SQS, but only as a copy, which uses up no receive. Says whether it has gone."""
        copied = self._is_from_standard_sqs_queue(request) and self._send_copy(request, {})
        if copied:
            self._settle(request, request.message.ack)
        return copied

    def _is_from_standard_sqs_queue(self, request: Any) -> bool:
        """Such a task goes back as a copy, since SQS counts each receive toward the dead-letter queue.

        In a FIFO queue, a copy would lose its place.
        """
        return self._sqs is not None and not request.message.delivery_info.get("sqs_queue", "").endswith(".fifo")

    def _settle(self, request: Any, settle: Callable[[], object]) -> None:
        request.acknowledged = True
        try:
            settle()
        except Exception as error:
            log.warning("The broker will deliver %s again by itself: %r", request.humaninfo(), error)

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
        if not self._sqs:
            return {"exchange": delivery["exchange"], "routing_key": delivery["routing_key"]}
        # On SQS, each process knows only its own bindings, and kombu drops a message that matches none without a word.
        # So the copy goes straight to the queue that the task came from, whatever route its sender took.
        urls = self._channel._queue_cache
        names = {urls.get(self._channel.canonical_queue_name(name)): name for name in self._queues}
        return {"exchange": "", "routing_key": names[delivery["sqs_queue"]]}
