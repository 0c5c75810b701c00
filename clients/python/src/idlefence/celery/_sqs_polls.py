"""Decides when a worker polls SQS, and for how many messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any


class SqsPolls:
    """Has kombu ask for no more messages than `wanted` returns. A poll that is open runs to its end.

    Cancelling the consumer would leave that poll with nobody to take its messages, and each would lose a receive.
    """

    def __init__(self, channel: Any, wanted: Callable[[], int]) -> None:
        self._channel = channel
        self._wanted = wanted
        self._open_until = 0.0
        #: The queues whose next poll has been put off, in that order.
        self._put_off: dict[str, None] = {}
        # kombu calls this for each queue, and again whenever that queue's poll has ended.
        self._poll, channel._schedule_queue = channel._schedule_queue, self._poll_or_put_off
        celery_allows = channel.qos.can_consume_max_estimate
        channel.qos.can_consume_max_estimate = lambda: min(wanted(), celery_allows() or wanted())

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._open_until

    def go_on(self) -> None:
        """Polls one queue that was put off. Several polls at once could each bring a task for the same process."""
        if self._put_off and self._may_poll:
            self._poll_or_put_off(next(iter(self._put_off)))

    @property
    def _may_poll(self) -> bool:
        return self._wanted() > 0 and bool(self._channel.qos.can_consume())

    def _poll_or_put_off(self, queue: str) -> None:
        if not self._may_poll:
            self._put_off[queue] = None
            return
        self._put_off.pop(queue, None)
        # The extra second is for the request and its reply.
        self._open_until = time.monotonic() + self._channel.wait_time_seconds + 1
        self._poll(queue)
