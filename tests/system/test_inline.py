"""The inline executor, and the short cuts that both executors take to a commit."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import celery
import pytest

from planward import fault_points
from planward.machine import events as e
from planward.machine.plan import commands
from planward.messaging.celery_protocol import read_wake_up
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.codec import read_entry
from planward.store.interface import CLOCK_SLACK
from planward.store.redis import keys
from planward.store.redis.bands import DUE
from planward.worker.celery.compat import BrokerApp
from planward.worker.executor import Executor
from support.bank import HANG
from support.deployment import balance, send
from support.processes import until


@pytest.fixture
def executor(site, monkeypatch):
    site.start(workers=0)
    for name in ("BANK_URL", "BANK_TOKEN"):
        monkeypatch.setenv(name, site.env[name])
    monkeypatch.setattr(fault_points, "listeners", [])
    executor = Executor(load_config(site.folder / "planward.yaml"), site.redis.url, Observer())
    yield executor
    executor.close()


def submit_and_take(site, *steps):
    """As a worker would take the new plan's wake-up."""
    site.submit(*steps, plan_id="p")
    assert site.redis.client.rpop(keys.STEPS_QUEUE)
    return "p"


def entries(site, plan_id):
    return [read_entry(text) for text in site.redis.client.lrange(keys.journal(plan_id), 0, -1)]


def before_the_commit_of(job, act):
    fault_points.listeners.append(lambda *here: here == ("before_commit", job) and act())


def test_an_outcome_and_the_next_intent_are_one_commit_with_no_wake_up_between(site, bank, executor):
    plan_id = submit_and_take(site, send("a"), send("skipped", when="false"), send("b"))
    assert executor.run_inline(plan_id, "") == "success"

    calls = [
        [(type(x), x.job) for x in entry.events if isinstance(x, e.Intended | e.Returned)]
        for entry in entries(site, plan_id)
    ]
    assert calls == [[], [(e.Intended, "a")], [(e.Returned, "a"), (e.Intended, "b")], [(e.Returned, "b")]]
    assert not site.redis.client.exists(keys.STEPS_QUEUE, keys.TIMERS)
    assert (bank.refs(), len(executor.leases)) == (["a", "b"], 0)


@pytest.mark.parametrize("stop", ["hold", "cancel", "hold_tools"])
def test_what_a_person_decides_during_a_call_stops_the_next(site, bank, executor, stop):
    site.submit(send("a"), send("b"), plan_id="p")
    before_the_commit_of("a", lambda: getattr(site.client, stop)("*" if stop == "hold_tools" else "p", by="ida"))
    executor.run_inline("p", "")
    assert (bank.refs(), site.client.status("p").receipt.applied) == (["a"], ["a"])


def test_an_error_in_claiming_the_next_step_does_not_cost_the_outcome(site, bank, executor):
    submit_and_take(site, send("a"), send("b"))
    fault_points.listeners.append(lambda *here: here == ("before_intent", "b") and 1 / 0)
    executor.run_inline("p", "")
    assert {name: step.status for name, step in site.client.status("p").steps.items()} == {
        "a": "success",
        "b": "queued",
    }
    assert site.redis.client.llen(keys.STEPS_QUEUE) == 1


def test_the_outcome_of_a_write_is_committed_before_the_next_steps_hooks_run(site, executor):
    hook = "import planward\n@planward.before_call\ndef allow(call): pass"
    site.configure(modules=[site.write("hooks.py", hook)])
    site.submit(send("a"), send("b"), plan_id="p")
    applied = []

    def look(*here):
        if here == ("before_intent", "b"):
            applied.append(site.client.status("p").receipt.applied)

    fault_points.listeners.append(look)
    with closing(Executor(load_config(site.folder / "planward.yaml"), site.redis.url, Observer())) as hooked:
        hooked.run_inline("p", "")
        hooked.run_inline("p", "b")
    assert applied == [["a"]]


def test_a_shared_commit_whose_reply_is_lost_leads_to_one_call(site, bank, executor, monkeypatch):
    commit = executor.connection.execute_batch
    monkeypatch.setattr(executor.connection, "execute_batch", lambda batch: commit(batch) and commit(batch))
    site.submit(send("a"), send("b"), plan_id="p")
    assert (executor.run_inline("p", ""), bank.refs()) == ("success", ["a", "b"])


def test_a_forked_process_makes_tokens_of_its_own():
    """Or two prefork children could write the same entry, and each take the other's commit for its own."""
    script = """if True:
        import os
        from planward.ids import unique
        os.fork()
        os.write(1, f"{unique(8)} ".encode())"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert len(set(printed.split())) == 2


@pytest.mark.parametrize("error", [-3600, -2 * CLOCK_SLACK, 5, 3600])
def test_a_wrong_estimate_of_redis_time_is_never_committed(site, executor, error):
    site.submit({"wait_for": "go"}, plan_id="p")
    executor.run_inline("p", "")
    [*_, last] = entries(site, "p")
    until(lambda: site.connection.now() > last.at + 2 * CLOCK_SLACK)
    executor.connection._ahead += error  # as after a suspend, or a failover to a server with another clock

    before = site.connection.now()
    executor.journal.decide("p", lambda tx: commands.hold(tx, "ida", None), is_current=lambda state: True)
    assert before <= entries(site, "p")[-1].at <= site.connection.now()


def test_branches_run_side_by_side_a_long_plan_starves_nobody_and_a_stop_starts_no_more(site, bank):
    client = site.start(workers=0, executor="inline")
    worker = site.add_worker("--concurrency", "2")
    for ref in ("left", "right"):
        bank.plan("send", ref, HANG)
    branched = site.submit(balance("first"), send("left", needs=["first"]), send("right", needs=["first"]))
    until(lambda: bank.busy == 2)
    bank.wake.set()
    assert site.ended(branched).status == "success"

    bank.delay = 0.05
    long = [site.submit(*(send(f"{name}{n}") for n in range(2000))) for name in "xy"]
    until(lambda: bank.made("x0") and bank.made("y0"))
    assert site.run(send("short")).status == "success"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    plans = [client.status(plan_id) for plan_id in long]
    assert [(plan.status, plan.receipt.unknown) for plan in plans] == [("running", [])] * 2


def test_a_commit_that_fails_halfway_leads_to_no_call_and_strands_nothing(site, bank, executor):
    site.submit(send("a"), send("b"), plan_id="p")
    site.redis.client.set(keys.RESULTS_QUEUE, "not a list")
    executor.run_inline("p", "")
    assert (bank.refs(), list(site.timers(DUE))) == (["a"], [keys.timer("p", "b")])


def test_a_wake_up_that_a_stopping_worker_gives_back_is_still_one(site, executor):
    submit_and_take(site, send("a"), send("b"))
    executor.dispatch("p", "")
    with BrokerApp(site.redis.url).connection_for_read() as connection:
        assert connection.SimpleQueue(keys.STEPS_QUEUE).get(timeout=10)
        assert not site.redis.client.exists(keys.STEPS_QUEUE)
    assert read_wake_up(site.redis.client.rpop(keys.STEPS_QUEUE).encode())


def test_the_dispatcher_publishes_what_celery_reads_as_a_chain(site, executor):
    submit_and_take(site, *(send(f"s{n}") for n in range(20)))
    executor.dispatch("p", "")

    [(args, _, embedded)] = site.queue(keys.STEPS_QUEUE)
    links = celery.chain(*map(celery.signature, reversed(embedded["chain"]))).tasks
    assert [args, *(list(link.args) for link in links)] == [["p", f"s{n}"] for n in range(16)]
    assert {(link.task, link.immutable) for link in links} == {("planward.step", True)}


def test_importing_planward_and_asking_for_help_load_nothing_heavy():
    script = """if True:
        import json, sys, planward
        from planward.cli import main
        main(["--help"], standalone_mode=False)
        print(json.dumps(list(sys.modules)))"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    loaded = {name.partition(".")[0] for name in json.loads(printed.splitlines()[-1])}
    assert "click" in loaded and not loaded & {"celery", "kombu", "cel", "fastapi", "pydantic", "redis", "rich"}
