"""The tasks that a worker has received and not started."""

from __future__ import annotations

from collections import deque
from typing import Any

from celery.worker import state


class WaitingTasks:
    """A task waits in Celery's timer for its ETA, in a bucket for its rate limit, and last in `due` for a process."""

    def __init__(self, consumer: Any) -> None:
        self.due: deque[Any] = deque()
        self._consumer = consumer
        #: All of them, in the order of arrival.
        self._requests: dict[Any, None] = {}

    def add(self, request: Any) -> None:
        self._requests[request] = None

    def make_due(self, request: Any) -> None:
        if request in self._requests:
            self.due.append(request)
        else:
            # It is from a connection that has been lost, so the broker delivers it again.
            state.reserved_requests.discard(request)

    def remove_first_due(self) -> None:
        del self._requests[self.due.popleft()]

    def take_returnable(self) -> list[Any]:
        """Removes the tasks that another worker could run, from wherever they wait, and returns them."""
        if not self._requests:
            return []
        # Every worker has its own copy of a broadcast, and sending one back would give them all another.
        exchanges = (queue.exchange for queue in self._consumer.app.amqp.queues.values())
        broadcasts = {exchange.name for exchange in exchanges if exchange and exchange.type == "fanout"}
        taken = {one: None for one in self._requests if one.delivery_info["exchange"] not in broadcasts}
        if not taken:
            return []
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
        return list(taken)

    def forget(self) -> None:
        self.due.clear()
        self._requests.clear()
