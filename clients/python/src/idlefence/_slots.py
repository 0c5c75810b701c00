"""Slots: how many jobs a program can run at once. The scaler sizes the fleet by them."""

from __future__ import annotations

import contextlib
import threading
import uuid
import zlib
from collections.abc import Iterable, Iterator

from ._agent import Call, NoAnswer, log

#: The agent forgets a count after 30 s, and one that has been restarted knows none.
REPEAT_SECONDS = 5.0
#: How long the end of a program waits for the agent to hear that its slots are gone.
CLOSING_SECONDS = 1.0
MOST_SLOTS = 1000


def _report(count: int, queues: Iterable[str]) -> dict[str, object]:
    names = ",".join(sorted(queues))
    return {"count": count, "queueSet": f"{zlib.crc32(names.encode()):x}"} if names else {"count": count}


class OwnSlots:
    """Keeps telling the agent the latest count, on a thread of its own."""

    def __init__(self, count: int, queues: Iterable[str] = ()) -> None:
        self._report = _report(count, queues)
        self._closed = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="idlefence-slots", daemon=True)
        self._thread.start()

    def set(self, count: int, queues: Iterable[str] = ()) -> None:
        if (report := _report(count, queues)) != self._report:
            self._report = report
            self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()
        self._thread.join(CLOSING_SECONDS)

    def _run(self) -> None:
        target = f"/slots/{uuid.uuid4().hex}"
        warned = False
        while True:
            self._changed.clear()
            closed = self._closed
            with contextlib.suppress(NoAnswer):
                status, reply = Call().send("PUT", target, {"count": 0} if closed else self._report)
                if status != 200 and not warned:
                    warned = True
                    problem = "It is older than this package." if status == 404 else reply.get("error")
                    log.warning("The agent does not take the number of slots, so `scaling` must guess it. %s", problem)
            if closed:
                return
            self._changed.wait(REPEAT_SECONDS)


@contextlib.contextmanager
def slots(count: int) -> Iterator[None]:
    """While the block runs, tells the scaler that this program can run `count` jobs at once. It limits nothing."""
    if not isinstance(count, int) or isinstance(count, bool) or not 1 <= count <= MOST_SLOTS:
        raise ValueError(f"count must be a whole number from 1 to {MOST_SLOTS}, but is {count!r}.")
    with contextlib.closing(OwnSlots(count)):
        yield
