"""The audit's export, and what an erasure leaves in Redis."""

import csv
import io
import json

import celery
import pytest

from planward import envelopes
from planward.cli import exports
from planward.contracts.record import PlanFilter
from planward.machine import events as e
from planward.machine.decisions import decisions_in
from planward.store import parts
from planward.store.redis import keys, outbox, search
from support.bank import refusal
from support.deployment import balance, send
from support.processes import until
from support.receiver import Receiver
from support.web import PRINCIPALS

ANNA, OMAR = "anna@example.com", "omar@example.com"
SECRET = "whsec_" + "YWJj" * 12


def keys_that_hold(redis, text):
    read = {
        "string": redis.get,
        "list": lambda key: redis.lrange(key, 0, -1),
        "hash": redis.hgetall,
        "set": redis.smembers,
        "zset": lambda key: redis.zrange(key, 0, -1),
        "none": str,
    }
    return {key for key in redis.scan_iter() if text in f"{key} {read[redis.type(key)](key)}".lower()}


def order(site, name, customer, **step):
    step = send("pay", idempotency_key=f"{name} {customer}", **step) | {"args": {"ref": customer, "cents": 5}}
    return site.submit(
        step, plan_id=name, correlation_id=customer, goal=f"Refund {customer}", metadata={"to": customer}
    )


@pytest.mark.slow
def test_an_erasure_leaves_nothing_of_a_person_in_any_key_and_no_gap_for_a_consumer(site, bank):
    receiver = Receiver()
    receiver.answer = lambda request: 500
    hook = {"url": receiver.url, "secret": SECRET, "retries": ["1h"]}
    shop = PRINCIPALS["shop"] | {"results": ["shop.results"]}
    client = site.start(webhooks={"down": hook}, principals={"shop": shop})
    client._service.signer = next(iter(until(lambda: site.redis.client.hkeys(keys.SIGNERS))))
    redis = site.redis.client
    bank.plan("send", ANNA, refusal(401))
    order(site, "a", ANNA, requires_approval=True)
    client.resolve(
        site.case("a").escalation_id, "approve", by="rita", args={"ref": ANNA, "cents": 4}, note=f"Asked {ANNA}"
    )
    client.wait("a")
    client.resolve(site.case("a").escalation_id, "retry", by="raj")
    site.ended("a"), site.ended(order(site, "b", ANNA)), site.ended(order(site, "o", OMAR))
    client.wait(order(site, "open", ANNA, requires_approval=True))
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        for body in ({"steps": 1, "goal": ANNA.upper()}, json.dumps({"stpes": ANNA}), {"goal": OMAR}):
            app.send_task("planward.dispatch", [body], queue="planward")
    letters = until(lambda: len(found := [c for c in client.escalations() if c.body]) == 3 and found)
    until(lambda: redis.exists(keys.webhook_retries("down")))
    site.workers[0].crash()
    receiver.close()
    dismissed = next(letter for letter in letters if ANNA in letter.body)
    client.resolve(dismissed.escalation_id, "dismiss", by="ida", note=f"Told {ANNA}")
    site.cli("replay", "b", "--queue", "copies")
    redis.lpush("shop.results", "junk")
    changes = {name: [(c.sequence, c.status) for c in client.changes(name)] for name in ("a", "b", "o")}
    consumer = client.consume_results("shop.results", follow=False)
    heard = [next(consumer), next(consumer)]  # it has one in hand
    of_omar = keys_that_hold(redis, OMAR)
    assert {"shop.results", "copies", keys.ESCALATIONS_QUEUE, keys.NOTICES} < keys_that_hold(redis, ANNA)

    assert "An empty one would erase every plan" in site.cli("erase", "--yes").stderr
    declined = site.cli("erase", "--text", "ANNA@", stdin="n\n")
    assert "Erase 3 plans and 2 dead letters?" in declined.stderr and len(client.plans(text=ANNA)) == 3
    partly = site.cli("erase", "--text", "ANNA@", stdin="y\n")
    assert partly.returncode == 1 and 'Plan "open" is escalated' in partly.stderr
    client.cancel("open", by="ida")
    assert client.erase(metadata={"to": ANNA}, by="ida").erased == ["open"]

    assert keys_that_hold(redis, ANNA) == set() and keys_that_hold(redis, OMAR) == of_omar
    heard += consumer
    assert {name: [(c.sequence, c.status) for c in heard if c.plan_id == name] for name in changes} == changes
    assert [(d.by, d.action, d.step_id) for d in client.decisions("a")] == [
        ("rita", "approve", "pay"),
        ("raj", "retry", "pay"),
    ]
    assert "rita" in site.cli("audit", "a").stdout


def test_a_post_that_fails_after_its_erasure_is_not_put_back(site):
    site.start(workers=0)
    queue, redis = outbox.WebhookQueue(site.connection, "hook"), site.redis.client
    redis.lpush(keys.webhook("hook"), *(json.dumps({"id": number, "data": ANNA}) for number in range(600)))
    first, second = queue.oldest(2)
    queue.finish_try(first, retry_in=0)
    [again] = queue.due_for_retry(1)

    queue.rewrite(lambda entries: [(one, one.decode().replace(ANNA, "")) for one in entries if ANNA in one.decode()])
    queue.finish_try(second, retry_in=0), queue.finish_try(again, retry_in=0)

    assert keys_that_hold(redis, ANNA) == set() and queue.failed()[0] == 1
    assert [json.loads(entry)["id"] for entry in queue.oldest(600)] == list(range(1, 600))


def test_an_erasure_that_was_cut_short_is_finished_by_the_next(site, monkeypatch):
    client = site.start(workers=0)
    client.cancel(order(site, "a", ANNA), by="ida")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(outbox, "broker_queues", lambda _: 1 / 0)
        client.erase(text=ANNA, by="ida")
    assert keys_that_hold(site.redis.client, ANNA) == {envelopes.RESULTS_QUEUE}
    assert client.erase(text=ANNA, by="ida").erased == [] and not keys_that_hold(site.redis.client, ANNA)


@pytest.mark.parametrize("stored_whole", [False, True], ids=["in parts", "as release 1 did"])
def test_a_large_plan_is_found_without_its_steps(site, monkeypatch, stored_whole):
    client, fetched = site.start(workers=0), []
    if stored_whole:
        monkeypatch.setattr(parts, "LARGE", 10**9)
        monkeypatch.setattr(search, "_BATCH_BYTES", 120_000)
    metadata = {"long": "NaN \x1e" * 500 + "needle", "rows": [{"n": number} for number in range(400)]}
    for name in "abc":
        site.submit(*(balance(f"step-{n}") for n in range(900)), plan_id=name, metadata=metadata, goal="g" * 1990)
    values = site.connection.values
    monkeypatch.setattr(site.connection, "values", lambda *args: fetched.extend(texts := values(*args)) or texts)

    found = [plan for _, plan in search.scan(site.connection, PlanFilter(text="NEEDLE"), None)]
    assert [plan.metadata for plan in found] == [metadata] * 3 and client.plans(text="step-") == []
    assert bool(fetched) != stored_whole and "step-" not in "".join(fetched)


@pytest.mark.slow
def test_the_audit_has_each_call_and_decision_and_masks_what_is_sensitive(site):
    two = {"name": "two", "tool": "bank.send", "then": "require_approval", "approvers": 2}
    client, note = site.start(tools={"bank.send": {"sensitive": ["card"]}}, rules=[two]), '=1+1\n"said"\x1b[2J'
    step = send("pay", requires_approval=True) | {"args": {"ref": "r", "cents": 5, "card": "4000-1234"}}
    site.submit(balance("look"), step, plan_id="007", correlation_id="12345678901234567890", metadata={"n": 7})
    client.resolve(site.case("007").escalation_id, "approve", by="rita", note=note)
    client.resolve(site.case("007").escalation_id, "approve", by="raj")
    site.ended("007"), site.run(balance("other"))

    table, lines, sheet = (site.cli("audit", "--metadata", "n=7", *form).stdout for form in ([], ["--json"], ["--csv"]))
    rows = [json.loads(line) for line in lines.splitlines()]
    assert [(row["step_id"], row["action"], row["by"], row["outcome"], row["note"]) for row in rows] == [
        ("look", "call", None, "success", None),
        ("pay", "approve", "rita", None, note),
        ("pay", "approve", "raj", None, None),
        ("pay", "call", None, "success", None),
    ]
    assert rows[3]["args"] == {"ref": "r", "cents": 5, "card": "•••"}
    [_, approval, *_] = csv.DictReader(io.StringIO(sheet))
    assert (approval["plan_id"], approval["correlation_id"]) == ("'007", "'12345678901234567890")
    assert approval["note"] == '\'=1+1\n"said"\\x1b[2J'
    assert "rita" in table and not any(text in table + lines + sheet for text in ("4000-1234", "\x1b"))


def test_a_cell_stays_text_in_a_spreadsheet():
    changed = [
        "=A1",
        " +1",
        "-x",
        "@x",
        "\uff1dA1",
        "'x",
        "007",
        "1e5",
        "1/2",
        "2031-03-01",
        "MAR1",
        "9 pm",
        "True",
        "5%",
    ]
    assert [exports.cell(text) for text in changed] == [f"'{text}" for text in changed]
    kept = ["order-7", "rita", "march", "e", "1042 lamps", "1e5f-7a", "a\nb", "Zoë", "1" * 100_000 + "x"]
    assert [exports.cell(text) for text in kept] == kept
    assert exports.cell("\t=A1\r") == "\\t=A1\\r"


def test_an_output_that_was_given_in_release_1_is_told_from_the_tools_own():
    done = e.Resolved("pay:undo", "case", "done", "ida")
    for confirmed, given in (("reply", None), ("typed", "typed")):
        journal = [(1, e.Replied("pay:undo", "reply")), (2, done), (2, e.Confirmed("pay:undo", confirmed))]
        [decision] = decisions_in(journal, lambda name: name)
        assert (decision.step_id, decision.undo, decision.output) == ("pay", True, given)
