"""A Celery chain that acknowledges late and records nothing. Its last link says that it has ended."""

import os
import sys
from functools import cache

import celery
import redis
from celery import signals
from work import work

app = celery.Celery("plain", broker=os.environ.get("BENCH_URL"), set_as_current=False)
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_send_task_events=True)
app.conf.update(worker_disable_rate_limits=True, broker_transport_options={"max_connections": 1000})
if "BENCH_LEDGER" in os.environ:  # or it would take an hour to deliver a dead worker's task again
    app.conf.broker_transport_options |= {"visibility_timeout": 1, "unacked_restore_interval": 1}


@cache
def store():
    return redis.Redis.from_url(os.environ["BENCH_URL"])


@app.task(name="step")
def step(n, seconds, is_last):
    work(seconds)
    if is_last:
        store().lpush("ended", n)
    return n


@signals.worker_ready.connect
def say_ready(**_):
    print("ready", file=sys.__stdout__, flush=True)
