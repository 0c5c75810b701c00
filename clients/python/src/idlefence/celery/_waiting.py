"""The tasks that a worker has received and not started."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import Any

from celery.worker import state

#: Each hand-back blocks the event loop, so no more are begun after this long. The rest wait for the next call.
OFFERING_SECONDS = 0.1


class WaitingTasks:
    """A task waits in Celery's timer for its ETA, in a bucket for its rate limit, and last in `due` for a process."""

    def __init__(self, consumer: Any) -> None:
        self.due: deque[Any] = deque()
        self._consumer = consumer
        #: All of them, in the order of arrival. Each has the time since when it is due, until it is found overdue.
        self._requests: dict[Any, float | None] = {}

    def add(self, request: Any) -> None:
        self._requests[request] = None

    def make_due(self, request: Any) -> None:
        if request in self._requests:
            self._requests[request] = time.monotonic()
            self.due.append(request)
        else:
            # It is from a connection that has been lost, so the broker delivers it again.
            state.reserved_requests.discard(request)

    def remove_first_due(self) -> None:
        del self._requests[self.due.popleft()]

    def offer_overdue(self, seconds: float, take: Callable[[Any], bool]) -> None:
        """Offers each task to `take` once, when it has been due for this long, and removes those that are taken."""
        due_by = time.monotonic() - seconds

        def offer_once(request: Any) -> bool:
            self._requests[request] = None
            return take(request)

        # The last in line would wait longest here.
        self._offer([one for one in reversed(self.due) if (self._requests[one] or due_by) < due_by], offer_once)

    def offer_all(self, take: Callable[[Any], bool]) -> None:
        """Offers the tasks that another worker could run to `take`, and removes those that are taken."""
        self._offer(list(self._requests), take)

    @property
    def has_returnable(self) -> bool:
        return bool(self._returnable(list(self._requests)))

    def forget(self) -> None:
        self.due.clear()
        self._requests.clear()

    def _offer(self, requests: list[Any], take: Callable[[Any], bool]) -> None:
        returnable = self._returnable(requests)
        until = time.monotonic() + OFFERING_SECONDS
        self._remove(filter(take, takewhile(lambda _: time.monotonic() < until, returnable)))

    def _returnable(self, requests: list[Any]) -> list[Any]:
        if not requests:
            return []
        # Every worker has its own copy of a broadcast, and sending one back would give them all another.
        exchanges = (queue.exchange for queue in self._consumer.app.amqp.queues.values())
        broadcasts = {exchange.name for exchange in exchanges if exchange and exchange.type == "fanout"}
        return [one for one in requests if one.delivery_info["exchange"] not in broadcasts]

    def _remove(self, requests: Iterable[Any]) -> None:
        """Removes tasks from wherever they wait."""
        taken = set(requests)
        if not taken:
            return
        for scheduled in self._consumer.timer.queue:
            entry = scheduled.entry
            first = entry.args[0] if entry.args else None
            if not entry.canceled and hasattr(first, "eta") and first in taken:
                entry.cancel()
                # Celery prefetches one more task for each that waits for its ETA.
                self._consumer.qos.decrement_eventually()
        for bucket in filter(None, self._consumer.task_buckets.values()):
            bucket.contents = deque(item for item in bucket.contents if item[0] not in taken)
        self.due = deque(request for request in self.due if request not in taken)
        for request in taken:
            del self._requests[request]
            state.task_ready(request)
