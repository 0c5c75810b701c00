"""HTTP requests to the agent, on its Unix socket."""

from __future__ import annotations

import contextlib
import http.client
import json
import logging
import os
import socket
from typing import Any

log = logging.getLogger("idlefence")

#: The pause before an agent that is away is tried again.
PAUSE_SECONDS = 0.25
#: This is longer than the agent goes on trying one write to DynamoDB.
REPLY_SECONDS = 20.0


class NoAnswer(Exception):
    """The agent could not be reached, or did not reply."""

    def __init__(self, path: str, cause: Exception, *, sent: bool) -> None:
        self.forbidden = isinstance(cause, PermissionError)
        #: The agent may have acted on the request.
        self.sent = sent
        fix = (
            "Join the agent's --socket-group" if self.forbidden else "Start `idlefence agent`, or set IDLEFENCE_SOCKET"
        )
        super().__init__(f"No agent answers at {path} ({cause}). {fix}.")


class Call:
    """One request, which another thread can cut short."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._cancelled = False

    def send(self, method: str, target: str, body: object = None, timeout: float = REPLY_SECONDS) -> tuple[int, Any]:
        """Returns the reply's status and body, or raises `NoAnswer`."""
        path = os.environ.get("IDLEFENCE_SOCKET") or "/run/idlefence/agent.sock"
        text = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        connection = http.client.HTTPConnection("agent")
        sent = False
        try:
            with socket.socket(socket.AF_UNIX) as connection.sock:
                self._socket = connection.sock
                connection.sock.settimeout(timeout)
                connection.sock.connect(path)
                if self._cancelled:
                    raise ConnectionAbortedError("cancelled")
                sent = True
                connection.request(method, target, text)
                with connection.getresponse() as response:
                    return response.status, json.load(response)
        except (OSError, http.client.HTTPException, ValueError) as cause:
            raise NoAnswer(path, cause, sent=sent) from cause

    def cancel(self) -> None:
        self._cancelled = True
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
