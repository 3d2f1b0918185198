"""What long fan-outs and sleeping plans cost.

    .venv/bin/python benchmarks/flow.py fan-out
    .venv/bin/python benchmarks/flow.py groups
    .venv/bin/python benchmarks/flow.py sleepers

Each prints one line of JSON, and exits 1 if it misses its target.
"""

import os
import statistics
import sys
import time
from pathlib import Path

from scenarios import main

from planward.store.redis import keys
from planward.store.redis.bands import DUE
from support.processes import until


def fan_out(site, options):
    """Milliseconds an item at two sizes, each the median of three runs, taken in turn. Target: a ratio of 1.5."""
    site.start(workers=2, lease=None)
    site.await_workers(2)
    costs = {1000: [], 10_000: []}
    milliseconds_an_item(site, 300)  # to warm up
    for _ in range(3):
        for count, runs in costs.items():
            runs.append(milliseconds_an_item(site, count))
    small, large = map(statistics.median, costs.values())
    return {"ms an item": costs, "ratio": round(large / small, 2)}, large > 1.5 * small


def milliseconds_an_item(site, count):
    step = {"tool": "py.echo", "args": {"data": "${item}"}, "for_each": "${inputs.items}", "parallel": 100}
    return round(seconds_for(site, [step], count) / count * 1000, 2)


def seconds_for(site, steps, count):
    began = time.monotonic()
    plan_id = site.submit(*steps, inputs={"items": list(range(count))})
    until(lambda: site.redis.client.hget(keys.STATUSES, plan_id) == "success", timeout=900)
    elapsed = time.monotonic() - began
    assert site.client.status(plan_id).steps["1"].output == [{"data": n} for n in range(count)]
    return elapsed


def groups(site, options):
    """Milliseconds a call, in a group of three for each item and in three `for_each` steps. Target: a ratio of 1.3."""
    site.start(workers=2, lease=None)
    site.await_workers(2)
    calls, each = (
        [{"tool": "py.echo", "args": {"data": "${item}"}}] * 3,
        {"for_each": "${inputs.items}", "parallel": 100},
    )
    plans = {"outside": [call | each for call in calls], "inside": [each | {"steps": calls}]}
    seconds_for(site, plans["inside"], 300)  # to warm up
    figures = {}
    for count in (1000, 10_000):
        runs = [[seconds_for(site, steps, count) / count / 3 * 1000 for steps in plans.values()] for _ in range(3)]
        outside, inside = map(statistics.median, zip(*runs, strict=True))
        figures[count] = {"outside": round(outside, 2), "inside": round(inside, 2), "ratio": round(inside / outside, 2)}
    return figures, any(one["ratio"] > 1.3 for one in figures.values())


def sleepers(site, options):
    """An idle worker's share of a core over 30 s, with 10,000 plans asleep. Target: under 5%."""
    site.start(lease=None)
    for _ in range(10_000):
        site.submit({"sleep": "1d"})
    until(lambda: site.redis.client.zcount(keys.TIMERS, *DUE.between()) == 10_000, timeout=900)
    processes = {"worker": site.workers[0], "redis": site.redis.process}
    before = {name: cpu_seconds(process) for name, process in processes.items()}
    time.sleep(30)
    percent = {name: round((cpu_seconds(process) - before[name]) / 30 * 100, 1) for name, process in processes.items()}
    return {"percent of a core": percent}, percent["worker"] >= 5


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    sys.exit(main(__doc__, [fan_out, groups, sleepers]))
