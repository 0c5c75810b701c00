"""The Celery app of the tests. Run as a program, it sends a task for each line of JSON on its input."""

import json
import os
import sys
import time
from pathlib import Path

from celery import Celery, signals

import idlefence
from idlefence.celery import _sqs_polls, fence, report

app = Celery("tasks")
app.conf.update(json.loads(os.environ["CELERY_SETTINGS"]))
fence(app, reruns=1)
vars(_sqs_polls).update(json.loads(os.environ.get("POLL_TIMES", "{}")))


def note(event, name):
    with Path(os.environ["DIR"], "events").open("a") as events:
        print(json.dumps({"event": event, "name": name, "on": os.environ["ON"], "pid": os.getpid()}), file=events)


@app.task
def quick(name):
    note("start", name)
    note("end", name)


@app.task(rate_limit="1/h")
def limited(name):
    quick(name)


@app.task
def long(name):
    note("start", name)
    report(remaining="3h")
    with idlefence.on_drain(lambda notice: note(notice.why, name)):
        while not Path(os.environ["DIR"], "go").exists():
            time.sleep(0.05)
    note("end", name)


@app.task
def broken(name):
    note("start", name)
    raise RuntimeError(name)


@app.task(time_limit=1)
def endless(name):
    time.sleep(600)


def lose_connection():
    raise ConnectionResetError


@signals.task_received.connect
def on_received(sender, request, **_):
    """Some names of tasks have the worker's event loop run into trouble."""
    if request.args == ["crowded"]:
        # These are due at once, like the timers of so many tasks with one ETA.
        for _ in range(10_000):
            sender.timer.call_after(0, int)
    if request.args == ["disconnecting"]:
        sender.timer.call_after(0, lose_connection)


@signals.task_failure.connect
def on_failure(args, exception, **_):
    note(type(exception).__name__, args[0])


if __name__ == "__main__":
    for line in sys.stdin:
        task, name, options = json.loads(line)
        app.send_task(f"tasks.{task}", [name], **options)
        print(f"sent {name}")
