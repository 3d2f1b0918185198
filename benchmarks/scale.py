"""Whether a step costs the same in a long plan and in a full store, and what memory and start-up cost.

    .venv/bin/python benchmarks/scale.py all

It prints a line of JSON for each measure. Ratios are of medians, taken in turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time

from contenders import Planward
from soak import resident_megabytes

from planward.store.redis import keys
from support.processes import PLANWARD

ROUNDS = 5


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def compared(first, second, rounds=ROUNDS):
    one, other = map(statistics.median, zip(*((first(), second()) for _ in range(rounds)), strict=True))
    return {"ms": [round(one * 1000, 2), round(other * 1000, 2)], "ratio": round(other / one, 2)}


def contender(executor):
    started = Planward(executor, "threads", 16)
    started.set_fsync(False)
    started.run(20, 10)
    return started


def length(executor):
    """A step in plans of 50, run one after another, and in a plan of 5,000."""
    with contender(executor) as one:
        return compared(
            lambda: sum(timed(one.run, 1, 50) for _ in range(20)) / 1000, lambda: timed(one.run, 1, 5000) / 5000, 3
        )


def stored(executor):
    """A step in an empty store, and in one with 100,000 plans: copies of a finished one, with their index entries."""
    with contender(executor) as empty, contender(executor) as full:
        redis, model = full.redis.client, full.submit(3)
        full.await_ends(1, 3)
        with redis.pipeline(transaction=False) as pipeline:
            for plan_id in map("copy-{}".format, range(100_000)):
                for key in (keys.journal, keys.values):
                    pipeline.copy(key(model), key(plan_id))
                for index in (keys.PLANS, keys.ENDED):
                    pipeline.zadd(index, {plan_id: int(time.time() * 1000)})
                pipeline.hset(keys.STATUSES, plan_id, "success")
                if len(pipeline) >= 5000:
                    pipeline.execute()
        assert redis.zcard(keys.PLANS) > 100_000 and full.client.status("copy-99999").status == "success"
        while redis.info("persistence")["aof_rewrite_in_progress"]:
            time.sleep(0.1)
        return compared(lambda: timed(empty.run, 100, 10) / 1000, lambda: timed(full.run, 100, 10) / 1000)


def memory(executor):
    """After 1,000 plans of ten steps whose results were read."""
    with contender(executor) as one:

        def used():
            facts = one.redis.client.info("memory")
            return facts["used_memory"] - facts["mem_not_counted_for_evict"] - facts["mem_clients_normal"]

        before = used()
        one.run(1000, 10)
        worker = round(max(map(resident_megabytes, one.workers)))
        return {"bytes of Redis a step": round((used() - before) / 10_000), "MB a worker": worker}


def large(executor):
    """What 60 plans of 1 MB leave in a worker, and what 200 items that share an input of 0.5 MB leave in Redis."""
    records = [{"id": n, "name": f"customer {n:06}", "note": "x" * 55} for n in range(10_000)]
    with contender(executor) as one:
        before = list(map(resident_megabytes, one.workers))
        for n in range(60):
            one.client.submit({"inputs": {"records": records}, "steps": [{"tool": "bench.step", "args": {"n": n}}]})
            one.await_ends(1, 1)
        grown = [round(resident_megabytes(worker) - was) for worker, was in zip(one.workers, before, strict=True)]
        args = {"n": "${item}", "data": "${inputs.text}"}
        each = {"tool": "bench.step", "for_each": list(range(200)), "args": args}
        plan_id = one.client.submit({"inputs": {"text": "x" * 500_000}, "steps": [each]})
        one.await_ends(1, 201)
        used = sum(one.redis.client.memory_usage(key(plan_id), samples=0) for key in (keys.journal, keys.values))
        return {"MB that each worker grows": grown, "MB of Redis for the items": round(used / 1e6, 2)}


def start_up():
    """A bare Python, and `planward --help`."""
    commands = ([sys.executable, "-c", "pass"], [PLANWARD, "--help"])
    runs = (lambda words=words: timed(subprocess.run, words, check=True, capture_output=True) for words in commands)
    return compared(*runs, rounds=40)


if __name__ == "__main__":
    measures = {measure.__name__.replace("_", "-"): measure for measure in (length, stored, memory, large, start_up)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["all", *measures])
    chosen = parser.parse_args().measure
    for name in measures if chosen == "all" else [chosen]:
        for executor in [()] if name == "start-up" else [("celery",), ("inline",)]:
            print(json.dumps({"measure": " ".join([name, *executor]), **measures[name](*executor)}), flush=True)
