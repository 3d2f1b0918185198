"""What a step costs Redis, in commands and in CPU time. It takes about half a minute.

    .venv/bin/python benchmarks/commands.py

Everything that Redis counts is included: each script and each command inside it, submitting, fetching, task events
and the workers' polling. Only this program's own reading of the results is left out. Polling goes by the clock, so it
is a larger part of a step on a slower machine: the figure beside the total is what idle workers send in the same time.
"""

import argparse
import time
from collections import Counter
from unittest.mock import patch

from contenders import Planward

STEPS = 10


def measure(client, work):
    """The commands by name, Redis's CPU time and the time that has passed."""
    before, began = client.info("cpu"), time.monotonic()
    client.config_resetstat()
    with patch.object(client, "blmpop", wraps=client.blmpop) as own:
        work()
    stats, after = client.info("commandstats"), client.info("cpu")
    calls = Counter({name.removeprefix("cmdstat_"): one["calls"] for name, one in stats.items()})
    cpu = sum(after[kind] - before[kind] for kind in ("used_cpu_sys", "used_cpu_user"))
    return calls - Counter(blmpop=own.call_count), cpu, time.monotonic() - began


def report(contender, title, rounds, plans, idle_rate):
    def work():
        for _ in range(rounds):
            contender.run(plans, STEPS)

    (calls, cpu, seconds), steps = measure(contender.redis.client, work), rounds * plans * STEPS
    total, polling = calls.total() / steps, idle_rate * seconds / steps
    print(f"{title}: {total:.1f} commands for a step ({polling:.1f} of polling), {cpu / steps * 1e6:.0f} µs of CPU")
    print("   ", ", ".join(f"{name} {count / steps:.2f}" for name, count in calls.most_common() if count > steps / 50))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executors", nargs="*", default=["celery", "inline"])
    parser.add_argument("--plans", type=int, default=200, help="in the backlog")
    parser.add_argument("--threads", type=int, default=16, help="in each of the two worker processes")
    options = parser.parse_args()
    for executor in options.executors:
        with Planward(executor, "threads", options.threads) as contender:
            contender.run(10, STEPS)
            idle, _, seconds = measure(contender.redis.client, lambda: time.sleep(2))
            report(contender, f"{executor}, one plan at a time", 30, 1, idle.total() / seconds)
            report(contender, f"{executor}, a backlog of {options.plans}", 1, options.plans, idle.total() / seconds)


if __name__ == "__main__":
    main()
