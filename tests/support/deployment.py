"""One installation for one test: a configuration, a Redis, workers and a client."""

import json
import subprocess
from pathlib import Path

import celery
import kombu

import planward
from planward import envelopes
from planward.contracts.messages import ENDED
from planward.store.redis import keys
from planward.store.redis.journals import Journals
from planward.store.redis.workers import living
from support.bank import TOKEN
from support.processes import PLANWARD, Process, RedisServer, clean_environment, until

_TRANSFER = {
    "request": "POST /transfers",
    "input": {
        "properties": {"ref": {"type": "string"}, "cents": {"type": "integer"}, "card": {"type": "string"}},
        "required": ["ref", "cents"],
    },
    "output": {"type": "object", "required": ["id"]},
}
BANK = {
    "base_url": "${env.BANK_URL}",
    "headers": {"Authorization": "Bearer ${env.BANK_TOKEN}"},
    "tools": {
        "send": _TRANSFER,
        "send_keyed": _TRANSFER,
        "send_findable": _TRANSFER,
        "send_idempotent": _TRANSFER | {"request": "PUT /transfers"},
        "list": {"request": "GET /transfers", "input": {"properties": {"ref": {"type": "string"}}}},
        "show": {"request": "GET /transfers/{id}"},
        "reverse": {"request": "DELETE /transfers/{id}"},
        "balance": {"request": "GET /accounts/{ref}"},
    },
}
POLICIES = {
    "*": {"retry": {"backoff": "20ms"}},
    "bank.send_keyed": {"effect": "keyed"},
    "bank.send_findable": {
        "lookup": {"tool": "bank.list", "args": {"ref": "${args.ref}"}, "match": "${found}", "settle": "200ms"}
    },
    "bank.send_idempotent": {"effect": "idempotent"},
    "bank.reverse": {"effect": "idempotent"},
}


def send(ref, tool="bank.send", cents=100, **fields):
    """A step, named after its transfer."""
    return {"step_id": ref, "tool": tool, "args": {"ref": ref, "cents": cents}, **fields}


def balance(ref, **fields):
    return {"step_id": ref, "tool": "bank.balance", "args": {"ref": ref}, **fields}


class Deployment:
    """Until `start` is called there is no Redis URL, so commands use the embedded server."""

    def __init__(self, folder, bank):
        self.folder, self.bank = Path(folder), bank
        self.processes, self.workers, self.redis, self.client = [], [], None, None
        self.env = clean_environment() | {"BANK_URL": bank.url, "BANK_TOKEN": TOKEN}
        self.configure()

    def configure(self, tools=None, **sections):
        policies = {name: POLICIES.get(name, {}) | (tools or {}).get(name, {}) for name in POLICIES | (tools or {})}
        modules = [str(Path(__file__).with_name("worker_tools.py"))]
        config = {"modules": modules, "lease": "2s", "http": {"bank": BANK}, "tools": policies, **sections}
        self.write("planward.yaml", config)

    def start(self, workers=1, redis=None, **config):
        self.configure(**config)
        self.redis = redis or RedisServer(self.folder / "redis")
        self.env["PLANWARD_REDIS_URL"] = self.redis.url
        self.env.setdefault("PLANWARD_BLOB_URL", str(self.folder / "blobs"))
        self.client, self.connection = planward.Client(self.redis.url), Journals(self.redis.url, timeout=10)
        for _ in range(workers):
            self.add_worker()
        return self.client

    def spawn(self, *command, env=None):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, log, cwd=self.folder, env=self.env | (env or {})))
        return self.processes[-1]

    def add_worker(self, *options, env=None):
        self.workers.append(self.spawn(PLANWARD, "worker", *options, env=env))
        return self.workers[-1]

    def await_workers(self, count=1):
        until(lambda: len(living(self.connection)) >= count)

    def write(self, name, data):
        (self.folder / name).write_text(data if isinstance(data, str) else json.dumps(data))
        return name

    def cli(self, *words, stdin=""):
        options = {"cwd": self.folder, "env": self.env, "capture_output": True, "text": True, "timeout": 90}
        return subprocess.run([PLANWARD, *words], input=stdin, **options)

    def submit(self, *steps, **fields):
        return self.client.submit({"steps": list(steps), **fields})

    def run(self, *steps, **fields):
        """Submit a plan, and give its status once it has ended or needs a person."""
        return self.client.wait(self.submit(*steps, **fields), timeout=60)

    def ended(self, plan_id, timeout=60):
        return until(lambda: (plan := self.client.status(plan_id)).status in ENDED and plan, timeout)

    def case(self, plan_id=None):
        """The one open escalation, once there is one."""
        [case] = until(lambda: self.client.escalations(plan_id))
        return case

    def timers(self, band):
        """The members of one band of the timers, each with its time."""
        found = self.redis.client.zrangebyscore(keys.TIMERS, *band.between(), withscores=True)
        return {member: band.time(score) for member, score in found}

    def running_step(self):
        """As Celery describes its task."""

        def look():
            with celery.Celery(broker=self.redis.url, set_as_current=False) as app:
                workers = app.control.inspect(limit=1, timeout=5).active() or {}
            return next((task for tasks in workers.values() for task in tasks if task["type"] == envelopes.STEP), None)

        return until(look)

    def queue(self, name):
        """Take a queue's messages, as a service that has only kombu would."""
        with kombu.Connection(self.redis.url) as connection:
            messages = iter(lambda: connection.default_channel.basic_get(name, no_ack=True), None)
            return [message.payload for message in messages]

    def close(self):
        for process in self.processes:
            process.crash()
        if self.redis:
            self.redis.crash()
