"""The fence in a worker's main process, between the broker and the pool.

Celery acknowledges a task once a process of the pool has accepted it, or later. Until then the task is the broker's,
whatever `acks_late` says, so this is where a hold can be refused at no cost. All of this runs on Celery's event loop,
except `_hear`.
"""

from __future__ import annotations

import time
from datetime import datetime, timezone
from typing import Any

from celery import signals
from celery.concurrency.prefork import TaskPool
from celery.exceptions import WorkerShutdown
from celery.worker import state

from .._agent import log
from .._holds import HoldRefused
from .._notices import Notice, Watch
from .._slots import OwnSlots
from ._broker import Broker
from ._running import RunningTask
from ._waiting import WaitingTasks
from ._workarounds import fire_due_timers_without_sleeping, keep_running_tasks_on_reconnect

TICK_SECONDS = 0.1
#: No task is fetched for this long after a refused hold, by when the watch has heard any notice behind it.
REFUSED_SECONDS = 2.0
#: For each task that has both begun and ended within this time, one more is fetched before a process is free for it.
SHORT_SECONDS = 1.0
#: On SQS, a task that has waited for a process for this long goes back to its queue.
OVERDUE_SECONDS = 5.0
REASONS = {
    "unavailable": "the agent or DynamoDB is unavailable",
    "spot-interruption": "EC2 is about to take the Spot instance",
}


def _check(consumer: Any) -> None:
    if not isinstance(consumer.pool, TaskPool):
        pool = type(consumer.pool).__module__.rpartition(".")[2]
        raise SystemExit(
            f"idlefence cannot fence the {pool} pool, which cannot stop a running task to hand it back. "
            "Use --pool prefork, with --concurrency 1 for one task at a time."
        )
    if consumer.hub is None:
        raise SystemExit(
            f"idlefence cannot fence a worker on the {consumer.conninfo.transport_cls} broker, for which Celery has "
            "no event loop. Use SQS or Redis, or run the worker under `idlefence hold --service`."
        )


def _is_cold_shutdown() -> bool:
    """Celery may still fire timers then, from another thread. They must leave the cancelled tasks to `close`."""
    # The value is an exit status, which may be 0.
    return state.should_terminate is not None and state.should_terminate is not False


class FencedWorker:
    def __init__(self, consumer: Any, reruns: int) -> None:
        _check(consumer)
        self._consumer = consumer
        self._reruns = reruns
        self._broker_settings = f"{consumer.conninfo.transport_cls} {consumer.app.conf.broker_transport_options}"
        self._waiting = WaitingTasks(consumer)
        self._running: dict[Any, RunningTask] = {}
        #: When the tasks that have lately ended were started.
        self._lately_started: list[float] = []
        self._notice: Notice | None = Notice("unavailable")
        self._deadline: datetime | None = None
        self._refused_until = 0.0
        self._stopping = False
        self._last_reason: str | None = None
        self._broker: Broker
        self._watch: Watch | None = None
        self._slots: OwnSlots | None = None
        self._ticks: Any = None
        self._send_to_pool, consumer.on_task_request = consumer.on_task_request, self._on_due
        self._celery_loop, consumer.loop = consumer.loop, self._loop
        fire_due_timers_without_sleeping(consumer.hub)
        signals.task_received.connect(self._on_received, weak=False)

    def connected(self) -> None:
        self._broker = Broker(self._consumer, self._room)
        if not self._watch:
            # The pool has not started until the first connection.
            keep_running_tasks_on_reconnect(self._consumer.pool)
            self._watch = Watch(self._hear)
        self._slots = self._slots or OwnSlots(self._most_processes, self._queues)
        self._ticks = self._consumer.timer.call_repeatedly(TICK_SECONDS, self._tick)

    def disconnected(self) -> None:
        if self._ticks:
            self._ticks.cancel()
        # After an error, Celery may wait for hours for its running tasks before it exits.
        if self._slots:
            self._slots.set(0)
        self._waiting.forget()

    def close(self) -> None:
        """Called once the pool has stopped."""
        if self._watch:
            self._watch.close()
        if self._slots:
            self._slots.close()
        while self._running:
            _, task = self._running.popitem()
            task.return_if_unfinished()
            task.release()

    def _hear(self, notice: Notice | None) -> None:
        self._notice = notice
        # A Spot deadline stands, even if the agent goes away.
        if notice is None or notice.deadline:
            self._deadline = notice.deadline if notice else None

    def _loop(self, *args: Any) -> None:
        """Keeps the event loop going during a warm shutdown, in which a Spot notice may come or a process may die."""
        celery_maybe_shutdown = state.maybe_shutdown

        def maybe_shutdown() -> None:
            try:
                celery_maybe_shutdown()
            except WorkerShutdown:
                self._stopping = True
                # A task that has just ended is left to the timers, so that its acknowledgement precedes its release.
                if self._running:
                    return
                self._tick()
                if not self._broker.is_polling and not self._waiting.has_returnable:
                    raise

        # The loop calls this on each turn. Catching its exception outside the loop would be too late, since some
        # versions of Celery stop listening to the pool as they leave.
        state.maybe_shutdown = maybe_shutdown
        try:
            self._celery_loop(*args)
        finally:
            state.maybe_shutdown = celery_maybe_shutdown

    def _on_received(self, sender: Any, request: Any, **_: Any) -> None:
        if sender is self._consumer:
            self._waiting.add(request)

    def _on_due(self, request: Any) -> None:
        self._waiting.make_due(request)
        # Celery's `--autoscale` misses the tasks that become due at an ETA or under a rate limit.
        if autoscaler := self._consumer.controller.autoscaler:
            autoscaler.maybe_scale()
        self._start_due()

    @property
    def _closed_because(self) -> str | None:
        if self._stopping:
            return "the worker is stopping"
        if notice := self._notice:
            return REASONS.get(notice.why, f"the instance is {notice.why}")
        return "a hold was refused" if time.monotonic() < self._refused_until else None

    @property
    def _most_processes(self) -> int:
        """With `--autoscale`, the pool grows only once tasks have been fetched for it."""
        return int(self._consumer.controller.max_concurrency or self._consumer.pool.num_processes)

    @property
    def _queues(self) -> list[str]:
        """Two apps may give one name to different queues, which their brokers' settings tell apart."""
        return [self._broker_settings, *self._consumer.app.amqp.queues.consume_from]

    def _room(self) -> int:
        """How many more tasks are likely to find a process within a moment."""
        return self._most_processes + len(self._lately_started) - len(self._running) - len(self._waiting.due)

    def _tick(self) -> None:
        if _is_cold_shutdown():
            return
        if self._slots:
            self._slots.set(0 if self._stopping else self._most_processes, self._queues)
        reason = self._closed_because
        if reason and reason != self._last_reason:
            log.warning("Taking no new tasks: %s.", reason)
        self._last_reason = reason
        if reason and not self._broker.paused:
            self._broker.pause()
        elif not reason and self._broker.paused:
            self._broker.resume()
            log.info("Taking tasks.")
        if reason:
            self._waiting.offer_all(self._hand_back)
        for request, task in list(self._running.items()):
            if task.is_over:
                self._finish(request)
            elif self._deadline and datetime.now(timezone.utc) >= self._deadline:
                task.interrupt(self._consumer.pool)
        self._start_due()
        if not reason:
            self._waiting.offer_overdue(OVERDUE_SECONDS, self._pass_on)
        self._fetch_if_room()

    def _fetch_if_room(self) -> None:
        since = time.monotonic() - SHORT_SECONDS
        self._lately_started = [started_at for started_at in self._lately_started if started_at > since]
        self._broker.fetch_if_room()

    def _hand_back(self, request: Any) -> bool:
        if not request.acknowledged and not request.revoked():
            self._broker.hand_back(request)
            log.info("Handed %s back to the broker.", request.humaninfo())
        return True

    def _pass_on(self, request: Any) -> bool:
        if request.acknowledged or request.revoked() or not self._broker.pass_on(request):
            return False
        log.info("Handed %s back to the broker, since no process is free for it.", request.humaninfo())
        return True

    def _start_due(self) -> None:
        while self._waiting.due and len(self._running) < self._consumer.pool.num_processes and not self._closed_because:
            request = self._waiting.due[0]
            if request.revoked():
                self._waiting.remove_first_due()
                continue
            try:
                self._running[request] = self._hold(request)
            except HoldRefused as refusal:
                log.warning("Not starting %s. %s", request.humaninfo(), refusal)
                self._refused_until = time.monotonic() + REFUSED_SECONDS
                return
            self._waiting.remove_first_due()
            self._send_to_pool(request)

    def _hold(self, request: Any) -> RunningTask:
        return RunningTask(
            request,
            self._reruns,
            hand_back=lambda headers: self._broker.hand_back(request, headers),
            # Celery puts off its acknowledgement to the loop's next turn, and timers come after that.
            on_end=lambda: self._consumer.timer.call_after(0, self._finish, (request,)),
        )

    def _finish(self, request: Any) -> None:
        if _is_cold_shutdown() or request not in self._running:
            return
        task = self._running.pop(request)
        try:
            # With the next hold taken first, an instance with a backlog never shows as idle.
            self._start_due()
        finally:
            task.release()
        self._lately_started.append(task.started_at)
        self._fetch_if_room()
