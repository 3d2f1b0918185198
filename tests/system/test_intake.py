"""Taking plans from Redis, in-process, and the URL of another broker."""

import base64
import json
import zlib

import celery
import pytest

import planward
from planward.contracts.limits import DEFAULT_LIMITS
from planward.messaging import broker
from planward.messaging.celery_protocol import Message, enveloped, longest_body
from planward.messaging.intake import Intake
from planward.settings import load_config
from planward.store.redis import health, keys
from support.deployment import balance
from support.processes import RedisServer

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_plans_wait_while_the_store_is_full_and_the_backlog_goes_on(site, monkeypatch):
    monkeypatch.setattr(health, "_MEASURE_EVERY", 0)
    site.start(workers=0, redis=RedisServer(site.folder / "redis", "--maxmemory", "20000000"))
    redis = site.redis.client
    intake = Intake(site.connection, load_config(site.folder / "planward.yaml", secrets=False).gate.authorization)
    site.submit(balance("a"), plan_id="rung")
    intake.take()  # its doorbell
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        for name, trace in (("traced", TRACE), ("mistraced", "nonsense")):
            plan = {"plan_id": name, "steps": [balance("a")]}
            app.send_task("planward.dispatch", [plan], queue="planward", headers={"traceparent": trace})

    redis.setrange("ballast", 15_000_000, "x")
    redis.config_set("maxmemory", health.memory(site.connection).used * 100 // 84)  # just past the watermark
    assert intake.take() > 0
    assert redis.llen(keys.PLANS_QUEUE) == 2 and redis.llen(keys.STEPS_QUEUE) == 1
    with monkeypatch.context() as filling:  # between the look and the submission
        filling.setattr(intake, "has_room", lambda: True)
        intake.take()
    intake.recover()
    intake.recover()
    assert redis.llen(keys.INTAKE) == 1 and redis.zcard(keys.PLANS) == 1

    redis.delete("ballast")
    intake.recover()
    for _ in range(2):  # a plan, and the doorbell that both have rung
        intake.take()
    assert not redis.exists(keys.INTAKE, keys.PLANS_QUEUE) and not site.client.escalations()
    assert TRACE in redis.lindex(keys.journal("traced"), 0)
    assert "nonsense" not in redis.lindex(keys.journal("mistraced"), 0)


def test_a_compressed_body_is_unpacked_only_so_far():
    packed = {"content_type": "application/json", "application_headers": {"compression": "application/x-gzip"}}
    raw = enveloped(zlib.compress(bytes(longest_body(DEFAULT_LIMITS) + 1000), 1), packed)
    assert len(base64.b64decode(json.loads(raw)["body"])) < 1_000_000
    assert len(Message.read(raw).payload()) == longest_body(DEFAULT_LIMITS) + 1
    with pytest.raises(planward.PlanwardError, match="plan_size"):
        Message.read(raw).plan()


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("", None),
        ("redis://:hidden@store", None),
        ("amqp://ann:hidden@mq//", "amqp://mq:5672/"),
        ("amqps://ann:hidden@[::1]/a%2Fb?heartbeat=30", "amqps://[::1]:5671/a%2Fb"),
    ],
)
def test_the_brokers_address_has_no_credentials(monkeypatch, url, address):
    monkeypatch.setenv("PLANWARD_REDIS_URL", "redis://store:6379/0")
    monkeypatch.setenv(broker.VARIABLE, url)
    assert broker.address() == address


@pytest.mark.parametrize(
    ("url", "said"),
    [
        ("redis://:hidden@store/1", "a Redis that is not the store"),
        ("sqs://ann:hidden@", "Write one URL like"),
        ("amqp://ann:hidden", "Write one URL like"),
        ("amqp://ann:12/hidden@mq", "percent-encoded"),
        ("amqp://mq;amqp://other", "Write one URL like"),
        ("amqp://ann:hidden@mq?ssl_ca_certs=ca.pem", 'no option "ssl_ca_certs"'),
        ("amqps://ann:hidden@mq?ssl_ca_certs=absent.pem", "not a file that can be read"),
        ("amqp://ann:hidden@mq?heartbeat=0", "from 1 to 600"),
    ],
)
def test_a_bad_broker_url_is_explained_without_being_quoted(monkeypatch, url, said):
    monkeypatch.setenv("PLANWARD_REDIS_URL", "redis://store:6379/0")
    monkeypatch.setenv(broker.VARIABLE, url)
    with pytest.raises(planward.PlanwardError, match=said) as caught:
        broker.address()
    assert caught.value.code == "invalid_config" and "hidden" not in str(caught.value)


def test_the_dead_letter_of_a_plan_whose_id_is_taken_has_its_tenant(site):
    site.start(workers=0)
    intake = Intake(site.connection, load_config(site.folder / "planward.yaml", secrets=False).gate.authorization)
    site.client.submit(plan := {"plan_id": "order-1", "tenant": "acme", "steps": [balance("a")]})
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [plan | {"tenant": "beta"}], queue="planward")
    intake.take(), intake.take()  # the first may be the client's doorbell
    assert [(case.error.kind, case.tenant) for case in site.client.escalations()] == [("plan_conflict", "beta")]


def test_a_message_that_meets_an_unexpected_error_is_kept_as_a_dead_letter(site, monkeypatch):
    site.start(workers=0)
    intake = Intake(site.connection, load_config(site.folder / "planward.yaml", secrets=False).gate.authorization)
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [{"steps": [balance("odd")]}], queue="planward")
    monkeypatch.setattr("planward.messaging.intake.parse_plan", lambda *_, **__: 1 / 0)
    intake.take()

    [case] = site.client.escalations()
    assert (case.reason, case.error.message) == ("dead_letter", "It raised ZeroDivisionError.")
    assert '"odd"' in case.body and not site.redis.client.exists(keys.INTAKE)
