"""Works around what Celery and kombu do that would keep the fence from hearing a notice or the end of a task."""

from __future__ import annotations

import functools
from typing import Any


def fire_due_timers_without_sleeping(hub: Any) -> None:
    """kombu fires ten timers and then sleeps for a second, though more are due.

    Many tasks with one ETA would keep the fence's timers, and so a Spot notice, waiting for minutes.
    """
    hub.fire_timers = functools.partial(hub.fire_timers, min_delay=0.001)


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
