"""What a step costs Redis, in commands and in CPU time. It takes about half a minute.

    .venv/bin/python benchmarks/commands.py

Everything that Redis counts is included: each script and each command inside it, submitting, fetching, task events
and the workers' polling. Only this program's own reading of the results is left out.
"""

import argparse
from collections import Counter

from contenders import Planward

STEPS = 10
OWN = {"blmpop", "config|resetstat"}


def measure(contender, rounds, plans):
    """The commands for a step by name, and the microseconds of Redis's CPU."""
    client, steps = contender.redis.client, rounds * plans * STEPS
    before = client.info("cpu")
    client.config_resetstat()
    for _ in range(rounds):
        contender.run(plans, STEPS)
    stats, after = client.info("commandstats"), client.info("cpu")
    calls = {name.removeprefix("cmdstat_"): one["calls"] / steps for name, one in stats.items()}
    cpu = sum(after[kind] - before[kind] for kind in ("used_cpu_sys", "used_cpu_user"))
    return Counter({name: count for name, count in calls.items() if name not in OWN}), cpu / steps * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("executors", nargs="*", default=["celery", "inline"])
    parser.add_argument("--plans", type=int, default=200, help="in the backlog")
    options = parser.parse_args()
    for executor in options.executors:
        with Planward(executor, "threads", 8) as contender:
            contender.run(10, STEPS)
            for load, rounds, plans in (("one at a time", 30, 1), (f"a backlog of {options.plans}", 1, options.plans)):
                calls, cpu = measure(contender, rounds, plans)
                print(f"{executor}, {load}: {calls.total():.1f} commands and {cpu:.0f} µs for a step")
                print("   ", ", ".join(f"{name} {count:.2f}" for name, count in calls.most_common() if count >= 0.02))


if __name__ == "__main__":
    main()
