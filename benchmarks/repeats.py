"""How often each contender makes a write whose worker is killed just after making it, and is then restarted.

    .venv/bin/python benchmarks/repeats.py

It needs PostgreSQL's `initdb` and Temporal's `temporal` on PATH.
"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

from contenders import Dbos, PlainChain, Planward, Temporal

from support.processes import until


def writes(kind, *settings):
    with TemporaryDirectory() as folder:
        os.environ["BENCH_LEDGER"] = str(ledger := Path(folder, "ledger"))
        with kind(*settings) as contender:
            if kind is Planward:  # whose plan does not end: it asks a person
                running = Thread(target=contender.client.wait, args=(contender.submit(1), 120))
            else:
                running = Thread(target=contender.run, args=(1, 1))
            running.start()
            until(lambda: any(worker.poll() for worker in contender.workers))
            contender.restart_workers()
            running.join()
            found = {"contender": kind.__name__, "settings": settings, "writes": ledger.read_text().count("paid")}
            if kind is Planward:
                found["escalations"] = [case.reason for case in contender.client.escalations()]
            elif kind is Temporal:
                found["failures"] = [str(failure.cause.cause) for failure in contender.failures]
            return found


if __name__ == "__main__":
    entries = (Planward, "celery", "threads", 4), (PlainChain, "solo", 1, 4), (Dbos, 4), (Temporal, 0), (Temporal, 1)
    for entry in entries:
        print(json.dumps(writes(*entry)), flush=True)
