"""Holds, which keep the instance, and the reports that go with them."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
import uuid
import weakref
from collections.abc import Iterator, Mapping
from datetime import timedelta

from ._agent import PAUSE_SECONDS, Call, NoAnswer, log

#: This outlasts a restart of the agent.
RESTART_SECONDS = 3.0
#: How often a process that the agent cannot see, such as one in a container, says that its hold is still in use.
REMIND_SECONDS = 20.0
#: The agent takes 80 UTF-16 units, and a character has up to two.
NAME_BYTES = 2 * 80

_releases: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class HoldRefused(Exception):
    """The work must not start here. Give it back, or call `wait_until_open` and try again."""

    def __init__(self, why: str, message: str | None = None) -> None:
        super().__init__(why, message)
        #: As in `Notice`. It is `unavailable` whenever the agent has failed to give an answer.
        self.why = why

    def __str__(self) -> str:
        return str(self.args[1] or f"The instance takes no new work: {self.why}.")


class Hold:
    """A hold that has been granted. It can be passed to another process, which can then report on it."""

    def __init__(self, hold_id: str) -> None:
        self.id = hold_id
        self._warned = False

    def report(
        self,
        progress: float | None = None,
        *,
        remaining: timedelta | str | None = None,
        labels: Mapping[str, str | None] | None = None,
    ) -> None:
        """Helps the policy choose an instance. A report that fails is logged once, since it must not cost the work.

        :param progress: the share that is done, from 0 to 1
        :param remaining: the time that the work still needs, such as `"25m"`. It wins over `progress`
        :param labels: for `keep` and `prefer` rules. They stay until they are set to `None` or the agent stops
        """
        if isinstance(remaining, timedelta):
            remaining = f"{max(0, round(remaining.total_seconds()))}s"
        try:
            fields = {"progress": progress, "remaining": remaining, "labels": dict(labels) if labels else None}
            body = {name: value for name, value in fields.items() if value is not None}
            problem = Call().send("POST", f"/holds/{self.id}/report", body)[1].get("error")
        except (NoAnswer, TypeError, ValueError) as error:
            problem = error
        if problem and not self._warned:
            self._warned = True
            log.warning("A report was ignored: %s", problem)


def _pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return "unknown"


class OwnHold:
    """A hold of this process, from the request to the release. Creating it takes the hold, or raises `HoldRefused`."""

    def __init__(self, name: str | None, *, despite_cordon: bool = False, patience: float = 0) -> None:
        self.id = uuid.uuid4().hex
        self._pid = os.getpid()
        self._body = {"pid": self._pid, "pidNamespace": _pid_namespace(), "despiteCordon": despite_cordon}
        if name:
            self._body["name"] = name.encode("utf-16-le", "replace")[:NAME_BYTES].decode("utf-16-le", "ignore")
        self._released = threading.Event()
        self._reminder: threading.Thread | None = None
        self._may_exist = False
        try:
            self._take(time.monotonic() + patience)
        except BaseException:
            # A hold that was granted unheard would keep the instance for as long as this process lives.
            if self._may_exist:
                self.release()
            raise

    def release(self) -> threading.Event:
        """Releases the hold in the background, until the agent has heard. The event is set after the first try."""
        tried = threading.Event()
        # A forked child inherits the object, but not the hold.
        if os.getpid() != self._pid:
            tried.set()
            return tried
        self._released.set()
        thread = threading.Thread(target=self._keep_releasing, args=(tried,), name="idlefence-release", daemon=True)
        _releases.add(thread)
        thread.start()
        return tried

    def _take(self, give_up_at: float) -> None:
        while True:
            unanswered, self._may_exist = self._may_exist, True
            try:
                status, reply = Call().send("PUT", f"/holds/{self.id}?job", self._body)
                break
            except NoAnswer as error:
                self._may_exist = unanswered or error.sent
                if error.forbidden or time.monotonic() >= give_up_at:
                    raise HoldRefused("unavailable", str(error)) from error
                time.sleep(PAUSE_SECONDS)
        if status != 200:
            self._may_exist = unanswered
            raise HoldRefused(reply.get("state", "unavailable"), reply.get("error"))
        if not reply["watched"]:
            self._reminder = threading.Thread(target=self._remind, name="idlefence-remind", daemon=True)
            self._reminder.start()

    def _remind(self) -> None:
        while not self._released.wait(REMIND_SECONDS):
            with contextlib.suppress(NoAnswer):
                Call().send("PUT", f"/holds/{self.id}?job", self._body)

    def _keep_releasing(self, tried: threading.Event) -> None:
        # A reminder that came after the release would bring the hold back.
        if self._reminder:
            self._reminder.join()
        while True:
            try:
                # After a 202 the agent keeps trying, but would forget to if it were restarted.
                if Call().send("DELETE", f"/holds/{self.id}")[0] == 200:
                    return
            except NoAnswer:
                pass
            finally:
                tried.set()
            time.sleep(4 * PAUSE_SECONDS)


@atexit.register
def _finish_releases() -> None:
    """Gives the last releases a moment. The agent ends the rest once it sees that this process has gone."""
    give_up_at = time.monotonic() + RESTART_SECONDS
    for thread in list(_releases):
        thread.join(max(0, give_up_at - time.monotonic()))


@contextlib.contextmanager
def hold(name: str | None = None, *, despite_cordon: bool = False) -> Iterator[Hold]:
    """Keeps the instance while the block runs. It raises `HoldRefused` before the block if the work must not start.

    :param name: what `idlefence explain` calls the work
    :param despite_cordon: start on a cordoned instance too, for work that has been accepted already
    """
    own = OwnHold(name, despite_cordon=despite_cordon, patience=RESTART_SECONDS)
    try:
        yield Hold(own.id)
    finally:
        own.release().wait()
