"""What a commit costs Redis, and commits that share a script."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

from planward import PlanwardError, envelopes
from planward.messaging.celery_protocol import read_wake_up
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import health, keys, timers
from planward.store.redis.bands import DUE, SENT, STOPPED
from planward.store.redis.connection import ANY, Batch
from planward.store.redis.journals import Journals
from planward.store.redis.keys import Key
from planward.worker.executor import Executor
from support.deployment import send
from support.processes import until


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


def together(connection, batches, meanwhile=lambda: None):
    """Commit them in this order, as threads do that come while another commit is in flight."""
    grouping, in_flight, answered = connection._sockets.commits, threading.Event(), threading.Event()

    def commit(batch):
        try:
            return connection.execute_batch(batch)
        except PlanwardError as error:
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
