"""Notices: how a program hears that its instance takes no new work."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._agent import PAUSE_SECONDS, Call, NoAnswer, log

#: The agent answers a watcher at least once a minute.
WATCH_SECONDS = 90.0


@dataclass(frozen=True)
class Notice:
    """Why the instance takes no new work."""

    #: `cordoned`, `claimed`, `terminating`, `spot-interruption`, `out-of-service` or `unavailable`.
    why: str
    #: For a Spot interruption: when work should have stopped, half a minute before the instance goes.
    deadline: datetime | None = None


def _read(reply: Any) -> Notice | None:
    if reply.get("state") == "open":
        return None
    deadline = reply.get("deadline")
    # Python reads a final Z only from 3.11 on.
    return Notice(
        reply.get("state", "unavailable"), deadline and datetime.fromisoformat(deadline.replace("Z", "+00:00"))
    )


def _is_draining(notice: Notice | None) -> bool:
    """Standby and an outage stop new work, but running work has nothing to fear from them."""
    return notice is not None and notice.why not in ("unavailable", "out-of-service")


class Watch:
    """Calls `listener` on a thread of its own, with the present notice or `None`, and then with each change."""

    def __init__(self, listener: Callable[[Notice | None], object]) -> None:
        self._listener = listener
        self._call = Call()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="idlefence-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._call.cancel()

    def _run(self) -> None:
        target = "/state"
        told: Notice | None = Notice("not told yet")
        while not self._closed.is_set():
            try:
                notice = _read(self._call.send("GET", target, timeout=WATCH_SECONDS)[1])
                target = f"/state?after={notice.why if notice else 'open'}"
            except NoAnswer as error:
                notice, target = Notice("unavailable"), "/state"
                if not self._closed.wait(PAUSE_SECONDS) and notice != told:
                    log.warning("%s", error)
            if notice != told and not self._closed.is_set():
                told = notice
                try:
                    self._listener(notice)
                except Exception:
                    log.exception("A listener for drain notices failed.")


def drain_notice() -> Notice | None:
    """Says why the instance is to leave, if it is. It returns `None` too while the agent is away."""
    try:
        notice = _read(Call().send("GET", "/state")[1])
    except NoAnswer:
        return None
    return notice if _is_draining(notice) else None


@contextlib.contextmanager
def on_drain(listener: Callable[[Notice], object]) -> Iterator[None]:
    """While the block runs, calls `listener` on another thread with each notice that the instance is to leave.

    A second notice may follow the first, such as a Spot deadline after a cordon.
    """
    with contextlib.closing(Watch(lambda notice: notice and _is_draining(notice) and listener(notice))):
        yield


def wait_for_drain(timeout: float | None = None) -> Notice | None:
    """Waits for a notice that the instance is to leave. It returns `None` if `timeout` seconds pass first."""
    notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
    with on_drain(notices.put):
        try:
            return notices.get(timeout=timeout)
        except queue.Empty:
            # A very short wait may end before the first reply.
            return drain_notice()


def wait_until_open(timeout: float | None = None) -> bool:
    """Waits until the instance takes new work. It returns `False` if `timeout` seconds pass first."""
    opened = threading.Event()
    with contextlib.closing(Watch(lambda notice: None if notice else opened.set())):
        return opened.wait(timeout)
