"""RabbitMQ as the other broker: plans in and reports out, through crashes of the broker and of workers."""

import hashlib
import hmac
import json
import signal
import struct
import threading
from contextlib import closing
from decimal import Decimal
from itertools import islice
from pathlib import Path

import amqp
import celery
import pytest

import planward
import support
from planward.messaging import broker
from planward.messaging.amqp import Refused
from planward.messaging.relay import BrokerRelay
from planward.store.redis import keys, outbox
from support.bank import LOST_REPLY
from support.deployment import balance, send
from support.pages import blocks_of, follow_recipe
from support.processes import RedisServer, free_port, until
from support.rabbitmq import LARGEST_MESSAGE, PASSWORD, RabbitMQ

PLANS, RESULTS, ESCALATIONS = "planward", "planward.results", "planward.escalations"
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
FAULTY = [str(Path(support.__file__).with_name(name)) for name in ("worker_tools.py", "relay_faults.py")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(RabbitMQ(tmp_path_factory.mktemp("rabbitmq"))) as server:
        server.start()
        yield server


@pytest.fixture
def rabbit(server, site, monkeypatch):
    if server.process.poll() is not None:
        server.start()
    with server.channel() as channel:
        for queue in (PLANS, RESULTS, ESCALATIONS, "billing", "full"):
            channel.queue_delete(queue)
    site.env[broker.VARIABLE] = f"{server.url}?heartbeat=2"
    monkeypatch.setenv(broker.VARIABLE, site.env[broker.VARIABLE])
    return server


def send_tasks(rabbit, *plans, **options):
    confirmed = {"confirm_publish": True}
    app = celery.Celery(broker=rabbit.url, broker_transport_options=confirmed, set_as_current=False)
    with app.connection_for_write() as fresh:  # a pooled one would remember queues that have since been deleted
        return [app.send_task("planward.dispatch", [p], queue=PLANS, connection=fresh, **options).id for p in plans]


def facts(queue):
    return broker.survey([queue]).queues[queue]


def stored(site):
    return site.redis.client.zrange(keys.PLANS, 0, -1)


def ended(site, plan_id):
    until(lambda: plan_id in stored(site), 60)
    return site.ended(plan_id)


def relayed(site):
    until(lambda: not any(queue.depth() for queue in outbox.broker_queues(site.connection)), 60)


def assert_every_change_arrived(site, rabbit):
    """Repeats aside, in order. Returns how many repeats there were."""
    relayed(site)
    bodies = [message.body for message in rabbit.take(RESULTS)]
    firsts = [json.loads(body) for body in dict.fromkeys(bodies)]
    for plan_id in stored(site):
        expected = [change.model_dump(mode="json") for change in site.client.changes(plan_id)]
        assert [change for change in firsts if change["plan_id"] == plan_id] == expected
    return len(bodies) - len(firsts)


def test_plans_come_in_and_reports_go_out(site, bank, rabbit, monkeypatch):
    with rabbit.channel() as channel:
        channel.queue_declare("billing", durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})
    billing = {"token": "billing-token-0123456789", "allow": ["*"], "results": ["billing", RESULTS]}
    client = site.start(principals={"billing": billing})
    until(lambda: facts(PLANS) == (0, 1))  # the worker has declared it, and Celery must agree

    odd = {"__type__": "x", "__value__": "é"}
    bank.plan("send", "doubt", LOST_REPLY)
    text = json.dumps({"steps": [{"tool": "py.echo", "args": {"data": odd}}, send("doubt")]})
    signature = hmac.new(b"billing-token-0123456789", text.encode(), hashlib.sha256).hexdigest()
    headers = {"planward_signature": signature, "traceparent": TRACE}
    [signed] = send_tasks(rabbit, text, headers=headers, compression="gzip")
    [unsigned] = send_tasks(rabbit, {"correlation_id": Decimal("1.10"), "steps": [send("unsigned")]})
    assert ended(site, unsigned).error.kind == "denied" and client.changes(unsigned)[0].correlation_id == "1.10"
    assert client.wait(signed).status == "escalated" and bank.made("unsigned") == []
    assert TRACE in site.redis.client.lindex(keys.journal(signed), 0)

    relayed(site)
    echoed, *_ = messages = rabbit.take("billing")
    assert [message.payload["sequence"] for message in messages] == [1, 2, 3]
    assert echoed.payload["output"] == {"data": odd | {"__literal__": True}}
    assert echoed.properties["delivery_mode"] == 2

    for change in client.consume_results(follow=False):
        assert change.sequence == 1
        break  # as a crash would
    assert "Published 3" in site.cli("replay", signed).stderr
    consumed = list(client.consume_results(follow=False))
    assert [change for change in consumed if change.plan_id == signed] == client.changes(signed)
    assert facts(RESULTS) == (0, 0)
    drained = site.cli("escalations", "drain", "--json")
    assert json.loads(drained.stdout)["reason"] == "in_doubt" and facts(ESCALATIONS) == (0, 0)

    monkeypatch.delenv(broker.VARIABLE)
    with pytest.raises(planward.PlanwardError, match=f"on amqp://127.0.0.1:{rabbit.port}/. Set PLANWARD_BROKER_URL"):
        next(client.consume_results())
    assert "s3cret" not in site.workers[0].output() + str(site.redis.client.hgetall(keys.MEMBERS))


class Undatable(amqp.Message):
    """With a timestamp in milliseconds, which py-amqp cannot read."""

    def _serialize_properties(self):
        return struct.pack(">HQ", 0x0040, 1_800_000_000_000_000)


def test_whatever_is_no_plan_becomes_a_dead_letter_and_a_deleted_queue_comes_back(site, bank, rabbit):
    send_tasks(rabbit, {"stepz": []})  # Celery declares the queue first
    send_tasks(rabbit, {"steps": [send("pickled")]}, serializer="pickle")
    send_tasks(rabbit, {"steps": [send("late")]}, countdown=60)
    as_json = {"content_type": "application/json"}
    wake_up = {"task": "planward.step", "id": "x", "planward_sent": 1}
    with rabbit.channel() as channel:
        for message in (
            amqp.Message(b""),
            amqp.Message(b"\xff\x00", content_encoding="utf-8", application_headers={"id": b"\xff"}, **as_json),
            amqp.Message(b'{"__type__": "x", "__value__": 1}', **as_json),
            amqp.Message(b"not packed", application_headers={"compression": "application/x-lzma"}, **as_json),
            amqp.Message(b'[["p", "a"], {}, {}]', application_headers=wake_up, **as_json),
            Undatable(b"undatable"),
        ):
            channel.basic_publish(message, routing_key=PLANS)
    client = site.start()
    [good] = send_tasks(rabbit, {"steps": [send("good")]})
    assert ended(site, good).status == "success" and bank.refs() == ["good"]
    assert [case.reason for case in client.consume_escalations(follow=False)] == ["dead_letter"] * 9

    relayed(site)
    with rabbit.channel() as channel:
        channel.queue_delete(PLANS)
        channel.queue_delete(RESULTS)
    until(lambda: facts(PLANS) == (0, 1))
    [after] = send_tasks(rabbit, {"steps": [send("after")]})
    ended(site, after)
    relayed(site)
    assert [(m.payload["plan_id"], m.payload["sequence"]) for m in rabbit.take(RESULTS)] == [(after, 1), (after, 2)]
    assert "Traceback" not in site.workers[0].output()


def test_workers_killed_between_the_broker_and_the_store_lose_nothing_and_store_nothing_twice(site, bank, rabbit):
    site.start(workers=0, modules=FAULTY, lease="1s")
    with rabbit.channel() as channel:  # which counts deliveries in a header
        channel.queue_declare(PLANS, durable=True, auto_delete=False, arguments={"x-queue-type": "quorum"})
        body = json.dumps([[{"steps": [send("nameless", "bank.send_keyed")]}], {}, {}])
        task = {"content_type": "application/json", "application_headers": {"task": "planward.dispatch"}}
        channel.basic_publish(amqp.Message(body, delivery_mode=2, **task), routing_key=PLANS)
    for fault, count in (({"FAULT": "SIGKILL:taken::1"}, 0), ({"DIE_BEFORE": "acknowledging"}, 1)):
        assert site.add_worker(env=fault).wait(60) == -signal.SIGKILL
        until(lambda: facts(PLANS) == (1, 0))
        assert len(stored(site)) == count
    for moment in ("publishing", "removing"):
        site.submit(send(moment, "bank.send_keyed"))
        assert site.add_worker(env={"DIE_BEFORE": moment}).wait(60) == -signal.SIGKILL

    site.add_worker()
    until(lambda: facts(PLANS) == (0, 1))
    assert [site.ended(plan_id).status for plan_id in stored(site)] == ["success"] * 3
    assert sorted(bank.refs()) == ["nameless", "publishing", "removing"]
    assert assert_every_change_arrived(site, rabbit) >= 1


def test_a_broker_killed_in_mid_run_stalls_no_plan_and_loses_nothing(site, bank, rabbit):
    client = site.start(workers=2, lease="10s")
    site.await_workers(2)
    followed = []
    count = 60
    following = islice(client.consume_results("billing"), 2)
    follower = threading.Thread(target=lambda: followed.extend(following), daemon=True)
    follower.start()
    until(lambda: facts("billing") == (0, 1))

    plans = [{"steps": [send(f"{n}a"), send(f"{n}b")]} for n in range(count)]
    ids = send_tasks(rabbit, *plans[:20])
    until(lambda: bank.refs())
    for worker in site.workers:  # so that plans are sure to lie in the broker, and some unacknowledged
        worker.signal_all(signal.SIGSTOP)
    ids += send_tasks(rabbit, *plans[20:])
    rabbit.process.crash()
    for worker in site.workers:
        worker.signal_all(signal.SIGCONT)

    assert site.run(send("meanwhile"), plan_id="meanwhile").status == "success"
    assert "is unavailable" in broker.survey([PLANS]).problem
    assert site.redis.client.llen(RESULTS) >= 2 and len(stored(site)) < count
    site.cli("replay", "meanwhile", "--queue", "billing")
    rabbit.start()

    assert {ended(site, plan_id).status for plan_id in ids} == {"success"}
    assert sorted(bank.refs()) == sorted(["meanwhile", *(f"{n}{step}" for n in range(count) for step in "ab")])
    assert_every_change_arrived(site, rabbit)
    follower.join(30)
    assert followed == client.changes("meanwhile")


def test_a_frozen_or_blocked_broker_is_waited_for(site, bank, rabbit):
    site.start()
    [worker] = site.workers
    site.run(balance("before"))
    relayed(site)

    rabbit.control("set_vm_memory_high_watermark", "0")
    try:
        assert site.run(send("blocked")).status == "success"
        until(lambda: "blocks publishers" in worker.output())
        assert site.redis.client.llen(RESULTS) == 2 and facts(PLANS).consumers == 1
    finally:
        rabbit.control("set_vm_memory_high_watermark", "0.4")
    relayed(site)
    assert facts(RESULTS).depth == 4 and "unavailable" not in worker.output()

    rabbit.process.signal_all(signal.SIGSTOP)
    try:
        assert site.run(send("frozen")).status == "success"
        until(lambda: "Reports wait in Redis" in worker.output() and "No plan is taken" in worker.output())
        assert site.redis.client.llen(RESULTS) == 2
    finally:
        rabbit.process.signal_all(signal.SIGCONT)
    [after] = send_tasks(rabbit, {"steps": [send("after")]})
    assert ended(site, after).status == "success"
    assert_every_change_arrived(site, rabbit)


def test_plans_wait_in_their_queues_while_the_store_is_full(site, bank, rabbit):
    redis = RedisServer(site.folder / "redis", "--maxmemory", "100000000")
    site.start(redis=redis, memory_watermark="50%")
    until(lambda: facts(PLANS) == (0, 1))
    redis.client.setrange("ballast", 52_000_000, "x")
    until(lambda: facts(PLANS) == (0, 0))
    [waiting] = send_tasks(rabbit, {"steps": [send("waiting")]})
    assert facts(PLANS) == (1, 0)
    redis.client.delete("ballast")
    assert ended(site, waiting).status == "success" and not site.client.escalations()


def test_a_queue_that_refuses_holds_up_no_other_and_only_what_can_never_go_is_dropped(site, rabbit, caplog):
    site.start(workers=0)
    with rabbit.channel() as channel:
        bounded = {"x-max-length": 2, "x-overflow": "reject-publish"}
        channel.queue_declare("full", durable=True, auto_delete=False, arguments=bounded)
    redis, numbers = site.redis.client, [str(n) for n in range(6)]
    redis.sadd(keys.RESULTS_QUEUES, "full", "amq.reserved", "x" * 256)
    for queue in outbox.broker_queues(site.connection):
        redis.lpush(queue.name, *(json.dumps({"body": number}) for number in numbers))
    redis.lpush(RESULTS, json.dumps({"body": "x" * (LARGEST_MESSAGE + 1)}), "rubbish", json.dumps({"body": "6"}))

    relay, taken = BrokerRelay(site.connection, lambda: True), []
    with closing(broker.configured().connect()) as link:
        until(lambda: relay.deliver(link) or not redis.exists(RESULTS))
        assert list(dict.fromkeys(message.body for message in rabbit.take(RESULTS))) == [*numbers, "6"]
        assert redis.hgetall(keys.DROPPED) == {RESULTS: "2"} and redis.llen("amq.reserved") == 6
        assert redis.llen("full") >= 4 and "as a full queue does" in caplog.text
        until(lambda: relay.deliver(link) or taken.extend(rabbit.take("full")) or not redis.exists("full"))
        assert list(dict.fromkeys(message.body for message in taken)) == numbers
        with pytest.raises(Refused, match="ACCESS_REFUSED"):
            link.publish("amq.reserved", ["1"], lambda: None)


def test_the_survey_tells_a_wrong_password_and_tls_is_verified(rabbit, monkeypatch):
    def problem(url):
        monkeypatch.setenv(broker.VARIABLE, url)
        survey = broker.survey(["absent"])
        assert survey.queues == ({} if survey.problem else {"absent": None})
        assert PASSWORD not in str(survey) and "s3cret" not in str(survey)
        return survey.problem

    secure = rabbit.url.replace("amqp:", "amqps:").replace(str(rabbit.port), str(rabbit.tls_port))
    named, trust = secure.replace("127.0.0.1", "localhost"), f"?ssl_ca_certs={rabbit.certificate}"
    assert problem(rabbit.url) is None and problem(named + trust) is None
    assert "certificate verify failed" in problem(named) and "mismatch" in problem(secure + trust)
    assert "ACCESS_REFUSED" in problem(rabbit.url.replace("s3cret", "s3cret-not"))
    assert "not found" in problem(f"{rabbit.url}nowhere")
    assert "refused" in problem(f"amqp://127.0.0.1:{free_port()}")


def test_the_page(site, rabbit):
    site.start()
    site.await_workers()
    site.env[broker.VARIABLE] = rabbit.url
    sender, consumer = blocks_of("guides/rabbitmq.md", "python")
    site.write("send.py", sender.replace("notes.save", "py.echo").replace('"number": 1, "text"', '"data"'))
    site.write("read.py", consumer)
    assert "success" in follow_recipe(site, "{}", "", "python send.py; python read.py")
