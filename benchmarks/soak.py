"""Whether Redis and a worker stay the same size, with short retention and nobody reading the results.

    .venv/bin/python benchmarks/soak.py soak --steps 200000

It prints one line of JSON, and exits 1 if either has grown by a tenth between the second quarter and the last.
"""

import statistics
import sys
from pathlib import Path

from scenarios import main

from planward.store.redis import keys
from support.processes import until

SAMPLES = 40
STEPS_A_PLAN = 10
IN_FLIGHT = 50


def soak(site, options):
    budget = {"name": "calls", "tool": "py.*", "max": 100, "per": "plan"}
    client = site.start(lease=None, retention="2s", key_retention="4s", max_unread=1000, budgets=[budget])
    redis, plans = site.redis.client, options.steps // STEPS_A_PLAN
    redis.config_set("appendfsync", "everysec")
    samples = {"redis MB": [], "redis keys": [], "worker MB": []}
    for number in range(plans):
        steps = [{"tool": "py.echo", "args": {"data": f"{number} {n}"}} for n in range(STEPS_A_PLAN)]
        steps[0]["idempotency_key"] = "${plan_id}"
        steps[1]["requires_approval"] = number % 100 == 0
        site.submit(*steps)
        if number % 100 == 99:
            approve_all(client)
        until(lambda: redis.zcard(keys.BACKLOG) < IN_FLIGHT)
        if (number + 1) % (plans // SAMPLES) == 0:
            memory = redis.info("memory")
            samples["redis MB"].append((memory["used_memory"] - memory["mem_not_counted_for_evict"]) / 1e6)
            samples["redis keys"].append(redis.dbsize())
            samples["worker MB"].append(resident_megabytes(site.workers[0]))
    until(lambda: approve_all(client) or not redis.zcard(keys.PLANS))
    until(lambda: not redis.keys("planward:tombstone:*"))
    quarter = SAMPLES // 4
    figures = {
        f"{name} by quarter": [
            round(statistics.median(taken[at : at + quarter]), 1) for at in range(0, SAMPLES, quarter)
        ]
        for name, taken in samples.items()
    }
    grown = any(last > 1.1 * second for name, (_, second, _, last) in figures.items() if "MB" in name)
    return figures | {"keys left at the end": redis.dbsize()}, grown


def approve_all(client):
    for case in client.escalations():
        client.resolve(case.escalation_id, "approve", by="soak")


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


if __name__ == "__main__":
    sys.exit(main(__doc__, [soak], steps=200_000))
