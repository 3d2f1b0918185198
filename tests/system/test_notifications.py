"""Notifications: in-process for the rules, through Apprise to a loopback endpoint, and with workers and Mailpit."""

import json
import logging
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest

import planward
from planward.contracts.channels import Channel
from planward.contracts.messages import Error, Escalation
from planward.machine.plan.review import Decision
from planward.messaging.notifications import NotificationRelay
from planward.notify import sending
from planward.notify.wording import Digest, Notification
from planward.observe import doctor
from planward.settings import load_config
from planward.store.redis import escalations, keys
from planward.store.redis.connection import Batch
from planward.store.redis.notifications import progress_of_all
from support.deployment import balance, send
from support.mailpit import running_mailpit
from support.processes import free_port, until
from support.receiver import Receiver

CONSOLE = "https://ops.example.com/planward"
SECRET = "s3cret-in-the-url"
REVIEWED = {
    "public_url": CONSOLE,
    "tools": {"bank.send": {"sensitive": ["card"]}},
    "rules": [{"name": "all", "tool": "bank.send", "then": "require_approval", "approvers": 2}],
}
MARKUP = "<b>hi</b> <!channel> @everyone [pay](https://evil.example) `x`\r\nBcc: eve@example.com \u202e"


def case(name, **fields):
    fields = {"reason": "approval", "tool": "bank.send", "version": "1", "plan_id": "p", "step_id": "s", **fields}
    return Escalation(timestamp=datetime.now(UTC), escalation_id=name, actions=["approve"], **fields)


def worded(escalation):
    (digest := Digest()).add(escalation, is_reminder=False)
    return digest.notification(CONSOLE)


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        receiver.answer = lambda request: 200
        receiver.channel = f"json://127.0.0.1:{receiver.server_port}/{SECRET}"
        receiver.told = lambda: [json.loads(request.body) for request in receiver.received]
        yield receiver


class Relayed:
    """A relay on a real Redis, with a clock that the test moves, and a list in place of Apprise."""

    def __init__(self, site):
        self.connection, self.sent, self.failure = site.connection, [], None

    def start(self, **options):
        self.relay = NotificationRelay(self.connection, "ops", Channel(url="x://", **options), CONSOLE, lambda: True)
        self.run(0)

    def send(self, channel, notification, meanwhile):
        self.sent.append(notification)
        return self.failure

    def open(self, *cases):
        batch = Batch()
        for one in cases:
            escalations.write_opening(batch, one)
        self.connection.execute_batch(batch)

    def close(self, one):
        escalations.dismiss(
            self.connection, one.model_copy(update={"reason": "plan_stuck"}), Decision("dismiss", "ann")
        )

    def run(self, seconds):
        """The titles of what is sent in that time."""
        before = len(self.sent)
        self.relay.deliver()
        for _ in range(seconds):
            self.connection.skew += 1
            self.relay.deliver()
        return [one.title for one in self.sent[before:]]


@pytest.fixture
def ops(site, monkeypatch):
    site.start(workers=0)
    monkeypatch.setattr(sending, "send", (relayed := Relayed(site)).send)
    return relayed


def test_a_lone_case_is_told_promptly_and_once_and_a_closed_one_never(ops):
    ops.start()
    ops.open(case("a"), gone := case("b"))
    ops.close(gone)
    assert ops.run(3) == ["Planward: Approve this call to bank.send?"]
    assert ops.sent[0].body.startswith(f"{CONSOLE}/cases/a\n")
    ops.start()  # as another worker would
    assert ops.run(70) == []
    ops.open(case("a"))  # as a dead letter that comes again does
    assert len(ops.run(3)) == 1


def test_a_burst_is_one_digest_and_a_trickle_slows_to_one_a_minute(ops):
    ops.start()
    for second in range(20):
        ops.open(*(case(f"{second}-{n}", args={"ref": n}) for n in range(100)))
        assert ops.run(1) == []
    assert ops.run(3) == ["Planward: 2,000 escalations need a person"]
    assert "2,000 of: Approve" in ops.sent[0].body and "And 1,995 more." in ops.sent[0].body
    for n in range(100):
        ops.open(case(f"slow-{n}"))
        ops.run(3)
    ops.run(61)
    assert len(ops.sent) <= 11
    assert sum(int(one.title.split()[1]) if "escalations" in one.title else 1 for one in ops.sent[1:]) == 100


def test_a_new_channel_is_told_of_open_cases_even_those_of_release_1(ops, site):
    ops.open(case("old"), case("new"))
    site.redis.client.zrem(keys.OPENINGS, "old")
    ops.start()
    assert ops.run(10) == ["Planward: 2 escalations need a person"]


def test_a_case_is_told_though_redis_went_back_while_a_notification_was_sent(ops, site, monkeypatch):
    def send_and_lose(*arguments):
        monkeypatch.setattr(sending, "send", ops.send)
        site.redis.client.delete(keys.OPENINGS, keys.OPENINGS_COUNT, keys.OPEN_ESCALATIONS)
        ops.open(case("after"))

    ops.start()
    ops.open(case("lost"))
    monkeypatch.setattr(sending, "send", send_and_lose)
    assert len(ops.run(10)) == 1 and "/cases/after" in ops.sent[0].body


def test_reminders_come_until_the_case_is_closed(ops, site):
    ops.start(remind_after="30s")
    ops.open(one := case("a"))
    assert [title.partition(":")[0] for title in ops.run(70)] == ["Planward", *["Planward reminder"] * 2]
    ops.close(one)
    assert ops.run(70) == [] and not site.redis.client.exists(keys.reminders("ops"), keys.OPENINGS)


def test_each_filter_must_match(ops):
    ops.start(reasons=["in_doubt"], tools=["bank.*"], tenants=["eu-*"])
    wanted = {"reason": "in_doubt", "tenant": "eu-1"}
    misses = [{"reason": "failed"}, {"tool": "mail.send"}, {"tool": None}, {"tenant": "us"}, {"tenant": None}]
    ops.open(case("wanted", **wanted), *(case(str(n), **wanted | miss) for n, miss in enumerate(misses)))
    assert ops.run(3) == ["Planward: Did bank.send take effect?"]


def test_a_channel_that_is_down_loses_nothing_and_doctor_says_so(ops):
    def findings():
        return [one.found for one in doctor.examine(ops.connection, {}) if one.subject == "notify"]

    ops.start()
    ops.failure = "it answered 503"
    ops.open(case("a"))
    assert 3 < len(ops.run(200)) < 10
    [found] = findings()
    assert "ops has been failing for 3" in found and "503" in found
    escalations.dead_letter(ops.connection, b"raw", b"card 4242", Error(kind="invalid_plan", message="No."), None)
    ops.failure = None
    assert ops.run(130) == ["Planward: 2 escalations need a person"] and not findings()
    assert "A message could not become a plan" in ops.sent[-1].body and "4242" not in ops.sent[-1].body


def test_users_text_is_one_quoted_line_with_no_mention_or_link():
    title, body = worded(case("a", args={MARKUP: MARKUP}, question=MARKUP, plan_id=MARKUP, tool="a\n<!here>"))
    assert title == "Planward: Approve this call to a___here_?"
    assert body.count("://") == 1 and not any(mark in body for mark in ("@everyone", "](", "\r", "\nBcc", "\u202e"))
    assert all(line.count("`") in (0, 2, 4) for line in body.splitlines()) and "eve@example.com" in body
    assert len(worded(case("a", args={f"n{n}": "x" * 9999 for n in range(999)})).body) < 2000


@pytest.mark.parametrize(("form", "escaped"), [("html", "&lt;b&gt;hi"), ("markdown", r"\<b\>hi")])
def test_markup_is_escaped_for_the_services_format(receiver, form, escaped):
    assert sending.send(Channel(url=f"{receiver.channel}?format={form}"), worded(case("a", question=MARKUP))) is None
    [told] = receiver.told()
    assert escaped in told["message"] and "<b>" not in told["message"]


def test_a_request_that_is_not_handed_over_at_once_is_still_sent(receiver):
    """A busy worker may stall at any time. Here the request waits, since it is larger than a pipe."""
    assert sending.send(Channel(url=receiver.channel), Notification("a", "b" * 200_000)) is None
    assert len(receiver.told()) == 1


def test_a_failure_is_named_without_the_url(receiver, caplog, capfd, monkeypatch):
    def failure(url):
        return sending.send(Channel(url=url), Notification("a", "b"))

    caplog.set_level(logging.DEBUG)
    receiver.answer = lambda request: 403
    assert failure(f"{receiver.channel}?optional=yes") == "it answered 403"
    assert failure(f"json://ann:{SECRET}@127.0.0.1:{free_port()}") == "the connection or the sign-in failed"
    receiver.answer = lambda request: "drip"
    monkeypatch.setattr(sending, "_TIMEOUT", 1)
    assert failure(receiver.channel) == "no answer came in 1s"
    assert SECRET not in caplog.text + "".join(capfd.readouterr()) and "apprise" not in sys.modules


def test_mistakes_stop_the_start_and_do_not_quote_the_url(tmp_path, monkeypatch):
    def refusal(**channel):
        (path := tmp_path / "planward.yaml").write_text(json.dumps({"notify": {"ops": channel}}))
        with pytest.raises(planward.PlanwardError) as raised:
            load_config(path)
        assert raised.value.code == "invalid_config" and SECRET not in str(raised.value)
        return str(raised.value)

    said = refusal(url=f"slak://{SECRET}", reasons=["in_dout"])
    assert "notify.ops.url: Apprise cannot use this URL" in said and 'Did you mean "in_doubt"?' in said
    assert "notify.ops.tools" in refusal(url=f"json://127.0.0.1/{SECRET}", tools=[])
    monkeypatch.setattr(sending, "find_spec", lambda name: None)
    assert "notify extra" in refusal(url=f"json://127.0.0.1/{SECRET}")


@pytest.mark.slow
def test_doctor_sends_a_test(site, receiver):
    site.configure(notify={"ops": {"url": receiver.channel}})
    assert site.cli("doctor", "--notify", "ops").returncode == 0
    assert [told["title"] for told in receiver.told()] == ["Planward: a test"]


@pytest.mark.slow
def test_two_workers_send_one_masked_notification_however_slow_the_channel(site, receiver):
    def slowly(request):
        start = site.connection.now()
        until(lambda: site.connection.now() > start + 3)  # longer than the lease
        return 200

    receiver.answer = slowly
    down = {"url": f"json://127.0.0.1:{free_port()}/{SECRET}"}
    site.start(2, **REVIEWED, notify={"down": down, "ops": {"url": receiver.channel}})
    site.await_workers(2)
    opened = site.case(site.submit(send("a") | {"args": {"ref": "a", "cents": 4711, "card": "4242-4242"}}))
    until(lambda: getattr(progress_of_all(site.connection).get("ops"), "position", 0))
    [told] = receiver.told()
    assert f"{CONSOLE}/cases/{opened.escalation_id}" in told["message"] and "4711" in told["message"]
    assert "•••" in told["message"] and "4242-4242" not in told["message"]
    assert "The channel down has been failing" in site.cli("doctor").stdout
    logs = "".join(worker.output() for worker in site.workers)
    assert "was not told of 1 escalation" in logs and SECRET not in logs
    stored = [path.read_bytes() for path in (site.folder / "redis").rglob("*") if path.is_file()]
    assert any(b"planward:channels" in one for one in stored) and not any(SECRET.encode() in one for one in stored)


@pytest.mark.slow
def test_a_worker_killed_while_it_sends_loses_nothing_and_a_further_approver_is_told(site, receiver):
    site.start(**REVIEWED, notify={"ops": {"url": receiver.channel}})
    receiver.answer = lambda request: site.workers[0].crash() or 503
    opened = site.case(site.submit(send("a")))
    until(receiver.told)
    receiver.answer = lambda request: 200
    site.add_worker()
    until(lambda: len(receiver.told()) == 2)
    assert opened.escalation_id in receiver.told()[1]["message"]
    site.client.resolve(opened.escalation_id, "approve", by="ann")  # this client's commit opens the next case
    until(lambda: "Approved so far by: `ann`" in receiver.told()[-1]["message"])


@pytest.mark.services
def test_mail_survives_a_server_that_is_down_and_a_killed_worker(site, tmp_path):
    port = free_port()
    url = f"mailto://127.0.0.1:{port}?from=planward@example.com&to=finance@example.com"
    site.start(**REVIEWED, notify={"finance": {"url": url}})
    opened = site.case(site.submit(send("a") | {"args": {"ref": MARKUP, "cents": 1}}))
    until(lambda: "was not told of 1 escalation" in site.workers[0].output())
    assert site.run(balance("b")).status == "success"
    site.workers[0].crash()
    with running_mailpit(tmp_path, port=port) as mailpit:
        site.add_worker()
        [mail] = until(mailpit.mails)
        assert mail["Subject"] == "Planward: Approve this call to bank.send?" and not mail["Bcc"]
        assert f"{CONSOLE}/cases/{opened.escalation_id}" in mail["Text"]
        assert "<b>hi</b>" in mail["Text"] and "<b>" not in mail["HTML"]
