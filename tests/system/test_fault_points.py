"""A real worker is killed at each named point, with a call of every effect class standing at it."""

import signal

import celery
import pytest

from planward.store.redis import keys
from support.deployment import balance, send
from support.processes import until

WRITES = ["bank.send", "bank.send_findable", "bank.send_keyed", "bank.send_idempotent"]


@pytest.mark.parametrize(
    ("point", "plain_write", "executor"),
    [
        ("before_publish", "success", "celery"),
        ("after_publish", "success", "celery"),
        ("before_intent", "success", "celery"),
        ("after_intent", "resend", "celery"),
        ("before_call", "resend", "celery"),
        ("after_call", "done", "celery"),
        ("before_commit", "done", "celery"),
        ("after_commit", "success", "celery"),
        ("before_commit", "done", "inline"),
        ("after_commit", "success", "inline"),  # which has made the next step's intent too
    ],
)
@pytest.mark.slow
def test_a_worker_killed_at(site, bank, point, plain_write, executor):
    client = site.start(workers=0, lease="1s", executor=executor)
    firsts = {tool: send(tool, tool) for tool in WRITES} | {"read": balance("read")}
    for name, first in firsts.items():
        site.submit(
            first | {"step_id": "first"}, send(f"after {name}", "bank.send_keyed", step_id="next"), plan_id=name
        )
    job = "" if "publish" in point else "first"
    # With a thread each and none to spare, no plan gets past the point while the others are on their way to it.
    doomed = site.add_worker("--concurrency", str(len(firsts)), env={"FAULT": f"SIGKILL:{point}:{job}:{len(firsts)}"})
    assert doomed.wait(60) == -signal.SIGKILL

    site.add_worker()
    statuses = {name: client.wait(name, timeout=60).status for name in firsts}
    assert statuses == dict.fromkeys(firsts, "success") | {
        "bank.send": "success" if plain_write == "success" else "escalated"
    }
    if plain_write != "success":
        assert len(bank.made("bank.send")) == (plain_write == "done")
        client.resolve(site.case().escalation_id, plain_write, by="ida")
        assert site.ended("bank.send").status == "success"
    assert sorted(bank.refs()) == sorted([*WRITES, *(f"after {name}" for name in firsts)])
    published = site.queue("planward.results")
    for name in firsts:
        assert [c for c in published if c["plan_id"] == name] == [
            c.model_dump(mode="json") for c in client.changes(name)
        ]


def send_task(site, plan):
    with celery.Celery(broker=site.redis.url, set_as_current=False) as producer:
        producer.send_task("planward.dispatch", [plan], queue="planward")


def test_a_plan_outlives_the_worker_that_had_just_taken_it(site, bank):
    site.start(workers=0)
    send_task(site, {"plan_id": "p", "steps": [send("a")]})
    assert site.add_worker(env={"FAULT": "SIGKILL:taken::1"}).wait(60) == -signal.SIGKILL
    site.add_worker()
    until(bank.refs)
    assert (site.ended("p").status, bank.refs()) == ("success", ["a"])


def test_a_plan_that_redis_handed_to_a_frozen_idle_worker_is_not_lost(site, bank):
    site.start()
    site.await_workers()
    [idle] = site.workers

    def freeze_while_it_waits():
        idle.signal_all(signal.SIGCONT)
        until(lambda: any(c["cmd"] == "blmove" and "b" in c["flags"] for c in site.redis.client.client_list()))
        idle.signal_all(signal.SIGSTOP)
        send_task(site, {"plan_id": "p", "steps": [send("a")]})
        # Its wait may have run out first. Then the message is still on the queue, and this round does not count.
        return not site.redis.client.delete(keys.PLANS_QUEUE)

    until(freeze_while_it_waits)
    idle.crash()
    assert not site.redis.client.exists(keys.journal("p"))
    site.add_worker()
    until(bank.refs)
    assert (site.ended("p").status, bank.refs()) == ("success", ["a"])


@pytest.mark.slow
def test_a_worker_that_thaws_after_its_lease_does_not_send(site, bank):
    client = site.start(workers=0, lease="1s")
    plan_id = site.submit(send("a", "bank.send_findable"))
    frozen = site.add_worker(env={"FAULT": "SIGSTOP:after_intent:a:1"})
    until((site.folder / "faulted").exists)
    site.add_worker()
    assert site.ended(plan_id).status == "success"
    frozen.signal_all(signal.SIGCONT)
    until(lambda: "unsent" in frozen.output())
    assert (len(bank.asked("send")), client.escalations()) == (1, [])
