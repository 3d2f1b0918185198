"""A value that a sender or a person gives is stored whole, or refused with the remedy."""

import json
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import celery
import pytest
from kombu.utils.json import dumps

import planward
from planward.contracts.soundness import parse_plan
from planward.messaging.celery_protocol import enveloped
from planward.messaging.intake import Intake
from planward.settings import load_config
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.redis import keys
from support.deployment import balance

TYPED = [
    (Decimal("19.90"), "19.90"),
    (Decimal("0.1234567890123456789012345678901234"), "0.1234567890123456789012345678901234"),
    (datetime(2031, 3, 31, 17, 0, 0, 5, tzinfo=UTC), "2031-03-31T17:00:00.000005+00:00"),
    (date(2031, 3, 31), "2031-03-31"),
    (time(17, 30), "17:30:00"),
    (uuid.UUID(int=7), "00000000-0000-0000-0000-000000000007"),
    (b"abc", "YWJj"),
    (b"\xfb\xff", "+/8="),
]
LONG = "0.1234567890123456789"


@pytest.fixture
def intake(site):
    site.start(workers=0)
    return Intake(site.connection, load_config(site.folder / "planward.yaml", secrets=False).gate.authorization)


def plan_with(value, plan_id):
    return {"plan_id": plan_id, "inputs": {"value": value}, "steps": [balance("a")]}


def from_amqp(argument):
    """`argument` is JSON text."""
    properties = {"content_type": "application/json", "application_headers": {"task": "planward.dispatch"}}
    return enveloped(f"[[{argument}], {{}}, {{}}]".encode(), properties)


def stored(site, plan_id):
    reader = Reader(site.connection, plan_id)
    reader.catch_up()
    return reader.state.plan.inputs["value"]


def test_celerys_wrappers_become_text_unless_the_plan_is_text(site, intake):
    values, texts = map(list, zip(*TYPED, strict=True))
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [plan_with(values, "redis")], queue="planward")
    intake.admit(site.redis.client.rpop(keys.PLANS_QUEUE).encode())
    intake.admit(from_amqp(dumps(plan_with(values, "amqp"))))
    intake.admit(from_amqp(dumps(dumps(plan_with(values, "text")))))
    assert stored(site, "redis") == stored(site, "amqp") == texts
    assert stored(site, "text") == json.loads(dumps(values))
    assert site.client.escalations() == []


def test_a_message_with_a_value_that_cannot_be_kept_is_a_dead_letter(site, intake):
    for value, said in [
        ('{"__type__": "money", "__value__": [1, "EUR"]}', 'inputs.value: Celery has wrapped this value as a "money"'),
        ('{"__type__": "decimal", "__value__": "one"}', "Send it as plain JSON"),
        ('{"__type__": ["date"], "__value__": 1}', "Send it as plain JSON"),
        (LONG, "write it as text"),
    ]:
        intake.admit(from_amqp(dumps(plan_with("?", "p")).replace('"?"', value)))
        case = site.case()
        assert said in case.error.message and not site.redis.client.zcard(keys.PLANS)
        site.client.resolve(case.escalation_id, "dismiss", by="ida")


def test_a_message_that_release_1_stored_is_still_a_repeat(site, intake):
    for number, value in enumerate([dumps(Decimal("1.5")), '{"__type__": "money", "__value__": 1}', LONG]):
        text = dumps(plan_with("?", str(number))).replace('"?"', value)
        Journal(site.connection).submit(str(number), parse_plan(json.loads(text)), None)
        intake.admit(from_amqp(text))
    assert site.redis.client.zcard(keys.PLANS) == 3 and site.client.escalations() == []
    intake.admit(from_amqp(dumps(plan_with(Decimal("2.5"), "0"))))
    assert site.case().error.kind == "plan_conflict"


def test_the_client_says_how_to_write_what_json_lacks(site):
    client = site.start(workers=0)
    remedies = [(Decimal(1), r"str\(\)"), (date.min, "isoformat"), (b"", "Base64"), ((1,), "a list"), ({1}, "a list")]
    for value, remedy in remedies:
        for send in (
            lambda value: client.submit(plan_with(value, "p")),
            lambda value: client.submit(planward.ExecutionPlan(**plan_with(value, "p"))),
            lambda value: client.signal("p", "go", {"value": value}),
            lambda value: client.resolve("e", "retry", by="ida", args={"value": value}),
        ):
            with pytest.raises(planward.PlanwardError, match=rf"\.value: .* is not JSON data\. .*{remedy}"):
                send(value)
    assert not site.redis.client.zcard(keys.PLANS)
