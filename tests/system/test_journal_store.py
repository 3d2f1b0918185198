"""What every `JournalStore` must do. The machine's tests run on the one in memory, so it must behave as Redis does."""

import json
from contextlib import closing, nullcontext
from dataclasses import asdict, replace

import pytest

from planward import PlanwardError
from planward.contracts.soundness import parse_plan
from planward.machine.plan import commands
from planward.store.interface import Mark, ReadSet, Record, Tombstone
from planward.store.journal import Journal
from planward.store.reading import Lookups, Reader
from planward.store.redis import keys
from planward.store.redis.journals import Journals
from planward.store.witness import Witness
from support.memory_store import MemoryStore
from support.processes import RedisServer
from support.rig import Rig, step

PLAN = parse_plan({"steps": [step("a")]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.crash()


@pytest.fixture(params=["redis", "memory"])
def store(request, server):
    server.client.flushall()
    with closing(Journals(server.url, 5)) as on_redis:
        store = on_redis if request.param == "redis" else MemoryStore()
        assert Journal(store).submit("p", PLAN, None)
        yield store


def hold(tx):
    commands.hold(tx, "ida", None)


def test_a_value_that_is_there_already_is_not_counted_again(store):
    def keep(tx):
        return [tx.keep({"n": n, "text": "é" * 5000}) for n in range(3)]

    before = store.tail("p", 0).value_bytes
    names = Journal(store).decide("p", keep)
    assert 10_000 < (added := store.tail("p", 0).value_bytes - before) < 10_400
    Journal(store).decide("p", keep)
    assert store.tail("p", 0).value_bytes == before + added
    assert Reader(store, "p").values(names) == {name: {"n": n, "text": "é" * 5000} for n, name in enumerate(names)}


def test_records_have_versions_and_are_added_only_after_the_newest_and_to_their_own_journal(store):
    Journal(store).decide("p", hold)
    one, two = store.tail("p", 0).entries
    first = [Record("job:a", 1, "é 1"), Record("job:a[0]", 1, "x"), Record("job:", 1, "y"), Record("label", 1, "1")]
    second = [Record("job:a", 2, "é 2"), Record("label", 2, "2")]
    assert not store.add_records("p", two, first, None, afresh=False)
    assert not store.add_records("p", two, second, first[-1], afresh=False)
    assert store.add_records("p", one, first, None, afresh=False)
    assert not store.add_records("p", two, second, None, afresh=False)
    assert store.add_records("p", two, second, first[-1], afresh=False)
    assert not store.add_records("p", two, second, first[-1], afresh=False)

    found = [store.newest_records("p", ["job:a", "job:", "job:b"], position) for position in (0, 1, 2, 10)]
    assert found == [[None] * 3, [first[0], first[2], None], *[[second[0], first[2], None]] * 2]
    assert store.records_under("p", "job:") == [first[2], first[0], second[0], first[1]]
    assert store.add_records("p", one, first[2:], second[-1], afresh=True)
    assert store.records_under("p", "") == first[2:] and store.tail("p", 0, 1).entries == [one]


def test_a_tail_is_the_entries_from_an_index_on(store):
    Journal(store).decide("p", hold)
    entries, now, _ = store.tail("p", 0)
    assert [store.tail("p", start)[0] for start in (1, 2)] == [entries[1:], []]
    assert (len(entries), store.tail("other", 0)[0]) == (2, []) and now >= json.loads(entries[-1])[1]


def test_a_plan_is_stored_once_and_its_id_takes_no_other(store):
    assert not Journal(store).submit("p", PLAN, None)
    with pytest.raises(PlanwardError, match="other content"):
        Journal(store).submit("p", parse_plan({"steps": [step("b")]}), None)
    assert len(store.tail("p", 0)[0]) == 1


def test_a_tombstone_keeps_an_id_taken(store, server):
    gone = Tombstone(Reader(store, "p").state_or_tombstone().content, None, None, "success", 1, None, "n", ())
    if isinstance(store, MemoryStore):
        store.tombstones["old"] = gone
    else:
        server.client.set(keys.tombstone("old"), json.dumps(asdict(gone)))
    assert not Journal(store).submit("old", PLAN, None)
    assert (store.tombstone("old"), store.tombstone("p"), store.tail("old", 0)[0]) == (gone, None, [])


def test_data_shared_values_and_leases_come_back_until_they_are_removed(store):
    def write(tx, shared, until):
        tx.share("s", shared)
        tx.leases["token"] = until
        return tx.keep({"é": [1.5, None]})

    name = Journal(store).decide("p", lambda tx: write(tx, {"n": 1}, 2000.5))
    text, missing = store.values("p", [name, "none"])
    assert (json.loads(text), missing, store.values("other", [name])) == ({"é": [1.5, None]}, None, [None])
    assert store.shared_values(["s", "none"]) == ['{"n":1}', None]
    assert store.lease_end_and_recovery("token") == (2000.5, None)
    Journal(store).decide("p", lambda tx: write(tx, None, None))
    assert (store.shared_values(["s"]), store.lease_end_and_recovery("token")) == ([None], (0, None))


def test_a_commit_compares_all_that_was_read(store):
    [entry], now, _ = store.tail("p", 0)
    reads = ReadSet("p", 1, entry, {"s": None})
    stale = [
        {"length": 2},
        {"last_entry": "x"},
        {"shared": {"s": "1"}},
        *({"estimated_now": now + n} for n in (-9, 99)),
    ]
    assert store.commit(reads, None)
    assert not any(store.commit(replace(reads, **change), None) for change in stale)


@pytest.mark.parametrize("refuses", [False, True], ids=["waits", "refuses"])
def test_a_decision_that_may_write_and_makes_no_entry_runs_once(store, refuses):
    witness, runs = Witness(store, "worker", 10, pause=0), []
    journal = Journal(store, observe=witness.committed, witness=witness)
    while witness.look(journal):
        pass

    def decision(tx):
        runs.append(tx.world.may_write())
        if len(runs) > 1:
            pytest.fail("It conflicted, and nothing had changed.")
        if refuses:
            raise LookupError
        tx.timers["a"] = tx.now + 1

    with pytest.raises(LookupError) if refuses else nullcontext():
        journal.decide("p", decision)
    assert runs == [True]


def test_a_commit_with_no_entry_compares_where_the_store_is(store):
    epoch, epochs = store.epochs()
    reads, commits = Lookups(Reader(store, "p").up_to(1)).reads, epochs[epoch].commits
    marks = [Mark(epoch, commits), Mark(epoch, commits + 1), Mark("another", 0)]
    assert [store.commit(replace(reads, at_least=mark), None) for mark in marks] == [True, False, False]
    assert store.epochs() == (epoch, epochs)


def test_a_decision_that_loses_writes_nothing_and_runs_again(store):
    def count(tx):
        if (seen := tx.shared("count")) is None:
            tx.share("from the loser", True)
            Journal(store).decide("p", lambda other: other.share("count", 10))
        tx.share("count", (seen or 0) + 1)

    Journal(store).decide("p", count)
    assert store.shared_values(["count", "from the loser"]) == ["11", None]


def test_a_commit_that_is_sent_twice_counts_once(store, monkeypatch):
    commit, observed = store.commit, []
    monkeypatch.setattr(store, "commit", lambda *asked: commit(*asked) and commit(*asked))
    assert Journal(store, observe=observed.append).decide("p", lambda tx: hold(tx) or len(tx.events))
    assert (len(observed), len(store.tail("p", 0)[0])) == (1, 2)


def test_of_two_workers_that_race_for_a_step_one_gets_the_call():
    rig, calls = Rig(), []
    rig.submit(step("a"))
    rig.before_next_commit(lambda: calls.append(rig.wake("a")))
    assert rig.wake("a") is None and calls[0]


def test_a_worker_that_loses_the_reply_to_its_intent_still_gets_the_call():
    rig, calls = Rig(), []
    rig.submit(step("a"))
    rig.lose_next_reply(meanwhile=lambda: calls.append(rig.wake("a")))
    assert rig.wake("a") and calls == [None]
    assert rig.refold()[0] == rig.states["p"]
