"""The order in which wake-ups reach a queue. The test is the only worker, so that order is exact."""

import json
from collections import Counter
from contextlib import closing
from itertools import islice
from random import Random

import pytest

from planward import envelopes
from planward.observe.observer import Observer
from planward.settings import load_config
from planward.store.redis import health, keys, queries, timers, turns
from planward.store.redis.bands import SENT
from planward.store.redis.connection import Batch
from planward.worker.executor import Executor
from planward.worker.maintenance.heartbeat import Heartbeat

ECHO = {"tool": "py.echo"}


def each(count, **fields):
    return ECHO | {"for_each": list(range(count)), "parallel": count, **fields}


class Worker:
    def __init__(self, site, monkeypatch, **config):
        site.start(workers=0, **config)
        for name in ("BANK_URL", "BANK_TOKEN"):
            monkeypatch.setenv(name, site.env[name])
        configuration = load_config(site.folder / "planward.yaml")
        Heartbeat(site.connection, configuration, lambda: None).membership.join(site.connection)
        self.site, self.executor = site, Executor(configuration, site.redis.url, Observer(), alone=True)

    def calls(self, route=None):
        """Work off a queue, and give the plan of each step."""
        while raw := self.site.redis.client.rpop(keys.steps_queue(route)):
            message = json.loads(raw)
            plan_id, job = json.loads(message["body"])[0]
            if message["headers"]["task"] == envelopes.DISPATCH:
                self.executor.dispatch(plan_id, job)
            else:
                self.executor.step(plan_id, job, envelopes.wake)
                yield plan_id

    def count(self, calls):
        return Counter(plan_id.partition("-")[0] for plan_id in islice(self.calls(), calls))

    def submit(self, name, count, *steps, **fields):
        for number in range(count):
            self.site.submit(*steps or [ECHO], plan_id=f"{name}-{number}", **fields)

    def close(self):
        self.executor.close()


@pytest.fixture
def worker(site, monkeypatch):
    with closing(Worker(site, monkeypatch)) as worker:
        yield worker


def assert_nothing_is_left(site):
    assert not site.redis.client.exists(keys.turns(None), keys.TIMERS, keys.SHARES, keys.BACKLOG)
    assert not site.redis.client.keys(keys.head("*"))


def test_a_backlog_waits_in_the_store_and_starts_in_its_order(site, worker):
    worker.submit("a", 30)
    assert site.redis.client.llen(keys.STEPS_QUEUE) == turns.ROOM
    assert timers.waiting(site.connection, None) == (30, pytest.approx(site.connection.now(), abs=60))
    assert list(worker.calls()) == [f"a-{number}" for number in range(30)]
    assert_nothing_is_left(site)


@pytest.mark.parametrize(
    ("bulk", "urgent"),
    [
        ({"count": 80, "tenant": "acme"}, {"tenant": "beta"}),
        ({"count": 80, "tenant": "acme", "priority": "high"}, {"tenant": "beta", "priority": "low"}),
        ({"count": 80}, {"priority": "high"}),
        ({"count": 1, "steps": [each(80)]}, {}),
    ],
)
@pytest.mark.slow
def test_a_small_plan_waits_only_for_what_is_on_the_queue(site, worker, bulk, urgent):
    worker.submit("bulk", bulk.pop("count"), *bulk.pop("steps", ()), **bulk)
    worker.count(5)
    worker.submit("urgent", 1, **urgent)
    assert list(worker.calls()).index("urgent-0") <= 2 * turns.ROOM + 2
    assert_nothing_is_left(site)


@pytest.mark.slow
def test_tenants_get_equal_numbers_of_calls_however_they_write_their_plans(worker):
    worker.submit("small", 70, tenant="small")
    worker.submit("wide", 1, each(70), tenant="wide")
    worker.submit("long", 20, *[ECHO] * 5, tenant="long")
    for priority in ("high", "normal", "low"):
        worker.submit(f"mixed-{priority}", 25, tenant="mixed", priority=priority)
    worker.count(30)
    calls = worker.count(160)
    assert len(calls) == 4 and all(36 <= count <= 44 for count in calls.values()), calls


def test_more_tenants_than_a_commit_reads_at_once_take_turns_too(site, worker):
    for tenant in range(30):
        worker.submit(f"t{tenant}", 6, tenant=f"t{tenant}")
    calls = worker.count(90)
    assert len(calls) == 30 and sorted(calls.values())[-3] <= 4, calls  # the first two found the queue empty
    assert set((calls + worker.count(100)).values()) == {6}
    assert_nothing_is_left(site)


@pytest.mark.parametrize("tenants", [1, 3, 40])
def test_wake_ups_that_come_and_go_in_one_script_are_each_sent_once_and_in_their_plans_order(site, tenants):
    """A script keeps its changes to the tree until its end, and knows only a part of a large one."""
    site.start(workers=0)
    chance, sent, received = Random(tenants), [], []

    def commit(wake_ups):
        batch = Batch()
        for _ in range(wake_ups):
            share = f"/01{chance.randrange(tenants)}/{chance.choice(['01', '04'])}"
            sent.append((f"{share}-{chance.randrange(6)}", f"{len(sent):04}"))
            turns.write_wake_up(batch, *sent[-1], envelopes.dispatch(*sent[-1], 1), None, share)
        batch.write("FEED", *turns._keys_of(None), room := chance.randrange(1, 30), room, keys.turns(None), keys.TIMERS)
        site.connection.execute_batch(batch)
        taken = site.redis.client.rpop(keys.STEPS_QUEUE, 30) or []
        received.extend(tuple(json.loads(json.loads(raw)["body"])[0]) for raw in taken)
        return taken

    for most in (10, 60, 10):
        for _ in range(30):
            commit(chance.randrange(most))
    while commit(0):
        pass
    assert sorted(received, key=lambda one: one[0]) == sorted(sent)
    assert not site.redis.client.exists(keys.turns(None)) and len(site.timers(SENT)) == len(sent)


def test_low_priority_is_slowed_and_never_starved(worker):
    for priority, count in (("high", 110), ("normal", 30), ("low", 10)):
        worker.submit(priority, count, priority=priority)
    worker.count(21)
    assert worker.count(84) == {"high": 64, "normal": 16, "low": 4}


def test_few_plans_are_under_way_at_a_time(worker):
    worker.submit("a", 100, ECHO, ECHO, ECHO)
    made = Counter(islice(worker.calls(), 150))
    assert sum(count < 3 for count in made.values()) <= 2 * turns.ROOM


def test_timers_that_fall_due_together_take_turns_too(site, worker):
    worker.submit("bulk", 60, {"sleep": "1h"}, ECHO, tenant="acme")
    worker.submit("urgent", 1, {"sleep": "61m"}, ECHO, tenant="beta")
    list(worker.calls())
    site.connection.skew = worker.executor.connection.skew = 7200
    while not timers.wake_due(site.connection):
        pass
    assert list(worker.calls()).index("urgent-0") <= turns.ROOM + 2


def test_plans_that_were_cancelled_while_they_waited_get_no_wake_up(site, worker):
    worker.submit("a", 40)
    for number in range(turns.ROOM, 39):
        site.client.cancel(f"a-{number}", by="olga")
    assert timers.waiting(site.connection, None)[0] <= 40
    assert list(worker.calls()) == [*(f"a-{number}" for number in range(turns.ROOM)), "a-39"]
    assert_nothing_is_left(site)


def test_a_wake_up_that_waits_for_its_turn_is_not_lost_and_one_that_was_taken_is(site, worker):
    worker.submit('a\n\t/ "planward_sent":1', 20)
    site.connection.skew = 600
    assert timers.resend_lost(site.connection, older_than=5) == 0
    site.redis.client.delete(keys.STEPS_QUEUE)
    assert timers.resend_lost(site.connection, older_than=5) == turns.ROOM
    assert len(set(worker.calls())) == 20


def test_a_queue_that_ran_dry_is_topped_up_with_no_commit(site, worker):
    worker.submit("a", 20)
    site.redis.client.delete(keys.STEPS_QUEUE)
    timers.feed(site.connection, [None])
    assert len(list(worker.calls())) == 20 - turns.ROOM


def test_a_new_plan_waits_for_its_own_queue_only(site, monkeypatch):
    with closing(Worker(site, monkeypatch, tools={"py.context": {"queue": "refunds"}})) as worker:
        worker.submit("bulk", 80)
        worker.submit("urgent", 1, {"tool": "py.context"})
        assert list(worker.calls()).index("urgent-0") <= 2 * turns.ROOM + 2


def test_plans_do_not_start_while_their_own_queue_is_full(site, monkeypatch):
    with closing(Worker(site, monkeypatch, tools={"py.context": {"queue": "billing"}})) as worker:
        site.redis.client.lpush(keys.steps_queue("billing"), *["busy"] * turns.ROOM)
        worker.submit("bulk", 30, {"tool": "py.context"})
        worker.submit("other", 1)
        assert list(worker.calls()) == ["other-0"] and timers.waiting(site.connection, "billing")[0] == 30 + turns.ROOM
        site.redis.client.delete(keys.steps_queue("billing"))
        timers.feed(site.connection, ["billing"])
        assert len(list(worker.calls())) == 30
        assert not site.redis.client.exists(keys.turns("billing"), keys.timers("billing"))


def test_a_plan_whose_turn_never_comes_fails_at_its_deadline(site, monkeypatch):
    with closing(Worker(site, monkeypatch, tools={"py.context": {"queue": "billing"}})) as worker:
        site.redis.client.lpush(keys.steps_queue("billing"), *["busy"] * turns.ROOM)
        worker.submit("late", 1, {"tool": "py.context"}, deadline="1m")
        site.connection.skew = worker.executor.connection.skew = 61
        timers.wake_due(site.connection)
        assert list(worker.calls()) == [] and site.client.status("late-0").error.kind == "deadline"
        assert not site.redis.client.exists(keys.timers("billing"), keys.BACKLOG)


def test_in_a_full_store_started_plans_go_on_and_new_ones_wait(site, monkeypatch):
    with closing(Worker(site, monkeypatch)) as worker:
        worker.submit("started", 1, each(30))
        worker.count(1)  # the step that leads the items
        worker.submit("new", 30, tenant="beta")
        with monkeypatch.context() as full:
            full.setattr(health.Gauge, "memory", lambda _: health.Memory(used=99, watermark=80, limit=100))
            timers.feed(site.connection, [None])
            full.setattr(type(worker.executor.connection), "has_room_for_calls", lambda _: True)
            assert worker.count(100) == {"started": 30}
        timers.feed(site.connection, [None])
        assert worker.count(100) == {"new": 30}


def test_a_stop_sends_its_wake_up_at_once_to_the_workers_of_release_1(site):
    """They feed no queue, and that wake-up stands in for the timer of the plan's deadline."""
    site.start(workers=0)
    site.redis.client.set(keys.FORMAT, 1)
    site.submit(ECHO, plan_id="p")
    site.redis.client.lpush(keys.STEPS_QUEUE, *["busy"] * turns.ROOM)
    site.client.hold("p", by="olga")
    assert not site.redis.client.exists(keys.turns(None))
    assert json.loads(json.loads(site.redis.client.lindex(keys.STEPS_QUEUE, 0))["body"])[0][0] == "p"


def test_the_backlog_of_a_store_of_release_1_is_counted(site):
    site.start(workers=0)
    site.redis.client.set(keys.FORMAT, 1)
    site.submit(ECHO)
    assert queries.load(site.connection).backlog == 1
