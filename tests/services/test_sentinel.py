"""Real failovers, in the middle of a run."""

import signal
from contextlib import closing

import pytest
import redis

from planward import PlanwardError
from planward.contracts.messages import ENDED
from planward.store.redis import live, pools
from planward.store.redis.connection import Connection
from support.certificates import Certificates
from support.deployment import send
from support.flower import Flower
from support.processes import until
from support.sentinels import SERVICE, Sentinels

PLANS, STEPS = 30, 10


def start_a_run(site, bank, cluster, replicas):
    """Returns once a tenth of the writes are made. Half of the plans have writes with no lookup."""
    bank.delay = 0.05
    site.start(workers=0, redis=cluster, durability={"replicas": replicas})
    for _ in range(2):
        site.add_worker("--concurrency", "4")
    flower = Flower(site)
    site.await_workers(2)
    for plan in range(PLANS):
        tool = "bank.send" if plan % 2 else "bank.send_findable"
        site.submit(*(send(f"{plan}-{step}", tool) for step in range(STEPS)), plan_id=f"p{plan}")
    until(lambda: len(bank.transfers) >= PLANS * STEPS // 10)
    return flower


def finish_the_run(site, bank):
    def finished():
        for case in site.client.escalations():  # as a person would, from the bank's books
            if case.reason == "store_rewound":
                site.client.resolve(case.escalation_id, by="ops", action="dismiss")
                continue
            assert case.reason == "in_doubt"
            made = bank.made(case.step_id)
            decision = {"action": "done", "output": made[0]} if made else {"action": "resend"}
            site.client.resolve(case.escalation_id, by="ops", **decision)
        statuses = {site.client.status(f"p{plan}").status for plan in range(PLANS)}
        return statuses <= set(ENDED) and statuses

    assert until(finished, timeout=90) == {"success"}
    assert sorted(bank.refs()) == sorted(f"{plan}-{step}" for plan in range(PLANS) for step in range(STEPS))
    assert [process.poll() for process in site.processes] == [None] * 3


def check_that_channels_work(site, flower, listener):
    """Flower's events and remote control, and a listener from before the failover."""

    def heard():
        site.run({"step_id": "say", "tool": "py.context", "args": {"data": "hello"}}, plan_id=f"later-{next(count)}")
        return any(name.startswith("later") for name, _ in flower.steps())

    count = iter(range(10_000))
    until(heard, timeout=60)
    shown = flower.everything() + "".join(process.output() for process in site.processes)
    assert f"/{SERVICE}/1" in shown and "s3cret" not in shown
    list(listener.heard(0))
    site.run({"step_id": "say", "tool": "py.context", "args": {"data": "still here"}}, plan_id="listened-to")
    assert [event.text for event in until(lambda: list(listener.heard(1)))] == ["still here"]


def test_the_primary_and_a_sentinel_are_killed(site, bank, tmp_path):
    cluster = Sentinels(tmp_path, certificates=Certificates(tmp_path / "certificates"))
    flower, old = start_a_run(site, bank, cluster, replicas=1), cluster.primary()
    listener = live.Listener(site.connection, "listened-to")
    assert all(replica.client.info("memory")["number_of_cached_scripts"] == 0 for replica in cluster.replicas_of(old))

    old.crash()
    cluster.sentinels[0].crash()
    assert len(bank.transfers) < PLANS * STEPS
    until(lambda: cluster.primary() is not old, timeout=60)

    finish_the_run(site, bank)
    check_that_channels_work(site, flower, listener)


@pytest.mark.parametrize("flags", [(), ("--min-replicas-to-write", "1")], ids=["accepting", "refusing"])
def test_the_primary_is_demoted_while_it_runs(site, bank, tmp_path, flags):
    cluster = Sentinels(tmp_path, *flags)
    # The default, which is both. The replica that is not promoted goes on confirming the old primary's intents.
    flower, old = start_a_run(site, bank, cluster, replicas=None), cluster.primary()
    listener = live.Listener(site.connection, "listened-to")

    cluster.sentinels[-1].client.execute_command("SENTINEL FAILOVER", SERVICE)
    assert len(bank.transfers) < PLANS * STEPS
    until(lambda: "Connecting to MASTER" in old.process.output(), timeout=60)

    finish_the_run(site, bank)
    check_that_channels_work(site, flower, listener)


def promote_another(cluster):
    """A planned failover after which the old primary is never demoted, so that no error sends anybody away."""
    old = cluster.primary()
    old.client.execute_command("ACL SETUSER default -slaveof -replicaof")
    cluster.sentinels[-1].client.execute_command("SENTINEL FAILOVER", SERVICE)
    until(lambda: cluster.primary() is not old)
    return cluster.primary()


def test_every_socket_leaves_a_primary_that_has_been_replaced_and_still_answers(site, bank, tmp_path):
    cluster = Sentinels(tmp_path)
    site.start(redis=cluster)
    site.add_worker("--pool", "prefork", "--concurrency", "2")
    site.await_workers(2)
    assert site.run(send("before")).status == "success"
    old, listener = cluster.primary(), live.Listener(site.connection, "after")

    new = promote_another(cluster)

    def ours(server):  # the Sentinels and the test's own clients use database 0
        return [client for client in server.client.client_list() if client["db"] == "1"]

    # Each worker waits for wake-ups on one socket, and for notices on another.
    until(lambda: sum(client["cmd"] in ("blmpop", "brpop") for client in ours(new)) == 2 * len(site.workers))
    until(lambda: all(int(client["idle"]) > 1 for client in ours(old)))
    scripts_run = old.client.info("commandstats")["cmdstat_evalsha"]["calls"]
    list(listener.heard(0))
    say = {"step_id": "say", "tool": "py.context", "args": {"data": "hello"}}
    assert site.run(send("after"), say, plan_id="after").status == "success"
    assert [event.text for event in until(lambda: list(listener.heard(1)))] == ["hello"]
    assert old.client.info("commandstats")["cmdstat_evalsha"]["calls"] == scripts_run
    until(lambda: not any(int(client["psub"]) for client in ours(old)))  # at the subscription's next health check
    assert old.client.role()[0] == "master"
    assert bank.refs() == ["before", "after"] and [worker.poll() for worker in site.workers] == [None] * 2


def test_a_sentinel_that_lags_leads_no_socket_back(site, tmp_path, monkeypatch):
    site.redis = cluster = Sentinels(tmp_path)
    with closing(Connection(cluster.url, timeout=0)) as connection:

        def port():
            return connection.execute("INFO", "server")["tcp_port"]

        old = port()
        stale = pools._sentinels_of(connection.address)._ask(connection.address.servers[0])
        new = promote_another(cluster).port
        until(lambda: port() == new)

        monkeypatch.setattr(pools._Sentinels, "_ask", lambda *_: stale)
        with pytest.raises(redis.ConnectionError, match="has not heard of the last failover"):
            pools.client(connection.address).ping()
        assert port() == new
        monkeypatch.setattr(pools, "_LAG_LASTS", 0)  # as when the Sentinels have been set up afresh
        until(lambda: port() == old)


def test_an_open_socket_works_while_every_sentinel_is_silent(site, tmp_path):
    site.redis = cluster = Sentinels(tmp_path)
    with closing(Connection(cluster.url, timeout=0)) as connection:
        socket, sentinels = connection.execute("CLIENT ID"), pools._sentinels_of(connection.address)
        for sentinel in cluster.sentinels:
            sentinel.process.signal_all(signal.SIGSTOP)
        until(lambda: connection.execute("CLIENT ID") and sentinels._is_asking)
        for sentinel in cluster.sentinels:
            sentinel.crash()
        until(lambda: not sentinels._is_asking)
        assert connection.execute("CLIENT ID") == socket


def test_a_submit_that_no_replica_has_is_not_acknowledged_and_can_be_repeated(site, bank, tmp_path):
    cluster = Sentinels(tmp_path)
    client, old = site.start(redis=cluster, durability={"replicas": 1}), cluster.primary()
    site.await_workers()
    site.workers[0].crash()
    replicas = cluster.replicas_of(old)
    for replica in replicas:
        replica.process.signal_all(signal.SIGSTOP)
    old.client.client_kill_filter(_type="replica")
    with pytest.raises(PlanwardError, match="not confirmed it as durable"):
        site.submit(send("a"), plan_id="p")
    old.crash()
    for replica in replicas:
        replica.process.signal_all(signal.SIGCONT)
    until(lambda: cluster.primary() is not old, timeout=60)

    with pytest.raises(PlanwardError) as error:
        client.status("p")
    assert error.value.code == "not_found"
    site.add_worker()
    assert site.run(send("a"), plan_id="p").status == "success" and bank.refs() == ["a"]


def test_each_mistake_is_named(site, tmp_path):
    site.redis = cluster = Sentinels(tmp_path)
    cluster.sentinels[0].crash()
    misnamed = cluster.url.replace(f"/{SERVICE}/", "/plan/")
    mistakes = {
        misnamed: 'knows no service "plan". Did you mean "plans"',
        cluster.url.replace("watch", "wrong"): "Check sentinel_username and sentinel_password",
        cluster.url.partition("?")[0]: "Check sentinel_username and sentinel_password",
        cluster.url.replace("data", "wrong"): "Check the user name and password in the URL",
        cluster.url.replace("redis+", "rediss+"): "does not use TLS",
        cluster.sentinels[1].url: "It is a Sentinel",
    }
    for url, reason in mistakes.items():
        with pytest.raises(PlanwardError, match=reason) as error, closing(Connection(url, timeout=0)) as connection:
            connection.execute("GET", "anything")
        assert error.value.code == "invalid_config" and "s3cret" not in str(error.value)

    worker = site.add_worker(env={"PLANWARD_REDIS_URL": misnamed})
    assert worker.wait(60) == 2 and "knows no service" in worker.output()
