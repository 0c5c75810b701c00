"""Works around faults of Celery and kombu that stop a worker fetching, or hearing of a notice or a task's end."""

from __future__ import annotations

import functools
from typing import Any

from kombu.asynchronous import http, set_event_loop


def fire_due_timers_without_sleeping(hub: Any) -> None:
    """kombu fires ten timers and then sleeps for a second, though more are due.

    Many tasks with one ETA would keep the fence's timers, and so a Spot notice, waiting for minutes.
    """
    hub.fire_timers = functools.partial(hub.fire_timers, min_delay=0.001)


def keep_polling_sqs(channel: Any, hub: Any, queue_count: int) -> None:
    """A worker that has stopped polling would go on reporting free slots, so the scaler would not make up for it."""
    # kombu forgets its event loop when a connection is lost, and the next connection would never poll.
    channel.hub = set_event_loop(hub)
    # It opens ten HTTP connections at most, and the long polls of empty queues would keep a full one waiting.
    http.get_client(hub, max_clients=10 + queue_count)
    # After a timeout or a 5xx, the answer is an empty list. kombu 5.7 fails on that, which ends the event loop.
    on_answer = channel._on_messages_ready
    channel._on_messages_ready = lambda url, queue, answer: on_answer(url, queue, answer or {})


def keep_running_tasks_on_reconnect(task_pool: Any) -> None:
    """Older versions of Celery, such as 5.5, forget the running tasks when they lose their broker.

    The ends of those tasks would go unreported, and their holds would keep the instance for ever.
    """
    pool, celery_flush = task_pool._pool, task_pool.flush

    def flush() -> None:
        running = {key: job for key, job in pool._cache.items() if job._accepted}
        celery_flush()
        for key, job in running.items():
            if not job.ready():
                pool._cache[key] = job
                if job._write_to and job._write_to._is_alive():
                    pool._busy_workers.add(job._write_to.inqW_fd)

    task_pool.flush = flush
