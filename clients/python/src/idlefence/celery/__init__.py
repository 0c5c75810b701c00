"""Fences a Celery app: `fence(app)`."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from celery import bootsteps, current_task

from .._holds import Hold
from ._running import HOLD_FIELD
from ._worker import FencedWorker

__all__ = ["fence", "report"]


def fence(app: Any, *, reruns: int = 3) -> None:
    """Has the app's workers take a hold for each task, and give tasks back when their instance is to leave.

    It changes nothing in a process that only sends tasks.

    :param reruns: how often a task is sent again after its process has died, before it fails with `WorkerLostError`
    """
    if not isinstance(reruns, int) or reruns < 0:
        raise ValueError(f"reruns must be a whole number from 0 up, but is {reruns!r}.")
    app.idlefence_reruns = reruns
    app.steps["consumer"].add(_Step)


def report(
    progress: float | None = None,
    *,
    remaining: timedelta | str | None = None,
    labels: Mapping[str, str | None] | None = None,
) -> None:
    """`Hold.report` for the running task. It does nothing where a task is called directly, as in a test."""
    request = current_task.request if current_task else None
    if request is None or not request.get(HOLD_FIELD):
        return
    # One object for the whole task, so that a wrong report is logged once.
    held = vars(request).setdefault("_idlefence_reports", Hold(request.get(HOLD_FIELD)))
    held.report(progress, remaining=remaining, labels=labels)


class _Step(bootsteps.StartStopStep):  # type: ignore[misc]
    """Celery starts this step on each connection to the broker, and stops it when that ends."""

    name = "idlefence"
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._worker = FencedWorker(consumer, consumer.app.idlefence_reruns)

    def start(self, consumer: Any) -> None:
        self._worker.connected()

    def stop(self, consumer: Any) -> None:
        self._worker.disconnected()

    def shutdown(self, consumer: Any) -> None:
        self._worker.close()
