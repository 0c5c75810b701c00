"""Times holds from Python. As a Celery app it is the worker, and as a program it sends the tasks and prints JSON."""

import json
import os
import time
from statistics import median

import redis
from celery import Celery

import idlefence
from idlefence.celery import fence

SINGLES = 101
BACKLOG = 200
ROUNDS = 3
QUEUES = ("fenced", "plain")

app = Celery(broker="redis+socket://" + os.environ["REDIS_SOCKET"])
starts = redis.Redis(unix_socket_path=os.environ["REDIS_SOCKET"], socket_timeout=None)
if os.environ.get("QUEUE") == "fenced":
    fence(app)


@app.task(name="mark")
def mark():
    starts.rpush("starts", time.monotonic())


def next_start():
    return float(starts.blpop("starts", 60)[1])


def send_to_start(queue):
    # The last task's release is out of the way by then.
    time.sleep(0.05)
    sent_at = time.monotonic()
    mark.apply_async(queue=queue)
    return next_start() - sent_at


def on_backlog(queue):
    # The tasks are moved to the queue in one step, so that sending them is not timed.
    for _ in range(BACKLOG + 1):
        mark.apply_async(queue="staged")
    starts.rename("staged", queue)
    times = [next_start() for _ in range(BACKLOG + 1)]
    return (times[-1] - times[0]) / BACKLOG


def empty_block():
    time.sleep(0.05)
    begun_at = time.monotonic()
    with idlefence.hold():
        pass
    return time.monotonic() - begun_at


def in_turns(measure, rounds):
    times = [[measure(queue) for queue in QUEUES] for _ in range(rounds)]
    return [1000 * median(column) for column in zip(*times)]


if __name__ == "__main__":
    single, backlog = in_turns(send_to_start, SINGLES), in_turns(on_backlog, ROUNDS)
    block = 1000 * median(empty_block() for _ in range(SINGLES))
    print(json.dumps({"single": single, "backlog": backlog, "block": block}))
