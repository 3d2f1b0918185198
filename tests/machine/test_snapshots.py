"""A snapshot and the entries after it give the state that a full replay gives, at a cost that no length raises."""

from collections import Counter
from dataclasses import fields
from random import Random

import pytest

from planward import PlanwardError
from planward.machine import job
from planward.machine.effects import attempt
from planward.machine.state import PlanState
from planward.store import reading, snapshots
from planward.store.reading import Reader
from planward.store.snapshots import packing, records
from support.approving import ApprovingSimulation
from support.rewinding import RewindingSimulation
from support.rig import LEASE, Rig, gate_with, step, undo_with
from support.simulation import Simulation


@pytest.fixture
def often(monkeypatch):
    """Every plan has snapshots, a few entries apart, and each reader that is behind goes to one."""
    for name, value in {"EVERY": 600, "LONG": 0, "FAR": 2}.items():
        monkeypatch.setattr(snapshots, name, value)
    monkeypatch.setattr(records, "_PAGE", 2)


def from_snapshot(store, plan="p"):
    (reader := Reader(store, plan, uses_snapshots=True)).catch_up()
    return reader


def replayed(store, plan="p"):
    (reader := Reader(store, plan)).catch_up()
    return reader


def shape(graph):
    return list(graph.steps), graph.outputs, dict(graph.needs), dict(graph.followers), graph.waits, graph.handlers


def assert_same(one, other):
    """Also in what `==` leaves out, and in the classes of records, which tuples do not compare."""
    assert one.state == other.state and shape(one.state.graph) == shape(other.state.graph)
    for mine, theirs in zip(one.state.jobs, other.state.jobs, strict=True):
        assert not mine.group or shape(mine.group.graph) == shape(theirs.group.graph)
        assert list(map(type, mine.request + mine.calls)) == list(map(type, theirs.request + theirs.calls))
    assert (one.position, one.last_entry, one.at) == (other.position, other.last_entry, other.at)


def simulate(kind, seeds):
    """Its workers decide on states from snapshots too. Returns how many such states were compared."""
    compared = 0

    class Comparing(kind):
        def check(self):
            nonlocal compared
            super().check()
            store = self.rig.store
            for plan in self.rig.states:
                if store.snapshots[plan] and seen.get(plan) != (last := store.journals[plan][-1]):
                    seen[plan], compared = last, compared + 1
                    assert_same(from_snapshot(store, plan), replayed(store, plan))

    for seed in seeds:
        seen = {}
        Comparing(Random(seed)).run()
    return compared


@pytest.mark.timeout(0)
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.slow)], ids=["few", "more"])
@pytest.mark.parametrize("kind", [Simulation, RewindingSimulation, ApprovingSimulation])
def test_a_snapshot_and_its_tail_equal_a_full_replay(often, kind, seeds):
    assert simulate(kind, seeds) > len(seeds)


def test_the_comparison_notices_a_field_that_is_not_carried(often, monkeypatch):
    monkeypatch.setattr(records, "_IN_THE_HEAD", [name for name in records._IN_THE_HEAD if name != "writes_settled"])
    with pytest.raises(AssertionError):
        simulate(Simulation, range(20))


def test_only_graphs_are_left_out_of_the_comparison():
    left_out = {(cls, one.name) for cls in packing._RECORDS for one in fields_of(cls) if not one.compare}
    assert left_out == {(PlanState, "graph"), (job.Group, "graph")}
    assert vars(records._StoredGraph(None, [], None)).keys() == {
        *("steps", "outputs", "procedure", "needs", "followers", "_positions", "_groups")
    }, "A snapshot must carry a graph's new attribute, and `shape` compare it."


def fields_of(cls):
    return () if issubclass(cls, tuple) else fields(cls)


def plain(count):
    return [step(f"s{n}") for n in range(count)]


def items(count):
    return [step("each", for_each=list(range(count)), args={"ref": "r${item}"})]


def half_way(steps, calls):
    (rig := Rig()).submit(*steps)
    rig.play(*["success"] * calls)
    return rig


def test_a_short_plan_has_no_snapshot_and_looks_for_none(monkeypatch):
    (rig := Rig()).submit(*plain(40))
    monkeypatch.setattr(rig.store, "newest_records", None)
    for _ in range(40):
        rig.start_worker()
        rig.play("success")
    assert rig.status().status == "success" and not rig.store.snapshots


@pytest.mark.parametrize("steps", [plain, items])
def test_a_worker_new_to_a_long_plan_reads_little_of_it(steps, monkeypatch):
    rig, counts = half_way(steps(340), 150), Counter()

    def counting(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: counts.update([name]) or real(*args))

    counting(reading, "read_entry"), counting(rig.store, "newest_records"), counting(rig.store, "records_under")
    counting(records.Step, "model_validate")
    rig.start_worker()
    rig.play("success")
    assert counts["read_entry"] < 60 and counts["model_validate"] < 30 and 0 < counts["newest_records"] < 20
    assert not counts["records_under"]

    rig.play(*["success"] * 189)
    assert rig.status().status == "success" and rig.states["p"] == rig.refold()[0]


@pytest.mark.parametrize("steps", [plain, items])
def test_each_snapshot_after_the_first_writes_only_what_has_changed(steps):
    rig = half_way(steps(340), 250)
    written = Counter(record.position for record in rig.store.records_under("p", ""))
    first, *later = (written[position] for position in sorted(written))
    assert first > 20 and len(later) > 5 and max(later) < 50


def test_a_second_worker_that_has_replayed_the_plan_also_writes_only_what_has_changed(monkeypatch):
    rig = half_way(items(340), 150)
    second = Reader(rig.store, "p", uses_snapshots=True)
    monkeypatch.setattr(records, "touched_jobs", None)

    def second_comes_first():
        with monkeypatch.context() as first_is_busy:
            first_is_busy.setattr(Reader, "keep_a_snapshot", lambda _: None)
            rig.play(*["success"] * 30)
        second.catch_up(second.fetch())
        second.keep_a_snapshot()

    second_comes_first()
    rig.play(*["success"] * 30)
    second_comes_first()
    assert max(record.position for record in rig.store.records_under("p", "")) == second.position
    assert_same(from_snapshot(rig.store), replayed(rig.store))


def test_snapshots_do_not_bring_a_plan_to_its_stored_size():
    rig = half_way(plain(400), 60)
    rig.gate = gate_with(limits={"stored_size": replayed(rig.store).stored_size + 5000})
    rig.start_worker()
    assert rig.store.snapshots["p"] and rig.next_call().job == "s60"


def test_a_job_that_is_large_and_keeps_changing_does_not_outgrow_the_journal(often):
    def size_of_snapshots():
        return sum(len(record.text) for record in rig.store.records_under("p", ""))

    each = step("e" * 150, for_each=list(range(40)), args={"ref": "r${item}"}, parallel=1)
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit({"step_id": "group", "steps": [each, step("last", "t.read")], "on_failure": "rollback"})
    rig.play(*["success"] * 40, "rejected")
    snapshots_before, journal_before = size_of_snapshots(), replayed(rig.store).stored_size
    rig.play(*["success"] * 39)
    assert len(rig.states["p"].jobs["group"].group.undo_order) == 40  # all in the group's one record
    assert size_of_snapshots() - snapshots_before < 3 * (replayed(rig.store).stored_size - journal_before)


def fail_once(monkeypatch, store, name):
    real = getattr(store, name)

    def fail(*args):
        monkeypatch.setattr(store, name, real)
        raise PlanwardError("store_unavailable", "Redis cannot be used.")

    monkeypatch.setattr(store, name, fail)


def test_a_cancel_stays_in_the_inbox_if_a_job_cannot_be_read(monkeypatch):
    rig = half_way(plain(400), 60)
    rig.start_worker()
    rig.play("success")
    rig.post("cancel")
    fail_once(monkeypatch, rig.store, "newest_records")
    with pytest.raises(PlanwardError, match="cannot be used"):
        rig.wake(job.PLAN)
    assert rig.next_call() is None and rig.status().status == "cancelled"


def test_a_job_is_read_as_it_was_however_many_snapshots_have_followed():
    rig = half_way(plain(400), 60)
    early, expected = from_snapshot(rig.store), replayed(rig.store)
    rig.play(*["success"] * 60)
    rig.steer("cancel")
    assert_same(early, expected)


def test_a_snapshot_of_another_journal_is_ignored_and_replaced():
    rig, other = half_way(plain(400), 60), half_way([step(f"t{n}") for n in range(400)], 50)
    rig.store.snapshots["p"] = other.store.snapshots["p"]
    assert_same(from_snapshot(rig.store), replayed(rig.store))
    rig.start_worker()
    rig.play("success")
    names = {record.name.partition("job:")[2][:1] for record in rig.store.records_under("p", "")}
    assert names == {"", "s"}
    assert_same(from_snapshot(rig.store), replayed(rig.store))


def test_another_releases_snapshot_is_ignored_and_left_alone(monkeypatch):
    rig = half_way(plain(400), 60)
    theirs = rig.store.records_under("p", "")
    monkeypatch.setattr(snapshots, "layout", lambda: "newer")
    assert type(from_snapshot(rig.store).state.plan.steps) is list
    rig.start_worker()
    rig.play("success")
    assert rig.store.records_under("p", packing.layout()) == theirs and rig.store.records_under("p", "newer")


def test_a_write_is_not_made_again_if_the_snapshot_goes_while_it_is_in_use():
    rig = half_way(plain(400), 60)
    rig.start_worker()
    rig.play("success")
    rig.store.snapshots.clear()
    assert rig.wake("s3") is None and rig.states["p"].jobs["s3"].ending == "success"
    rig.play(*["success"] * 40)
    assert rig.store.snapshots["p"]
    assert_same(from_snapshot(rig.store), replayed(rig.store))


def test_a_worker_starts_again_if_the_store_goes_back_to_before_its_snapshot():
    rig = half_way(plain(400), 5)
    backup = rig.store.backup()
    rig.play(*["success"] * 55)
    journal = rig.start_worker()
    rig.play("success")
    rig.store.restart(backup)

    def begin_from_the_cache():
        def begin(tx):
            return tx.state.jobs["s7"].ending or attempt.begin(tx, "s7", rig.gate, "token", LEASE)

        return journal.decide("p", begin, is_current=lambda state: bool(state.jobs["s7"]))

    with pytest.raises(PlanwardError, match="has lost a part"):
        begin_from_the_cache()
    assert begin_from_the_cache() is None


def test_a_store_that_is_short_of_room_gets_no_snapshot(monkeypatch):
    (rig := Rig()).submit(*plain(400))
    monkeypatch.setattr(rig.store, "refusal_of_plans", lambda: "Redis is full")
    rig.play(*["success"] * 60)
    assert not rig.store.snapshots["p"]
