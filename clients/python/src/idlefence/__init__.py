"""A client of `idlefence agent`, which keeps an EC2 instance from being scaled in while it has work.

The agent's socket is at `$IDLEFENCE_SOCKET`, or else /run/idlefence/agent.sock. For Celery, see `idlefence.celery`.
"""

from ._holds import Hold, HoldRefused, hold
from ._notices import Notice, drain_notice, on_drain, wait_for_drain, wait_until_open
from ._slots import slots

__all__ = [
    "Hold",
    "HoldRefused",
    "Notice",
    "drain_notice",
    "hold",
    "on_drain",
    "slots",
    "wait_for_drain",
    "wait_until_open",
]
