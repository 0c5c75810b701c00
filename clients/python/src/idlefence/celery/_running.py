"""One task, from its hold to its end, and the ways in which it goes back to the broker once it has started."""

from __future__ import annotations

import functools
import signal
import time
from collections.abc import Callable
from typing import Any

from celery.exceptions import WorkerLostError
from celery.worker import state

from .._agent import log
from .._holds import OwnHold

#: The field of a task's request that names its hold.
HOLD_FIELD = "idlefence_hold"
#: The header that counts how often a task's process has died.
RERUNS_HEADER = "idlefence_reruns"


class RunningTask:
    """Takes a task's hold, or raises `HoldRefused`. It then takes over the callbacks by which the pool reports the end.

    :param hand_back: returns the task to the broker with the given headers, and says whether that succeeded
    :param on_end: called when the task's process has finished with it, or has died
    """

    def __init__(
        self, request: Any, reruns: int, hand_back: Callable[[dict[str, int]], bool], on_end: Callable[[], object]
    ) -> None:
        self._hold = OwnHold(request.name)
        self.started_at = time.monotonic()
        self._request = request
        self._reruns = reruns
        self._hand_back = hand_back
        self._on_end = on_end
        self._ended = False
        self._handed_back = False
        request.request_dict[HOLD_FIELD] = self._hold.id
        request.on_success = functools.partial(self._end, request.on_success)
        request.on_failure = functools.partial(self._end, request.on_failure)

    @property
    def is_over(self) -> bool:
        """The task has ended, or Celery has dropped it on its way to a process, as it does on a lost connection."""
        return self._ended or (self._request.time_start is None and self._request not in state.reserved_requests)

    def release(self) -> None:
        self._hold.release()
        # The callbacks refer to the request, which would keep its arguments until the next garbage collection.
        del self._request.on_success, self._request.on_failure

    def interrupt(self, pool: Any) -> None:
        """Hands the task back and kills its process. If the broker will not take it, it runs on."""
        if self._request in state.active_requests and self._return({}):
            pool.terminate_job(self._request.worker_pid, signal.SIGKILL)
            log.warning("Stopped %s and handed it back: EC2 is about to take the instance.", self._request.humaninfo())

    def return_if_unfinished(self) -> None:
        """For when the pool has stopped. A cold shutdown cancels the tasks, whether or not it has acknowledged them."""
        if (self._was_cancelled or not self._ended) and not self._request.revoked():
            self._return({})

    @property
    def _was_cancelled(self) -> bool:
        return bool(getattr(self._request, "_already_cancelled", False))

    def _end(self, celery_callback: Callable[..., object], outcome: Any, **options: Any) -> None:
        self._ended = True
        self._on_end()
        if self._handed_back or self._rerun_if_killed(outcome):
            state.task_ready(self._request)
        else:
            celery_callback(outcome, **options)

    def _rerun_if_killed(self, outcome: Any) -> bool:
        request, task = self._request, self._request.task
        # A process that gets SIGTERM reports a SystemExit before it goes.
        was_killed = getattr(outcome, "type", None) in (WorkerLostError, SystemExit)
        celery_reruns = (task.acks_late and task.reject_on_worker_lost) or getattr(task, "retry_on_worker_lost", False)
        if not was_killed or celery_reruns or self._was_cancelled or request.revoked():
            return False
        reruns = request.message.headers.get(RERUNS_HEADER, 0) + 1
        if reruns > self._reruns or not self._return({RERUNS_HEADER: reruns}):
            return False
        log.warning("The process of %s died. Sent it again (%d of %d).", request.humaninfo(), reruns, self._reruns)
        return True

    def _return(self, headers: dict[str, int]) -> bool:
        """Says whether this call has handed the task back. It goes back once at most."""
        if self._handed_back:
            return False
        self._handed_back = self._hand_back(headers)
        return self._handed_back
