"""Whether tenants and priorities get fair turns, on two workers of 16 threads.

    .venv/bin/python benchmarks/tenants.py latency
    .venv/bin/python benchmarks/tenants.py shares
    .venv/bin/python benchmarks/tenants.py throughput

Each prints one line of JSON, and exits 1 if it misses its target. `--inline 1` uses the inline executor.
"""

import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from scenarios import main

from planward.store.redis import keys
from support.processes import until

CALL = {"tool": "slow.call"}


def start(site, options):
    executor = "inline" if options.inline else "celery"
    site.start(workers=2, lease="10m", modules=[str(Path(__file__).with_name("tenant_tools.py"))], executor=executor)
    site.await_workers(2)
    for plan_id in [site.submit(CALL) for _ in range(200)]:  # to warm up
        site.ended(plan_id)


@contextmanager
def paused(site):
    """So that all that is submitted meanwhile is a backlog."""
    for worker in site.workers:
        worker.send_signal(signal.SIGSTOP)
    yield
    for worker in site.workers:
        worker.send_signal(signal.SIGCONT)


def wide(count):
    return CALL | {"for_each": list(range(count)), "parallel": 200}


def calls(site):
    return (site.folder / "calls").read_text().split()


def p95(site, **fields):
    """In milliseconds, from submitting a plan of one step until its sender knows of its end."""
    times = []
    for _ in range(60):
        began = time.monotonic()
        assert site.run(CALL, **fields).status == "success"
        times.append(time.monotonic() - began)
    return round(statistics.quantiles(times, n=20)[-1] * 1000)


def latency(site, options):
    """A small plan behind a backlog, over one on an idle system. Target: 5."""
    start(site, options)
    idle, busy = p95(site, tenant="small"), {}
    plan_id = site.submit(wide(10_000), tenant="big")
    until(lambda: "big" in calls(site))
    busy["behind a for_each"] = p95(site, tenant="small")
    assert site.redis.client.hget(keys.STATUSES, plan_id) == "running"
    site.client.cancel(plan_id, by="benchmark")
    with paused(site):
        for _ in range(options.plans):
            site.submit(CALL, tenant="big")
    busy["behind another's plans"] = p95(site, tenant="small")
    busy["high, behind its own"] = p95(site, tenant="big", priority="high")
    assert site.redis.client.exists(keys.BACKLOG)
    ratios = {name: round(millis / idle, 1) for name, millis in busy.items()}
    return {"idle ms": idle, "ms": busy, "ratios": ratios}, max(ratios.values()) > 5


def shares(site, options):
    """Ten tenants with unlike backlogs, and how far the furthest is from a tenth of 5,000 calls. Target: 20%."""
    start(site, options)
    with paused(site):
        for tenant in range(10):
            plans = [[[CALL]] * 1000 * (1 + tenant % 2), [[CALL] * 5] * 400, [[wide(2000)]]][tenant % 3]
            for steps in plans:
                site.submit(*steps, tenant=f"t{tenant}")
    first = len(calls(site)) + 500
    until(lambda: len(calls(site)) >= first + 5000, timeout=300)
    made = Counter(calls(site)[first : first + 5000])
    furthest = max(abs(made[f"t{tenant}"] / 500 - 1) for tenant in range(10))
    return {"calls": dict(sorted(made.items())), "furthest from equal": round(furthest, 3)}, furthest > 0.2


def throughput(site, options):
    """Calls a second for 2,000 plans of two steps, from 1,000 tenants over from one. Medians of three. Target: 0.85."""
    start(site, options)
    rates = {1: [], 1000: []}
    for _ in range(3):
        for tenants, runs in rates.items():
            with paused(site):
                for number in range(2000):
                    site.submit(CALL, CALL, tenant=f"t{number % tenants}")
            began = time.monotonic()
            until(lambda: not site.redis.client.exists(keys.SHARES), timeout=300)
            runs.append(round(4000 / (time.monotonic() - began)))
    one, many = map(statistics.median, rates.values())
    return {"calls a second": rates, "ratio": round(many / one, 2)}, many < 0.85 * one


if __name__ == "__main__":
    sys.exit(main(__doc__, [latency, shares, throughput], plans=20_000, inline=0))
