"""Webhooks, against a real endpoint: in-process for the rules, and with workers for the crash."""

import base64
import json
from contextlib import closing
from types import SimpleNamespace

import pytest
import standardwebhooks

import planward
from planward.contracts.webhooks import Webhook
from planward.messaging import webhooks
from planward.observe import doctor
from planward.settings import load_config
from planward.store.redis import keys
from planward.worker.maintenance.leader import Election
from support.bank import LOST_REPLY
from support.deployment import balance, send
from support.pages import blocks_of
from support.processes import free_port, until
from support.receiver import Receiver

OLD, NEW = (f"whsec_{base64.b64encode(letter * 32).decode()}" for letter in (b"o", b"n"))


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


class Hook:
    """A WebhookRelay on a real Redis, with a clock that the test moves."""

    def __init__(self, site, url, most_failed=1000, **options):
        self.site, self.redis, self.pushed = site, site.redis.client, 0
        is_leader = Election(site.connection, "hook", "me", 10).is_leader
        self.relay = webhooks.WebhookRelay(
            site.connection, "hook", Webhook(url=url, secret=NEW, **options), is_leader, most_failed
        )

    def push(self, *plan_ids):
        for plan_id in plan_ids:
            self.pushed += 1
            data = {"plan_id": plan_id, "status": "success", "timestamp": "2030-01-01T00:00:00Z"}
            self.redis.lpush(
                keys.webhook("hook"), json.dumps({"id": f"m{self.pushed}", "topic": "plans", "data": data})
            )

    def run(self, after=0):
        """Let some seconds pass, and post until there is nothing to do."""
        self.site.connection.skew += after
        while not self.relay.deliver():
            pass

    def waiting(self):
        return self.redis.llen(keys.webhook("hook")), self.redis.zcard(keys.webhook_retries("hook"))

    def dropped(self):
        return int(self.redis.hget(keys.DROPPED, keys.webhook("hook")) or 0)


@pytest.fixture
def hook(site, receiver, monkeypatch):
    site.start(workers=0)
    clock = SimpleNamespace(monotonic=lambda: site.connection.skew, time=webhooks.time.time)
    monkeypatch.setattr(webhooks, "time", clock)
    return lambda url=receiver.url, **options: Hook(site, url, **options)


@pytest.mark.slow
def test_messages_are_signed_and_outlive_a_worker_and_a_slow_webhook_delays_no_other(site, bank, receiver):
    address = receiver.url.replace("//", "//ann:url-password@")
    webhooks = {
        "all": {"url": f"{address}/all", "secret": [NEW, OLD]},
        "slow": {"url": f"{receiver.url}/slow", "secret": NEW, "topics": ["plans"], "timeout": "60s"},
        "flaky": {"url": f"{address}/url-token", "secret": NEW, "topics": ["escalations"], "retries": ["1s"] * 60},
    }
    receiver.answer = lambda request: {"/slow": "drip", "/url-token": 500}.get(request.path, 204)
    client, redis = site.start(webhooks=webhooks, lease="1s"), site.redis.client
    site.await_workers()
    site.run(balance("first"), plan_id="first")
    until(lambda: receiver.at("/slow"))
    bank.plan("send", "b", LOST_REPLY)
    site.run(balance("a"), send("b"), plan_id="é")

    until(lambda: not redis.exists(keys.webhook("all")) and redis.exists(keys.webhook_retries("flaky")))
    for secret in (OLD, NEW):
        posted = [standardwebhooks.Webhook(secret).verify(r.body, r.headers) for r in receiver.at("/all")]
    assert [p["type"] for p in posted[2:]] == [
        "step.success",
        "step.escalated",
        "plan.escalated",
        "escalation.in_doubt",
    ]
    assert [p["data"] for p in posted[2:]] == [m.model_dump(mode="json") for m in (*client.changes("é"), site.case())]
    assert receiver.at("/all")[0].headers["authorization"] == f"Basic {base64.b64encode(b'ann:url-password').decode()}"
    assert len(receiver.at("/slow")) == 1

    site.workers[0].crash()
    receiver.answer = lambda request: 204
    site.add_worker()
    until(lambda: not redis.keys("planward:webhook*"))
    assert sorted(request.data["plan_id"] for request in receiver.at("/slow")) == ["first", "first", "é"]
    tries = receiver.at("/url-token")
    assert len(tries) >= 2 and len({(request.headers["webhook-id"], request.body) for request in tries}) == 1
    logged = site.workers[0].output() + site.workers[1].output()
    assert "it answered 500" in logged and not any(word in logged for word in ("url-password", "url-token", NEW[6:]))


def test_a_message_that_always_fails_blocks_no_other_and_is_given_up_loudly_after_days(hook, receiver, caplog):
    receiver.answer = lambda request: 500 if request.headers["webhook-id"] == "m1" else 200
    hook = hook()
    hook.push("p", "p", "q")
    hook.run()
    assert hook.waiting() == (0, 1)
    for hour in range(0, 140, 4):
        hook.push("p")
        hook.run(after=4 * 3600)
        assert hook.waiting()[0] == 0 and (hour > 72 or hook.waiting()[1] == 1)
    assert hook.waiting() == (0, 0) and hook.dropped() == 1
    assert [request.headers["webhook-id"] for request in receiver.received].count("m1") == 11
    [record] = [record for record in caplog.records if record.levelname == "ERROR"]
    assert record.message == 'Webhook "hook" gives up on m1 of plan "p": it answered 500. That was try 11.'


def test_a_dead_endpoint_is_only_probed_and_gets_everything_when_it_is_back(hook, receiver):
    receiver.answer = lambda request: 502
    hook = hook()
    hook.push(*map(str, range(200)))
    for _ in range(60):
        hook.run(after=10)
    assert len(receiver.received) <= 16 + 16 + 2 * 15  # a round of each kind, then a probe of each a minute
    receiver.answer, receiver.received = lambda request: 200, []
    hook.run(after=3600)
    assert sorted(int(request.data["plan_id"]) for request in receiver.received) == list(range(200))
    assert hook.waiting() == (0, 0) and not hook.dropped()


def test_a_410_stops_it_for_every_worker_until_one_starts_and_loses_nothing(site, hook, receiver, caplog):
    first, second = hook(retries=[]), hook(retries=[])
    second.run()
    receiver.answer = lambda request: 410
    first.push("p", "p")
    first.run()
    receiver.answer = lambda request: 200
    first.push("p")
    for running in (first, second):
        running.run(after=86_400)
    assert (len(receiver.received), first.waiting(), first.dropped()) == (1, (3, 0), 0)
    assert ["410 Gone" in record.message for record in caplog.records if record.levelname == "ERROR"] == [True]
    assert [one.found for one in doctor.examine(site.connection, {}) if one.subject == "webhooks"] == [
        "The webhook hook is stopped, because it answered 410 Gone. 3 messages wait."
    ]

    hook().run()
    assert [request.headers["webhook-id"] for request in receiver.received] == ["m1", "m1", "m2", "m3"]
    assert not [one for one in doctor.examine(site.connection, {}) if one.subject == "webhooks"]


def test_a_410_from_the_old_url_does_not_stop_the_new_one(hook, receiver):
    receiver.answer = lambda request: 410 if request.path == "/old" else 200
    old, new = hook(f"{receiver.url}/old"), hook(f"{receiver.url}/new")
    new.run()
    old.push("p")
    old.run()
    new.run()
    assert ([request.path for request in receiver.received], new.waiting()) == (["/old", "/new"], (0, 0))


def test_refused_messages_slow_no_other_and_are_capped(hook, receiver, caplog):
    receiver.answer = lambda request: 422 if request.data["plan_id"] == "bad" else 200
    hook = hook(most_failed=5)
    hook.push(*["bad"] * 40, "good")
    hook.run()
    assert hook.waiting() == (0, 5) and hook.dropped() == 35 and "max_unread" in caplog.text


def test_redirects_drips_closed_ports_and_retry_after(hook, receiver, caplog):
    for answer, url, said in (
        ((307, {"location": "/elsewhere"}), receiver.url, "it answered 307, and redirects are not followed"),
        ("drip", receiver.url, "no answer came in 500ms"),
        (200, f"http://ann:url-password@127.0.0.1:{free_port()}/url-token", "it cannot be reached"),
    ):
        receiver.answer = lambda request, answer=answer: answer
        failing = hook(url, timeout="500ms", retries=[])
        failing.push("p")
        failing.run()
        assert said in caplog.records[-1].message
    assert not receiver.at("/elsewhere") and "url-" not in caplog.text and failing.dropped() == 3

    receiver.answer, receiver.received = lambda request: (429, {"retry-after": "600"}), []
    throttled = hook()
    throttled.push("p", "p")
    throttled.run()
    throttled.run(after=500)
    assert len(receiver.received) == 1
    receiver.answer = lambda request: 200
    throttled.run(after=101)
    assert throttled.waiting() == (0, 0)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"secret": "hidden-but-not-base64!"}, "openssl rand"),
        ({"secret": "whsec_hiddenAA"}, "at least 24 bytes"),
        ({"secret": [NEW, OLD, NEW]}, "a list of two"),
        ({"url": "ftp://ann:hidden@host/"}, "Write a URL like"),
        ({"url": "https://ann:hidden/x@host/"}, "Write a URL like"),
        ({"url": "https://host/hidden path"}, "no spaces"),
        ({"url": "https://hidden..host/"}, "Write a URL like"),
        ({"topics": ["plan"]}, "'plans', 'steps' or 'escalations'"),
    ],
)
def test_a_bad_webhook_is_explained_without_being_quoted(site, written, said):
    site.write("planward.yaml", {"webhooks": {"hook": {"url": "https://host/", "secret": NEW} | written}})
    with pytest.raises(planward.PlanwardError, match=said) as caught:
        load_config(site.folder / "planward.yaml")
    assert "webhooks.hook" in str(caught.value) and "hidden" not in str(caught.value)


def test_the_pages_configuration_is_checked_without_its_secrets(site):
    for block in blocks_of("guides/webhooks.md", "yaml"):
        site.write("planward.yaml", block)
        assert load_config(site.folder / "planward.yaml", secrets=False).settings.webhooks
        with pytest.raises(planward.PlanwardError, match="is not set"):
            load_config(site.folder / "planward.yaml")
