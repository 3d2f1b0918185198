"""What a commit costs Redis, and commits that share a script."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
import redis

from planward import PlanwardError, envelopes
from planward.messaging.celery_protocol import read_wake_up
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import health, keys, timers, turns
from planward.store.redis.bands import DUE, SENT, STOPPED, WAITING
from planward.store.redis.connection import ANY, Batch, _evaluate
from planward.store.redis.journals import Journals
from planward.store.redis.keys import Key
from planward.worker.executor import Executor
from support.deployment import send
from support.processes import RedisServer, until


@pytest.fixture
def connection(site):
    """A worker's, since only those share."""
    site.start(workers=0)
    with closing(Journals(site.redis.url, float("inf"))) as connection:
        connection.execute_batch(Batch(counts=1))
        yield connection


def calls(site):
    stats = site.redis.client.info("commandstats")
    return {name.removeprefix("cmdstat_"): one["calls"] for name, one in stats.items() if "config" not in name}


def appending(name, *more_writes, **fields):
    return Batch(writes=[("RPUSH", Key(name), "entry"), *more_writes], counts=1, can_share=True, **fields)


def together(connection, batches, meanwhile=lambda: None, first_by=None):
    """Commit them in this order, as threads do that come while another commit is in flight."""
    grouping, in_flight, answered = connection._sockets.commits, threading.Event(), threading.Event()

    def commit(batch):
        try:
            return (first_by if first_by and batch is batches[0] else connection).execute_batch(batch)
        except (PlanwardError, UnicodeError) as error:
            return error

    with ThreadPoolExecutor(len(batches) + 1) as threads:
        threads.submit(grouping.ask, None, None, lambda _: (in_flight.set(), answered.wait(30)))
        assert in_flight.wait(30)
        results = []
        for batch in batches:
            results.append(threads.submit(commit, batch))
            until(lambda: (group := grouping._forming.get(None)) and len(group.questions) == len(results))
        meanwhile()
        answered.set()
        return [result.result(30) for result in results]


@pytest.mark.parametrize(("executor", "most"), [("celery", 24), ("inline", 11)])
def test_a_step_with_nothing_to_share_costs_few_commands(site, bank, monkeypatch, executor, most):
    site.start(workers=0, lease="1h")  # so that no loop runs meanwhile
    for name in ("BANK_URL", "BANK_TOKEN"):
        monkeypatch.setenv(name, site.env[name])
    monkeypatch.setattr(health, "_MEASURE_EVERY", 3600)
    monkeypatch.setattr("planward.store.redis.connection.CLOCK_SLACK", 3600)

    def cost(steps):
        site.redis.client.config_resetstat()
        plan_id = site.submit(*(send(f"t{steps}-{n}") for n in range(steps)))
        while raw := site.redis.client.rpop(keys.STEPS_QUEUE):
            job = read_wake_up(raw.encode()).body[0][1]
            if executor == "inline":
                worker.run_inline(plan_id, job)
            elif job:
                worker.step(plan_id, job, lambda tx, ready: envelopes.step(plan_id, ready, "bank.send", tx.now))
            else:
                worker.dispatch(plan_id, job)
        counted = calls(site)
        assert site.client.status(plan_id).status == "success"
        return sum(counted.values()) - counted.get("info", 0)  # that one goes by the clock

    with closing(Executor(load_config(site.folder / "planward.yaml"), site.redis.url, Observer())) as worker:
        cost(1)
        assert round((cost(50) - cost(10)) / 40) <= most


def test_commits_share_one_script_and_one_write_of_each_timer_set_and_queue(site, connection):
    writes = [[("SCORE", keys.TIMERS, f"t{n}", n), ("PUSH", Key("queue"), n)] for n in range(8)]
    batches = [appending(f"j{n}", *writes[n], strings={Key("s"): None}) for n in range(8)]
    site.redis.client.config_resetstat()
    assert together(connection, batches) == [True] * 8
    counted = calls(site)
    counted.pop("info", None)
    assert counted == {"rpush": 8} | dict.fromkeys(("evalsha", "time", "mget", "mset", "zadd", "lpush"), 1)
    assert site.redis.client.lrange("queue", 0, -1) == list("76543210")
    assert batches[0].mark.commits == 9


def test_a_commit_conflicts_with_an_earlier_one_in_its_script(site, connection):
    batches = [appending(name, ("SET", Key("s"), name), strings={Key("s"): None}) for name in "ab"]
    batches += [appending("j"), appending("j", ("PUSH", Key("queue"), "the loser's")), appending("c")]
    for batch in batches[2:4]:
        batch.expect(None, "TAIL", Key("j"), 0)
    assert together(connection, batches) == [True, False, True, False, True]
    assert [batch.strings_held for batch in batches] == [True, False, True, True, True]
    store = site.redis.client
    assert (store.get("s"), store.llen("j"), store.exists("b", "queue")) == ("a", 1, 0)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("mistake", ["guard", "first write", "later write", "message"])
def test_an_error_is_only_that_of_its_own_commit(site, connection, place, mistake):
    site.redis.client.set("spoiled", "not a list")
    bad = {
        "guard": partial(appending, "j", guards=[("", ("TAIL", Key("spoiled"), 0))]),
        "first write": partial(appending, "spoiled"),
        "later write": partial(appending, "j", ("RPUSH", Key("spoiled"), 1)),
        "message": partial(appending, "j", ("PUSH", Key("spoiled"), 1)),
    }[mistake]()
    batches = [appending(name, ("SCORE", keys.TIMERS, name, 5), ("PUSH", Key("queue"), name)) for name in "ab"]
    batches.insert(place, bad)
    results = together(connection, batches)
    assert "WRONGTYPE" in results.pop(place).message and results == [True, True]
    assert sorted(site.redis.client.lrange("queue", 0, -1)) == sorted(site.timers(DUE)) == ["a", "b"]


@pytest.mark.parametrize("place", [0, 1])
def test_a_commit_that_cannot_be_encoded_fails_no_other(site, connection, place):
    batches = [appending("a"), appending("b")]
    batches.insert(place, appending("j", ("SET", Key("s"), "\ud800")))
    results = together(connection, batches)
    assert isinstance(results.pop(place), UnicodeError) and results == [True, True]
    assert [site.redis.client.llen(name) for name in "abj"] == [1, 1, 0]


@pytest.mark.parametrize("route", [None, "billing"])
def test_a_queue_whose_key_has_another_type_cuts_no_commit_short(site, connection, route):
    store, queue, batch = site.redis.client, keys.steps_queue(route), appending("j")
    store.set(queue, "not a list")
    for job in "ab":
        turns.write_wake_up(batch, "p", job, envelopes.dispatch("p", job, connection.now()), route)
    batch.write("SET", Key("record"), "written")
    turns.write_feed(batch, [route], connection.gauge.memory())
    results = together(connection, [appending("other"), batch])
    assert store.zrange(keys.timers(route), *WAITING.between(), byscore=True) == ["a p", "b p"]
    assert (store.get("record"), results) == ("written", [True, True])
    store.delete(queue)
    timers.feed(connection, [route])
    assert [read_wake_up(raw.encode()).body[0][1] for raw in store.rpop(queue, 9)] == ["a", "b"]


def test_a_commit_counts_the_replicas_whichever_connection_sends_its_script(site, connection, tmp_path, monkeypatch):
    monkeypatch.setattr("planward.store.redis.connection._REPLICAS_KNOWN_FOR", 3600)
    site.redis.client.config_set("repl-diskless-sync-delay", 0)
    (folder := tmp_path / "replica").mkdir()
    replica = RedisServer(folder)
    try:
        replica.client.replicaof("127.0.0.1", site.redis.port)
        until(lambda: site.redis.client.info("replication").get("slave0", {}).get("state") == "online")
        online_at = connection.now()
        until(lambda: connection.now() > online_at + 0.02)
        with closing(Journals(site.redis.url, float("inf"))) as maintenance:
            assert (
                together(connection, [appending("schedule"), appending("intent")], first_by=maintenance) == [True] * 2
            )
        assert connection.count_replicas() == 1
    finally:
        replica.crash()


def test_a_lost_reply_to_a_shared_script_repeats_none_of_its_commits(site, connection, monkeypatch):
    evaluate = "planward.store.redis.connection._evaluate"

    def lose_reply(*arguments, **options):
        monkeypatch.setattr(evaluate, _evaluate)
        _evaluate(*arguments, **options)
        raise redis.TimeoutError

    def first_entry(name):
        writes = [("ENTRY", Key(name), 0, "", "entry", keys.head(name), 1), ("PUSH", Key("queue"), name)]
        return Batch(strings={keys.head(name): ANY}, writes=writes, counts=1, can_share=True)

    batches = [first_entry(name) for name in "abc"]
    results = together(connection, batches, lambda: monkeypatch.setattr(evaluate, lose_reply))
    assert results == [False] * 3 and [batch.mark.commits for batch in batches] == [4] * 3
    assert [site.redis.client.llen(name) for name in ("a", "b", "c", "queue")] == [1, 1, 1, 3]


def test_a_large_commit_and_a_renewal_wait_for_no_other(site, connection):
    def others():
        assert connection.execute_batch(appending("large", ("SET", Key("value"), "x" * 100_000)))
        timers.renew_leases(connection, ["token"], 1)

    assert together(connection, [appending("small")], others) == [True]


def test_an_urgent_commit_gets_no_other_into_a_full_redis(site, connection):
    store = site.redis.client
    store.config_set("maxmemory", 1)
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(together, connection, [appending("outcome", urgent=True), appending("intent")])
        try:
            until(lambda: store.exists("outcome"))
            refused = store.info("stats")["total_error_replies"]
            until(lambda: store.info("stats")["total_error_replies"] > refused)
            assert not store.exists("intent")
        finally:
            store.config_set("maxmemory", 0)
        assert results.result(30) == [True, True]


@pytest.mark.parametrize("change", ["grown", "shortened", "deleted", "replaced"])
def test_a_journal_that_has_changed_behind_its_cached_head_takes_no_entry(site, connection, change):
    """As when a worker of release 1, which knows nothing of the head, thaws and records an outcome."""
    store, journal, head = site.redis.client, Key("journal"), Key("head")

    def append(length, last_entry, entry):
        writes = [("ENTRY", journal, length, last_entry, entry, head, 1), ("PUSH", Key("queue"), entry)]
        return connection.execute_batch(Batch(strings={head: ANY}, writes=writes, counts=1))

    assert append(0, "", "first") and append(1, "first", "second")
    commands = {"grown": ("RPUSH", journal, "third"), "deleted": ("DEL", journal)}
    store.execute_command(*commands.get(change, ("RPOP", journal)))
    if change == "replaced":
        assert append(1, "first", "another")
    before = store.lrange(journal, 0, -1), store.llen("queue"), connection.epochs()
    assert not append(2, "second", "late")
    assert (store.lrange(journal, 0, -1), store.llen("queue"), connection.epochs()) == before
    assert append(len(before[0]), store.lindex(journal, -1) or "", "caught up")


def epoch_of(connection):
    connection.execute_batch(batch := Batch(counts=1))
    return batch.mark.epoch


def test_a_new_socket_trusts_no_earlier_check_of_the_server(site, connection):
    for _ in range(10):
        before = epoch_of(connection)
        site.redis.client.client_kill_filter(_type="normal")
        site.redis.client.config_resetstat()
        assert epoch_of(connection) == before and calls(site)["info"] == 1


def test_a_server_that_is_replaced_behind_an_open_socket_is_noticed(site, connection):
    before, checked_at = epoch_of(connection), connection.now()
    site.redis.client.replicaof("127.0.0.1", site.redis.port)  # of itself, which never syncs
    site.redis.client.replicaof("NO", "ONE")
    until(lambda: connection.now() > checked_at + 0.02)
    assert (after := epoch_of(connection)) != before
    assert {name: epoch.commits for name, epoch in connection.epochs()[1].items()} == {before: 2, after: 1}


def test_a_flush_is_noticed_by_the_next_commit(site, connection):
    before = epoch_of(connection)
    site.redis.client.flushall()
    assert epoch_of(connection) != before


def test_the_timers_and_leases_of_format_1_are_kept(site, connection):
    store, now = site.redis.client, round(connection.now())
    store.sadd(keys.ROUTES, "billing")
    store.zadd(keys.TIMERS, {"asleep p": DUE.score(now + 60), "a p": SENT.score(now), "new p": STOPPED.score(now)})
    for old, member in {keys.OLD_SENT: "a p", keys.old_sent("billing"): "b p", keys.OLD_STOPPED: "c p"}.items():
        store.zadd(old, {member: now * 1000})
    store.zadd(keys.OLD_LEASES, {"token": now * 1000})
    timers.adopt_old(connection)
    assert site.timers(DUE) == {"asleep p": now + 60, "a p": now, "b p": now, "c p": now}
    assert site.timers(STOPPED) == {"new p": now} and not store.exists(keys.OLD_SENT, keys.OLD_STOPPED)
    store.zadd(keys.OLD_LEASES, {"token": (now + 9) * 1000})  # a worker of release 1 thaws
    assert connection.lease_end_and_recovery("token")[0] == now + 9
