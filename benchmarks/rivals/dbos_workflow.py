"""A DBOS worker: `python dbos_workflow.py CONCURRENCY NAME`."""

import os
import sys
import threading

from dbos import DBOS
from work import work

concurrency = int(sys.argv[1])
settings = {"system_database_url": os.environ["BENCH_URL"], "sys_db_pool_size": min(concurrency + 4, 20)}
DBOS(config={"name": "bench", "executor_id": sys.argv[2], "log_level": "WARNING", **settings})


@DBOS.step()
def step(n, seconds):
    work(seconds)
    return n


@DBOS.workflow()
def plan(steps, seconds):
    for n in range(steps):
        step(n, seconds)


DBOS.launch()
DBOS.register_queue("plans", worker_concurrency=concurrency, polling_interval_sec=0.01)
print("ready", flush=True)
threading.Event().wait()
