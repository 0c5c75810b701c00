"""What the fence asks of the broker: to stop delivering, and to take a task back."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from kombu import Producer

from .._agent import log
from ._sqs_polls import SqsPolls
from ._sqs_scheduled import COPIED_AT_HEADER, LONGEST_DELAY_SECONDS, SqsQueue, seconds_until_due
from ._workarounds import keep_polling_sqs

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
        self._sqs_queues: dict[str, SqsQueue] = {}
        if consumer.connection.transport.driver_type == "sqs":
            keep_polling_sqs(self._channel, consumer.hub, len(self._queues))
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
        wants_copy = request.acknowledged or headers or self._prefers_copy(request)
        copied = bool(wants_copy) and self._send_copy(request, headers or {})
        if request.acknowledged:
            return copied
        self._settle(request, request.message.ack if copied else lambda: self._return_itself(request))
        return True

    def pass_on(self, request: Any) -> bool:
        """Returns a waiting task to SQS, but only as a copy, which uses up no receive. Says whether it has gone."""
        copied = self._prefers_copy(request) and self._send_copy(request, {})
        if copied:
            self._settle(request, request.message.ack)
        return copied

    def _prefers_copy(self, request: Any) -> bool:
        """A task goes back to SQS as a copy, since SQS counts each receive toward the dead-letter queue.

        But in a FIFO queue a copy would lose its place, and no copy can be delayed until a distant ETA.
        """
        if not self._sqs or request.message.delivery_info.get("sqs_queue", "").endswith(".fifo"):
            return False
        is_distant = seconds_until_due(request) > LONGEST_DELAY_SECONDS
        return not (is_distant and self._sqs_queue_of(request).can_safely_hide(request))

    def _return_itself(self, request: Any) -> None:
        if self._sqs and seconds_until_due(request) > 0:
            self._sqs_queue_of(request).hide_until_due(request)
        else:
            request.message.requeue()

    def _settle(self, request: Any, settle: Callable[[], object]) -> None:
        request.acknowledged = True
        try:
            settle()
        except Exception as error:
            log.warning("The broker will deliver %s again by itself: %r", request.humaninfo(), error)

    def _send_copy(self, request: Any, headers: dict[str, int]) -> bool:
        message = request.message
        properties = {name: value for name, value in message.properties.items() if name not in _NOT_COPIED}
        if self._sqs and (seconds := seconds_until_due(request)):
            properties["DelaySeconds"] = min(seconds, LONGEST_DELAY_SECONDS)
            headers = {**headers, COPIED_AT_HEADER: int(time.time())}
        try:
            Producer(self._channel, auto_declare=False).publish(
                message.body,
                **self._route_back(message.delivery_info),
                content_type=message.content_type,
                content_encoding=message.content_encoding,
                # kombu has decompressed the body, but has left the header that says it is compressed.
                compression=message.headers.get("compression"),
                headers={**message.headers, **headers},
                **properties,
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
        return {"exchange": "", "routing_key": self._sqs_queue_name(delivery["sqs_queue"])}

    def _sqs_queue_name(self, url: str) -> str:
        urls = self._channel._queue_cache
        names: dict[str, str] = {urls.get(self._channel.canonical_queue_name(name)): name for name in self._queues}
        return names[url]

    def _sqs_queue_of(self, request: Any) -> SqsQueue:
        url = request.message.delivery_info["sqs_queue"]
        if url not in self._sqs_queues:
            name = self._channel.canonical_queue_name(self._sqs_queue_name(url))
            self._sqs_queues[url] = SqsQueue(self._channel.sqs(queue=name), url)
        return self._sqs_queues[url]
