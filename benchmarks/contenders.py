"""Planward and its rivals behind one interface. Each has a server of its own and two worker processes."""

import asyncio
import os
import signal
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import celery
import psycopg
import scenarios  # noqa: F401
from dbos import DBOSClient
from temporalio.client import Client as TemporalClient

import planward
from planward.store.redis import keys
from support.postgres import running_postgres
from support.processes import BIN, PLANWARD, Process, RedisServer, clean_environment, free_port, until

RIVALS = Path(__file__).with_name("rivals")


class Contender(ExitStack):
    """`run` submits plans one by one from this process, and returns when the last is recorded as ended."""

    places_itself = False  # or else each worker is pinned to a core of its own, which makes every contender faster
    commands = 2  # that start its two worker processes

    def __init__(self, *settings):
        super().__init__()
        self.settings, self.workers = settings, []
        self.folder = Path(self.enter_context(TemporaryDirectory()))
        self.start(*settings)

    def spawn_workers(self, *command, **env):
        self._command, self._env = command, env
        env = clean_environment() | env | {"C_FORCE_ROOT": "1"}
        for n, core in enumerate(sorted(os.sched_getaffinity(0))[: self.commands]):
            words = [str(word).replace("{n}", str(n)) for word in command]
            if not self.places_itself:
                words = ["taskset", "--cpu-list", str(core), *words]
            worker = Process(words, self.folder / f"{len(self.workers)}.log", cwd=RIVALS, env=env)
            self.workers.append(worker)
            self.callback(worker.crash)
            until(lambda worker=worker: self._is_ready(worker))

    def _is_ready(self, worker):
        if worker.poll():
            sys.exit(worker.output())
        return worker.output().count("ready") >= 2 // self.commands

    def restart_workers(self):
        self.signal(signal.SIGKILL)
        self.spawn_workers(*self._command, **self._env)

    def start_redis(self):
        self.redis = RedisServer(self.folder / "redis")
        self.callback(self.redis.crash)

    def set_fsync(self, always):
        self.redis.client.config_set("appendfsync", "always" if always else "everysec")

    def take(self, queue, count):
        """That many entries of a list, as they come."""
        while count:
            if not (popped := self.redis.client.blmpop(120, 1, queue, direction="RIGHT", count=count)):
                sys.exit(f"{type(self).__name__} has stalled:\n{self.workers[0].output()[-2000:]}")
            count -= len(popped[1])
            yield from popped[1]
            if count > 20:
                time.sleep(0.002)

    @contextmanager
    def awake(self):
        """Between its turns a contender is frozen, so that its polling costs the others nothing."""
        self.signal(signal.SIGCONT)
        self.run(10, 2)
        yield
        self.signal(signal.SIGSTOP)

    def signal(self, number):
        for worker in self.workers:
            worker.signal_all(number)


class Planward(Contender):
    places_itself = True

    def start(self, executor, pool, threads, processes=1):
        """One command with `--processes 2`, or two commands: with `--processes 1`, or for None without it."""
        self.start_redis()
        options = ("--pool", pool, "--concurrency", threads, "--log-level", "warning")
        options += ("--processes", processes) if processes else ()
        self.commands = 1 if processes == 2 else 2
        self.spawn_workers(PLANWARD, "worker", *options, PLANWARD_REDIS_URL=self.redis.url, PLANWARD_EXECUTOR=executor)
        self.client = self.enter_context(planward.Client(self.redis.url))

    def submit(self, steps, seconds=0):
        slow = {"seconds": seconds} if seconds else {}
        return self.client.submit({"steps": [{"tool": "bench.step", "args": {"n": n} | slow} for n in range(steps)]})

    def run(self, plans, steps, seconds=0):
        for _ in range(plans):
            self.submit(steps, seconds)
        self.await_ends(plans, steps)

    def await_ends(self, plans, steps):
        changes = self.take(keys.RESULTS_QUEUE, plans * (steps + 1))
        assert all(r"\"status\":\"success\"" in change for change in changes)


class PlainChain(Contender):
    def start(self, pool, threads, prefetch):
        self.start_redis()
        options = f"-P {pool} -c {threads} --prefetch-multiplier {prefetch} --without-gossip --without-mingle"
        command = (BIN / "celery", "-A", "plain_chain", "worker", "-n", "{n}@bench", *options.split())
        self.spawn_workers(*command, BENCH_URL=self.redis.url)
        self.app = self.enter_context(celery.Celery(broker=self.redis.url, set_as_current=False))

    def run(self, plans, steps, seconds=0):
        for _ in range(plans):
            links = [self.app.signature("step", (n, seconds, n == steps - 1), immutable=True) for n in range(steps)]
            celery.chain(*links, app=self.app).apply_async(ignore_result=True)
        assert len(list(self.take("ended", plans))) == plans


class Floor(Contender):
    def start(self, threads):
        self.start_redis()
        self.spawn_workers(sys.executable, "floor.py", threads, BENCH_URL=self.redis.url)

    def run(self, plans, steps, seconds=0):
        for _ in range(plans):
            self.redis.client.lpush("plans", f"{uuid.uuid4()} {steps} {seconds}")
        assert len(list(self.take("ended", plans))) == plans


class Dbos(Contender):
    def start(self, threads):
        url = self.enter_context(running_postgres(durable=True)).url
        self.spawn_workers(sys.executable, "dbos_workflow.py", threads, "worker-{n}", BENCH_URL=url)
        self.client = DBOSClient(system_database_url=url)
        self.callback(self.client.destroy)
        self.database = self.enter_context(psycopg.connect(url, autocommit=True))

    def set_fsync(self, always):
        self.database.execute(f"ALTER SYSTEM SET synchronous_commit = {'on' if always else 'off'}")
        self.database.execute("SELECT pg_reload_conf()")

    def run(self, plans, steps, seconds=0):
        queued = {"queue_name": "plans", "workflow_name": "plan"}
        waiting = [self.client.enqueue(queued, steps, seconds).workflow_id for _ in range(plans)]
        query = "SELECT workflow_uuid FROM dbos.workflow_status WHERE workflow_uuid = ANY(%s) AND status <> 'SUCCESS'"
        while waiting := [name for (name,) in self.database.execute(query, [waiting])]:
            time.sleep(0.001 if len(waiting) < 10 else 0.02)


class Temporal(Contender):
    """On its development server, whose speed would say little about it."""

    def start(self, attempts):
        self.url = f"127.0.0.1:{(port := free_port())}"
        command = f"temporal server start-dev --headless --ip 127.0.0.1 --port {port}"
        server = Process(command.split(), self.folder / "temporal.log")
        self.callback(server.crash)
        until(lambda: f"localhost:{port}" in server.output())
        self.spawn_workers(sys.executable, "temporal_workflow.py", attempts, BENCH_URL=self.url)

    def run(self, plans, steps, seconds=0):
        async def run_all():
            client, asked = await TemporalClient.connect(self.url), {"args": (steps, seconds), "task_queue": "plans"}
            runs = (client.execute_workflow("plan", id=str(uuid.uuid4()), **asked) for _ in range(plans))
            self.failures = list(filter(None, await asyncio.gather(*runs, return_exceptions=True)))

        asyncio.run(run_all())


def hardware():
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return f"{os.cpu_count()} cores of {model.partition(': ')[2]}"
