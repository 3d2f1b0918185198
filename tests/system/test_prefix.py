"""Installations that share a server, each with the ACL user of docs/guides/redis.md."""

import shlex
from contextlib import closing
from urllib.parse import quote

import celery
import kombu
import pytest

from planward import Client, PlanwardError
from planward.contracts.messages import LiveEvent
from planward.store.redis import live
from planward.store.redis.connection import Connection
from support.deployment import Deployment, send
from support.pages import blocks_of
from support.processes import RedisServer, until

PASSWORD = "s3cret/@:?#&+%20;é"


@pytest.fixture
def server(tmp_path):
    with_password = RedisServer(tmp_path / "redis", password="the-default-user's")
    yield with_password
    with_password.crash()


def add_user(server, name, *more_rules):
    """Gives a URL with no prefix."""
    [rules] = [block for block in blocks_of("guides/redis.md", "text") if block.startswith("ACL SETUSER")]
    words = shlex.split(rules.replace("acme", name).replace("PASSWORD", PASSWORD))
    server.client.execute_command(*words, *more_rules)
    return f"redis://{name}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/0"


class Share:
    """What a Deployment needs of a server that is not its own."""

    def __init__(self, server, name):
        self.plain_url, self.options = add_user(server, name), {"global_keyprefix": f"{name}:"}
        self.url = f"{self.plain_url}?prefix={name}:"

    def crash(self):
        pass


def test_two_installations_run_plans_with_the_same_ids(site, bank, server, tmp_path):
    (tmp_path / "other").mkdir()
    with closing(Deployment(tmp_path / "other", bank)) as other:
        sites = {"acme": site, "acme-2": other}
        for name, each in sites.items():
            each.start(redis=Share(server, name), tools={"bank.send_keyed": {"queue": "payments"}})
        for name, each in sites.items():
            each.submit(send(f"{name}-a"), send(f"{name}-b", "bank.send_keyed"), plan_id="by-client")
            with celery.Celery(broker=each.redis.plain_url, set_as_current=False) as app:
                app.conf.broker_transport_options = each.redis.options
                plan = {"plan_id": "by-celery", "steps": [send(name)]}
                app.send_task("planward.dispatch", [plan], queue="planward", priority=3 if each is site else 0)
        server.client.lpush("acme:planward.steps.payments", "no JSON")

        for name, each in sites.items():
            until(lambda name=name: bank.made(name))
            assert [each.ended(plan_id).status for plan_id in ("by-client", "by-celery")] == ["success"] * 2
            with kombu.Connection(each.redis.plain_url, transport_options=each.redis.options) as connection:
                messages = iter(lambda: connection.default_channel.basic_get("planward.results", no_ack=True), None)
                steps = {message.payload["step_id"] for message in messages}
            assert steps == {None, name, f"{name}-a", f"{name}-b"}
        assert sorted(bank.refs()) == ["acme", "acme-2", "acme-2-a", "acme-2-b", "acme-a", "acme-b"]
        assert site.case().reason == "dead_letter" and other.client.escalations() == []

        for each in sites.values():
            with celery.Celery(broker=each.redis.plain_url, set_as_current=False) as app:
                app.conf.broker_transport_options = each.redis.options
                [reply] = app.control.ping(timeout=30, limit=1)
            assert [name.partition("@")[0] for name in reply] == [f"planward-{each.workers[0].pid}"]
            each.workers[0].terminate()
            assert each.workers[0].wait() == 0 and "s3cret" not in each.workers[0].output()
            assert "Redis at" not in each.workers[0].output()  # no warning about the server
    assert {key.partition(":")[0] for key in server.client.scan_iter()} == set(sites)
    # No key or channel outside a prefix was even tried. A worker asks how the AOF is synced, and can do without.
    assert {refused["object"] for refused in server.client.acl_log()} <= {"config|get"}


def test_a_worker_that_redis_refuses_says_why_and_exits(site, server):
    url, deaf = add_user(server, "acme"), add_user(server, "deaf", "resetchannels")
    cases = {
        f"{url.replace('s3cret', 's3cret-not')}?prefix=acme:": "did not accept the login",
        f"{url}?prefix=other:": "Its ACL forbids",
        f"{deaf}?prefix=deaf:": "Its ACL forbids",
    }
    workers = [site.add_worker(env={"PLANWARD_REDIS_URL": url}) for url in cases]
    for worker, reason in zip(workers, cases.values(), strict=True):
        assert worker.wait(60) == 2
        assert reason in worker.output() and "s3cret" not in worker.output() and "Traceback" not in worker.output()


def test_a_refusal_is_a_mistake_to_a_client_and_an_outage_to_a_running_worker(server):
    mistakes = {f"redis://127.0.0.1:{server.port}": "did not accept the login", f"{server.url}99": "no database"}
    for url, reason in mistakes.items():
        with Client(url) as client, pytest.raises(PlanwardError, match=reason) as error:
            client.status("p")
        assert error.value.code == "invalid_config"
        with pytest.raises(PlanwardError, match=reason) as error:
            Connection(url, timeout=float("inf")).now()
        assert error.value.code == "store_unavailable"  # on which it keeps an outcome


def test_live_events_stay_in_their_prefix_and_their_database(server):
    connections = [Connection(server.url + ending, timeout=5) for ending in ("", "?db=1", "?prefix=acme:")]
    listeners = [live.Listener(connection, "same") for connection in connections]
    for number, connection in enumerate(connections):
        live.publish(connection, LiveEvent(plan_id="same", step_id="s", kind="note", text=str(number)))
    assert [[event.text for event in listener.heard(30)] for listener in listeners] == [["0"], ["1"], ["2"]]
