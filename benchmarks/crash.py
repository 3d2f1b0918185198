"""Kills and freezes workers and Redis under a stream of transfers, then compares the bank's books with the plans.

    .venv/bin/python benchmarks/crash.py storm --plans 1000 --blows 40 --seed 1
    .venv/bin/python benchmarks/crash.py failovers --plans 1000 --blows 6 --seed 1
    .venv/bin/python benchmarks/crash.py recovery
    .venv/bin/python benchmarks/crash.py backlog --plans 20000

Each prints one line of JSON. The first two exit 1 if a transfer was made twice or not at all.
"""

import random
import re
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import redis
from scenarios import main

from planward import PlanwardError
from planward.store.redis import keys
from support.bank import HANG, LOST_REPLY, LOST_REQUEST, Mishap
from support.deployment import POLICIES, send
from support.processes import until
from support.sentinels import SERVICE, Sentinels

TOOLS = ["bank.send", "bank.send_keyed", "bank.send_findable"]
MISHAPS = [LOST_REPLY, LOST_REQUEST, Mishap(applied=True, status=502), Mishap(status=502)]


def storm(site, options):
    dice, luck = random.Random(options.seed), random.Random(options.seed)
    site.bank.luck, site.bank.delay = lambda: luck.choice(MISHAPS) if luck.random() < 0.1 else None, 0.2
    patient = {"retry": {"max": 15, "backoff": "50ms", "max_backoff": "1s"}, "breaker": {"failures": 500}}
    lookup = POLICIES["bank.send_findable"]["lookup"] | {"settle": "5s"}
    site.start(workers=2, tools={"*": patient, "bank.send_findable": {"lookup": lookup}})
    tally = Counter()
    for blow in range(options.blows):
        for n in range(blow, options.plans, options.blows):
            site.submit(*(send(f"{tool[5:]}-{n}", tool) for tool in dice.sample(TOOLS, 3)), plan_id=f"p{n}")
        time.sleep(dice.uniform(0.1, 0.8))
        strike = dice.choice([kill_worker, kill_worker, freeze_worker, kill_redis])
        strike(site, dice.choice(site.workers))
        tally[strike.__name__] += 1
        time.sleep(1.5)

    def settled():
        for case in site.client.escalations():
            made = site.bank.made(case.step_id)
            with suppress(PlanwardError):  # its call still runs, or it has closed by itself
                site.client.resolve(case.escalation_id, "done" if made else "resend", by="benchmark")
                tally[f"asked about {case.tool}"] += 1
        return set(site.redis.client.hvals(keys.STATUSES)) == {"success"}

    until(settled, timeout=300)
    made = Counter(site.bank.refs())
    published = Counter(change["plan_id"] for change in site.queue("planward.results"))
    faults = {
        "made twice": sum(count > 1 for count in made.values()),
        "never made": options.plans * len(TOOLS) - len(made),
        "wrong results": sum(published[f"p{n}"] != site.client.status(f"p{n}").sequence for n in range(options.plans)),
        "workers that exited": sum(worker.poll() is not None for worker in site.workers),
    }
    return {"transfers": len(made), **faults, **dict(sorted(tally.items()))}, any(faults.values())


def kill_worker(site, worker):
    worker.crash()
    site.workers.remove(worker)
    site.add_worker()


def freeze_worker(site, worker):
    worker.signal_all(signal.SIGSTOP)
    time.sleep(3)
    worker.signal_all(signal.SIGCONT)


def kill_redis(site, worker):
    site.redis.crash()
    time.sleep(1)
    site.redis.start()


def failovers(site, options):
    """Sentinel failovers, by turns unplanned and planned, with lagging replicas and Planward's default settings."""
    dice, tally, servers = random.Random(options.seed), Counter(), Sentinels(site.folder)
    site.bank.delay = 0.2
    lookup = POLICIES["bank.send_findable"]["lookup"] | {"settle": "5s"}
    site.start(workers=2, redis=servers, lease=None, tools={"bank.send_findable": {"lookup": lookup}})
    site.await_workers(2)
    plans = [
        {"plan_id": f"p{n}", "steps": [send(f"{tool[5:]}-{n}", tool) for tool in dice.sample(TOOLS, 3)]}
        for n in range(options.plans)
    ]

    def submit(plans, pause=0):
        for plan in plans:
            with suppress(PlanwardError):  # it is submitted again at the end
                site.client.submit(plan)
            time.sleep(pause)

    for blow in range(options.blows):
        sender = threading.Thread(target=submit, args=(plans[blow :: options.blows], 0.03))
        sender.start()
        made = len(site.bank.transfers)
        until(lambda made=made: len(site.bank.transfers) > made + 40, timeout=120)
        strike = planned_failover if blow % 2 else unplanned_failover
        strike(servers, dice.uniform(0.3, 1.5))
        tally[strike.__name__] += 1
        sender.join()

    def settled():
        statuses = site.connection.execute("HGETALL", keys.STATUSES)
        submit(lost := [plan for plan in plans if plan["plan_id"] not in statuses])
        tally["plans submitted again"] += len(lost)
        for case in site.client.escalations():
            made = case.step_id and site.bank.made(case.step_id)
            action = "dismiss" if "dismiss" in case.actions else "done" if made else "resend"
            if case.reason != "store_rewound" or not lost:
                with suppress(PlanwardError):
                    site.client.resolve(case.escalation_id, action, by="benchmark")
                    tally[f"asked about {case.tool or 'the store'} ({case.reason})"] += 1
                    tally["writes put back"] += sum(map(int, re.findall(r"Writes put back: (\d+)", case.error.message)))
        return not lost and set(statuses.values()) == {"success"}

    until(settled, timeout=300)
    made = Counter(site.bank.refs())
    faults = {
        "made twice": sum(count > 1 for count in made.values()),
        "never made": options.plans * len(TOOLS) - len(made),
        "workers that exited": sum(worker.poll() is not None for worker in site.workers),
    }
    return {"transfers": len(made), **faults, **dict(sorted(tally.items()))}, any(faults.values())


def unplanned_failover(servers, lag):
    """The primary dies with `lag` seconds of commits that no replica has."""
    replicas = servers.replicas_of(old := servers.primary())
    for replica in replicas:
        replica.process.signal_all(signal.SIGSTOP)
    old.client.client_kill_filter(_type="replica")
    time.sleep(lag)
    old.crash()
    for replica in replicas:
        replica.process.signal_all(signal.SIGCONT)
    until(lambda: servers.primary() is not old, timeout=60)
    old.start()
    await_replicas(servers)


def planned_failover(servers, lag):
    """The old primary goes on taking commits until Sentinel demotes it."""
    replicas = servers.replicas_of(old := servers.primary())
    for replica in replicas:
        replica.client.client_pause(round(lag * 1000), all=False)

    def begun():
        with suppress(redis.ResponseError):  # Sentinel may not trust a replica that has just come back
            return servers.sentinels[-1].client.execute_command("SENTINEL FAILOVER", SERVICE)

    until(begun, timeout=60)
    until(lambda: servers.primary() is not old, timeout=60)
    await_replicas(servers)


def await_replicas(servers):
    until(lambda: len(servers.replicas_of(servers.primary())) == 2, timeout=120)


def recovery(site, options):
    """Seconds until a plan moves again, on default settings."""
    site.start(lease=None)
    site.bank.plan("send", "a", HANG)
    plan_id = site.submit(send("a", "bank.send_keyed"))
    until(site.bank.refs)
    site.add_worker()
    site.await_workers(2)
    site.workers[0].crash()
    figures = {"worker killed, another running": seconds_to_end(site, plan_id)}

    site.bank.plan("send", "b", HANG)
    plan_id = site.submit(send("b", "bank.send_keyed"))
    until(lambda: site.bank.made("b"))
    kill_worker(site, site.workers[1])
    figures["only worker killed and restarted"] = seconds_to_end(site, plan_id)

    site.workers[-1].crash()
    plan_id = site.submit(send("c"))
    site.redis.client.delete(keys.STEPS_QUEUE)
    site.add_worker()
    return figures | {"wake-up lost": seconds_to_end(site, plan_id)}, False


def seconds_to_end(site, plan_id):
    began = time.monotonic()
    site.ended(plan_id)
    return round(time.monotonic() - began, 1)


def backlog(site, options):
    """How many wake-ups are sent again while two workers work off plans that were all stored first."""
    site.start(workers=0, lease=None)
    for _ in range(options.plans):
        site.submit({"tool": "py.echo"}, {"tool": "py.echo"})
    began, store = time.monotonic(), site.redis.client
    workers = [site.add_worker() for _ in range(2)]
    until(lambda: store.llen(keys.RESULTS_QUEUE) == 3 * options.plans, timeout=1800)
    resent = sum(int(count) for worker in workers for count in re.findall(r"sent again: (\d+)", worker.output()))
    return {"plans": options.plans, "seconds": round(time.monotonic() - began), "wake-ups sent again": resent}, False


if __name__ == "__main__":
    sys.exit(main(__doc__, [storm, failovers, recovery, backlog], plans=1000, blows=40, seed=1))
