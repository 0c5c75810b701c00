"""Decides when a worker polls SQS, and for how many messages."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from .._agent import log

#: A queue that has messages answers a poll within this time.
ANSWER_SECONDS = 0.25
#: A poll is lost if kombu has not asked for the next one this long after it should have. Its requests time out sooner.
LOST_SECONDS = 60.0


class SqsPolls:
    """Has kombu ask for no more messages than `wanted` returns. A poll that is open runs to its end.

    Cancelling the consumer would leave that poll with nobody to take its messages, and each would lose a receive.
    """

    def __init__(self, channel: Any, wanted: Callable[[], int]) -> None:
        self._channel = channel
        self._wanted = wanted
        self._open_until = 0.0
        #: When each queue was polled, until kombu asks for its next poll.
        self._polled_at: dict[str, float] = {}
        #: The queues whose next poll has been put off, in that order.
        self._put_off: dict[str, None] = {}
        #: The last of them that was polled again, until that poll ends.
        self._taken_up: str | None = None
        #: The queues whose last poll had to wait, so that the next is unlikely to bring a task at once.
        self._quiet: set[str] = set()
        # kombu calls this for each queue, and again whenever that queue's poll has ended.
        self._poll, channel._schedule_queue = channel._schedule_queue, self._poll_or_put_off
        celery_allows = channel.qos.can_consume_max_estimate
        channel.qos.can_consume_max_estimate = lambda: min(wanted(), celery_allows() or wanted())

    @property
    def is_open(self) -> bool:
        return time.monotonic() < self._open_until

    def go_on(self) -> None:
        """Polls the queues that were put off, and waits for each that may bring a task for the same process."""
        self._put_off_lost_polls()
        while self._put_off and self._may_poll and not self._awaits_answer:
            queue = next(iter(self._put_off))
            self._poll_or_put_off(queue)
            self._taken_up = None if queue in self._quiet else queue

    @property
    def _awaits_answer(self) -> bool:
        return self._taken_up in self._polled_at and not self._has_had_to_wait(self._taken_up)

    def _has_had_to_wait(self, queue: str) -> bool:
        return time.monotonic() - self._polled_at[queue] >= ANSWER_SECONDS

    @property
    def _may_poll(self) -> bool:
        return self._wanted() > 0 and bool(self._channel.qos.can_consume())

    def _poll_or_put_off(self, queue: str) -> None:
        self._end_poll(queue)
        if not self._may_poll:
            self._put_off[queue] = None
            return
        self._put_off.pop(queue, None)
        self._polled_at[queue] = time.monotonic()
        # The extra second is for the request and its reply.
        self._open_until = time.monotonic() + self._channel.wait_time_seconds + 1
        self._poll(queue)

    def _end_poll(self, queue: str) -> None:
        if queue not in self._polled_at:
            return
        if self._has_had_to_wait(queue):
            self._quiet.add(queue)
        else:
            self._quiet.discard(queue)
        del self._polled_at[queue]
        if queue == self._taken_up:
            self._taken_up = None

    def _put_off_lost_polls(self) -> None:
        """After some errors from SQS, kombu never polls that queue again, while the scaler counts on this worker."""
        longest = self._channel.wait_time_seconds + (self._channel.connection.polling_interval or 0) + LOST_SECONDS
        for queue in [queue for queue, at in self._polled_at.items() if time.monotonic() - at > longest]:
            self._end_poll(queue)
            if queue in self._channel._active_queues:
                log.warning("A poll of the queue %s never ended. Polling it again.", queue)
                self._put_off[queue] = None
