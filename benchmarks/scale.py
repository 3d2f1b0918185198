"""Whether a step costs the same in a long plan and in a full store, and what memory and start-up cost.

    .venv/bin/python benchmarks/scale.py all

It prints a line of JSON for each measure. Ratios are of medians, taken in turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from contenders import RIVALS, Planward
from soak import resident_megabytes

import planward
from planward.contracts.values import encode
from planward.envelopes import wake
from planward.machine.events import FORMAT
from planward.machine.job import PLAN
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import keys
from planward.worker.executor import Executor
from support.processes import PLANWARD, RedisServer, until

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


def new_worker(shape):
    """A step on a worker that has never seen its plan, half-way through plans of 50 and through one of 5,000.

    The worker is this process, with its cache emptied before each step. Each round is a mean of 20 steps in a row, so
    it takes in every distance from a snapshot, and the writing of one.
    """
    with TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback((redis := RedisServer(Path(folder))).crash)
        redis.client.config_set("appendfsync", "everysec")
        worker = Executor(load_config(RIVALS / "planward.yaml"), redis.url, Observer(), alone=True)
        stack.callback(worker.close)
        worker.connection.execute("SET", keys.FORMAT, FORMAT)
        client = stack.enter_context(planward.Client(redis.url))

        def begun(count, done):
            """The plan's id, and the jobs that are left."""
            if shape == "steps":
                steps = [{"tool": "bench.step", "args": {"n": n}} for n in range(count)]
                jobs = [str(n + 1) for n in range(count)]
            else:
                rows = [{"n": n, "name": f"customer {n:06}", "email": f"{n:06}@example.com"} for n in range(count)]
                items, n = (rows, "${item.n}") if shape == "records" else (list(range(count)), "${item}")
                steps = [{"tool": "bench.step", "for_each": items, "args": {"n": n}, "parallel": 1}]
                jobs = ["1", *map("1[{}]".format, range(count))]
            worker.dispatch(plan_id := client.submit({"steps": steps}), PLAN)
            for job in jobs[:done]:
                worker.step(plan_id, job, wake)
            return plan_id, iter(jobs[done:])

        def mean_of_next(plan_id, jobs):
            took = 0
            for job in islice(jobs, 20):
                worker.journal.forget(plan_id)
                began = time.perf_counter()
                assert worker.step(plan_id, job, wake) == "success"
                took += time.perf_counter() - began
            return took / 20

        long = begun(5000, 2450)
        return compared(lambda: mean_of_next(*begun(50, 15)), lambda: mean_of_next(*long))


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


def first_step(form):
    """From `planward submit` to the end of the first step, for 14 MB of JSON or 3.4 MB of YAML in small values."""

    def step(n):
        rows = [{"id": k, "name": f"customer {n}-{k}", "tags": ["a", "b"], "price": k + 0.5} for k in range(21)]
        return {"tool": "bench.step", "args": {"n": n, "data": rows}}

    with contender("celery") as one:
        count, write = (10_000, encode) if form == "json" else (1750, partial(yaml.dump, Dumper=yaml.CSafeDumper))
        size = (file := one.folder / "plan").write_text(write({"steps": list(map(step, range(count)))}))
        began = time.perf_counter()
        env = os.environ | {"PLANWARD_REDIS_URL": one.redis.url}
        subprocess.run([PLANWARD, "submit", file], env=env, check=True, capture_output=True)
        stored = time.perf_counter() - began
        until(lambda: one.redis.client.llen(keys.RESULTS_QUEUE), 120)
        seconds = {"s to store": round(stored, 1), "s to the first step": round(time.perf_counter() - began, 1)}
        return {"MB": round(size / 1e6, 1), **seconds}


def start_up():
    """A bare Python, and `planward --help`."""
    commands = ([sys.executable, "-c", "pass"], [PLANWARD, "--help"])
    runs = (lambda words=words: timed(subprocess.run, words, check=True, capture_output=True) for words in commands)
    return compared(*runs, rounds=40)


if __name__ == "__main__":
    functions = (length, new_worker, stored, memory, large, first_step, start_up)
    measures = {measure.__name__.replace("_", "-"): measure for measure in functions}
    variants = {"start-up": [()], "new-worker": [("steps",), ("numbers",), ("records",)]}
    variants["first-step"] = [("json",), ("yaml",)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["all", *measures])
    chosen = parser.parse_args().measure
    for name in measures if chosen == "all" else [chosen]:
        for words in variants.get(name, [("celery",), ("inline",)]):
            print(json.dumps({"measure": " ".join([name, *words]), **measures[name](*words)}), flush=True)
