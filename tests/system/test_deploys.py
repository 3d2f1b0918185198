import copy
import json
from dataclasses import asdict

import pytest

import planward
from planward.machine.events import FORMAT
from planward.machine.tool_spec import matches
from planward.store.codec import read_entry
from planward.store.redis import keys, switches, timers, workers
from support import saved_stores
from support.bank import LOST_REPLY
from support.deployment import BANK, send
from support.processes import until

pytestmark = pytest.mark.slow

TOKEN = "billing-token-0123456789"
ROUTED = {"bank.*": {"queue": "payments"}, "bank.send_keyed": {"concurrency": 1}}


def bank_with(tool):
    service = copy.deepcopy(BANK)
    service["tools"][tool] = service["tools"]["send"]
    allow = {"billing": {"token": TOKEN, "allow": ["bank.send", f"bank.{tool}"]}}
    return {"http": {"bank": service}, "principals": allow}


def test_old_and_new_workers_side_by_side_lose_and_fail_nothing(site, bank):
    site.start(**bank_with("removed"))
    site.await_workers()
    site.configure(**bank_with("added"))
    site.add_worker()
    site.await_workers(2)
    tools = ("bank.removed", "bank.added", "bank.send")

    with planward.Client(site.redis.url, token=TOKEN) as client:
        plans = [client.submit({"steps": [send(f"{n}-{t[5:]}", t) for t in tools]}) for n in range(12)]
        assert {client.wait(plan_id, 90).status for plan_id in plans} == {"success"}
        wrong = [send("x", "bank.added", cents="many"), send("y", "bank.removed", cents="many")]
        refused = client.wait(client.submit({"steps": wrong}))

    assert len(bank.refs()) == len(set(bank.refs())) == 36
    assert refused.error.kind == "invalid_plan"
    assert [line.partition(":")[0] for line in refused.error.message.split("\n")] == [
        "steps[0].args.cents",
        "steps[1].args.cents",
    ]


def test_only_the_workers_of_a_queue_need_its_credentials_and_make_its_calls(site, bank):
    client = site.start(workers=0, tools=ROUTED)
    token = site.env.pop("BANK_TOKEN")
    assert "BANK_TOKEN is not set" in site.cli("worker", "--queues", "payments").stderr
    assert 'Did you mean "payments"?' in site.cli("worker", "--queues", "paymnets").stderr
    site.add_worker("--queues", "default")
    bank.plan("send", "found", LOST_REPLY)
    fan = send("${item}", "bank.send_keyed", step_id="fan", for_each=["x", "y", "z"])
    plan_id = site.submit({"tool": "py.echo"}, send("found", "bank.send_findable"), fan, {"tool": "py.echo"})

    until(lambda: site.redis.client.llen("planward.steps.payments"))
    assert "No worker reads the queue payments, on which 1 steps wait" in site.cli("doctor").stdout
    site.redis.client.delete("planward.steps.payments")  # a wake-up can be lost there too
    site.add_worker("--queues", "payments", env={"BANK_TOKEN": token})

    assert client.wait(plan_id, 60).status == "success"
    assert sorted(bank.refs()) == ["found", "x", "y", "z"]
    assert {request.headers["Authorization"] for request in bank.requests} == {f"Bearer {token}"}
    assert not site.redis.client.exists(keys.TIMERS, keys.timers("payments"))


def test_steps_on_a_queue_that_is_no_longer_configured_are_routed_afresh(site, bank):
    client = site.start(workers=0, tools=ROUTED)
    old = site.add_worker("--queues", "default")
    plan_id = site.submit(send("a"))
    until(lambda: site.redis.client.llen("planward.steps.payments"))
    timers.recall_abandoned(site.connection)
    assert site.redis.client.llen("planward.steps.payments") == 1

    old.crash()
    [gone] = workers.remembered(site.connection)
    site.redis.client.zadd(keys.WORKERS, {gone.name: 1})
    site.configure()
    site.add_worker()
    site.await_workers()
    assert gone in workers.remembered(site.connection)  # after an outage, it may be about to start too
    until(
        lambda: (
            site.redis.client.set(keys.STEADY_SINCE, 1, keepttl=True)
            and gone not in workers.remembered(site.connection)
        )
    )

    assert client.wait(plan_id, 60).status == "success"
    assert (bank.refs(), site.redis.client.hlen(keys.CATALOGS)) == (["a"], 1)


def test_a_store_of_a_later_format_is_refused_and_left_alone(site):
    client = site.start(workers=0)
    site.redis.client.set(keys.FORMAT, 3)

    with pytest.raises(planward.PlanwardError, match="has format 3, and this Planward knows up to 2"):
        client.submit({"steps": [send("a")]})
    assert site.add_worker().wait(60) == 2
    assert site.redis.client.keys() == [keys.FORMAT]


def test_a_worker_waits_for_those_of_release_1_and_then_fences_them_out(site, bank):
    client, redis = site.start(workers=0), site.redis.client
    redis.set(keys.FORMAT, 1)
    old = workers.Member("old-worker", "0.1.0", 0, (None,), None, {"fsync": False, "replicas": 0})
    redis.hset(keys.MEMBERS, old.name, json.dumps(asdict(old)))
    redis.zadd(keys.WORKERS, {old.name: 2**45})
    client.hold_tools("bank.balance", by="ida")
    before = site.submit(send("before"))
    worker = site.add_worker()

    until(lambda: "waits until those of 0.1 have stopped: old-worker" in worker.log.read_text())
    assert (redis.get(keys.FORMAT), client.status(before).status) == ("1", "queued")
    redis.zadd(keys.OLD_LEASES, {"a call": 2**45})
    redis.zadd(keys.WORKERS, {old.name: 1})  # it has begun to stop
    until(lambda: "one still has a call in flight" in worker.log.read_text())
    assert redis.get(keys.FORMAT) == "1"
    redis.zadd(keys.OLD_LEASES, {"a call": 1})

    assert client.wait(before, 60).status == "success"
    after = site.submit(send("after"))
    assert [read_entry(redis.lindex(keys.journal(plan), 0)).events[0].format for plan in (before, after)] == [1, 2]
    assert switches.read(site.connection).keys() == {"bank.balance"}
    client.resume_tools("bank.balance", by="ida")
    redis.hset(keys.MEMBERS, old.name, json.dumps(asdict(old)))  # it was only frozen
    redis.zadd(keys.WORKERS, {old.name: 2**45})
    assert "can make no call: old-worker" in site.cli("doctor", "--json").stdout
    with pytest.raises(TypeError):  # release 1 does this before each call
        [matches("bank.send@1", pattern) for pattern in json.loads(redis.get(keys.shared("switches")))]


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_whole_and_its_plans_finish(site, bank, format):
    saved = json.loads(saved_stores.path_of(format).read_text())
    client = site.start(workers=0, **saved_stores.CONFIGURATION)
    saved_stores.load(saved, site)

    for plan_id, before in saved["plans"].items():
        assert saved_stores.covers(client.status(plan_id).model_dump(mode="json"), before["status"]), plan_id
        assert saved_stores.covers(
            [change.model_dump(mode="json") for change in client.changes(plan_id)], before["changes"]
        )
    assert {before["status"]["status"] for before in saved["plans"].values()} == saved_stores.STATUSES
    assert {plan.plan_id for plan in client.plans()} == set(saved["plans"])
    assert [plan.plan_id for plan in client.plans(text="CANCELL")] == ["cancelling", "cancelled"]
    assert [(one.by, one.action) for one in client.decisions("held")] == [("ida", "hold")]

    site.add_worker()
    client.resume("held", by="ida")
    client.resume_tools("bank.balance", by="ida")
    for plan_id in {"waiting", "callback"} & set(saved["plans"]):
        client.signal(plan_id, "go")
    answers = {"approval": "approve", "question": "answer", "in_doubt": "done", "unverified": "done"}
    answers |= {"invalid_output": "done", "late_effect": "dismiss", "dead_letter": "dismiss"}

    def all_have_ended():
        for case in client.escalations():
            action = answers.get(case.reason, "retry")
            client.resolve(case.escalation_id, action, by="ida", answer="yes" if action == "answer" else None)
        return all(client.status(name).status == saved_stores.ENDINGS.get(name, "success") for name in saved["plans"])

    until(all_have_ended, timeout=60)
    assert site.run(send("named", idempotency_key="named")).steps["named"].deduplicated
    assert site.submit(send("erased"), plan_id="erased") == "erased"
    assert "was erased" in site.cli("status", "erased").stderr
    if format > 1:
        assert client.call(**saved_stores.CALL).repeated
        assert {"group-c", "mended", "callback", "turn-11"} <= set(bank.refs())
    assert [ref for ref in bank.refs() if len(bank.made(ref)) > 1] == []
    assert [ref for ref in bank.refs() if ref.startswith("undo")] == []
    assert {"queued", "held", "waiting", "retrying", "calling", "item-c", "agent"} <= set(bank.refs())
