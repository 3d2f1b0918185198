"""What a plan's data takes in the store, and in a process's memory."""

import json
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planward.contracts.controls import Controls
from planward.contracts.values import digest, encode
from planward.machine.plan import commands
from planward.machine.ports import Outcome
from planward.payloads import Redactor
from planward.store import cache, parts, reading
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.tools.declaration import Tool
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from support.rig import Rig, gate_with, step, undo_with

TEXT = "".join(f"línea {n}\n\x1e" for n in range(5000))
RECORDS = [{"id": n, "name": f"customer {n}"} for n in range(2000)]

_LEAVES = st.none() | st.integers() | st.text() | st.text(min_size=1).map(lambda text: text * parts.LARGE)
_VALUES = st.recursive(_LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)


def stored(rig, plan="p"):
    return rig.store.value_bytes[plan] + sum(len(entry.encode()) for entry in rig.journals[plan])


def each(data, count=20, **fields):
    args = {"ref": "r", "n": "${item}", "data": data}
    return step("each", for_each=list(range(count)), args=args, **fields)


def gate_for_data(**limits):
    tool = Tool("t.write", None, input={"properties": {"ref": {}, "n": {}, "data": {}}}, output={"type": "object"})
    return Gate(Registry([tool], {}, []), Redactor(), Controls.model_validate({"limits": limits}), ())


def count_reads(rig, monkeypatch):
    reads = []
    for name in ("tail", "values"):
        read = getattr(rig.store, name)
        monkeypatch.setattr(rig.store, name, lambda *args, read=read: reads.append(args) or read(*args))
    return reads


@given(_VALUES)
def test_a_value_is_read_back_as_the_very_same_text(value):
    texts = parts.split({"name": value})
    assert parts.Joiner(lambda names: list(map(texts.get, names))).read(["name"]) == [encode(value)]


def test_a_small_value_is_stored_as_it_is_and_one_that_has_lost_a_part_is_gone():
    assert parts.split({"name": {"a": [1, "x"]}}) == {"name": '{"a":[1,"x"]}'}
    texts = {"name": parts.split({"name": [TEXT]})["name"]}
    assert parts.Joiner(lambda names: list(map(texts.get, names))).read(["name"]) == [None]


def test_parts_that_differ_only_in_the_order_of_their_keys_keep_it():
    one = {str(n): n for n in range(1000)}
    values = {"a": [one], "b": [dict(reversed(one.items())), 1]}
    texts = parts.split(values)
    assert parts.Joiner(lambda names: list(map(texts.get, names))).read(["a", "b"]) == [*map(encode, values.values())]


@pytest.mark.parametrize("data", [TEXT, RECORDS], ids=["text", "records"])
@pytest.mark.parametrize("source", ["inputs.data", "steps.a.output.data", "steps.a.output"])
@pytest.mark.slow
def test_what_many_items_share_is_stored_once(data, source):
    rig = Rig(gate_for_data())
    rig.submit(step("a"), each(f"${{{source}}}"), inputs={"data": data})
    rig.report(rig.next_call(), "success", output={"data": data})
    calls = rig.play(*["success"] * 20)
    assert rig.status().status == "success"
    assert rig.store.value_bytes["p"] < 1.1 * len(encode(data).encode())
    for call in calls:
        assert call.args["data"] == ({"data": data} if source.endswith("output") else data)
        assert call.intent.args == digest(call.args) and Reader(rig.store, "p").value(call.intent.args) == call.args


def test_a_store_of_format_1_gets_whole_values():
    rig = Rig(gate_for_data())
    rig.submit(each("${inputs.data}", 2), inputs={"data": TEXT}, stored_in=1)
    rig.play("success", "success")
    assert {name: json.loads(text) for name, text in rig.store.texts["p"].items()} == rig.values["p"]


def test_a_part_that_the_store_has_lost_is_stored_again():
    rig = Rig()
    rig.submit(step("a", "t.read"))
    backup = rig.store.backup()
    for _ in range(2):
        rig.store.restart(backup)
        name = rig.decide("p", lambda tx: commands.hold(tx, "ida", None) or tx.keep([TEXT]))
        assert Reader(rig.store, "p").value(name) == [TEXT]


def readers_kept(journal, plans):
    def reader_of(plan):
        with journal.reading(plan) as reader:
            return weakref.ref(reader)

    readers = {plan: reader_of(plan) for plan in plans}
    return lambda: [plan for plan, reader in readers.items() if reader()]


@pytest.mark.parametrize("has_ended", [False, True])
def test_the_plans_that_a_process_keeps_are_bounded_in_bytes(monkeypatch, has_ended):
    monkeypatch.setattr(cache, "ENDED_BYTES" if has_ended else "UNFINISHED_BYTES", 1_000_000)
    rig, plans = Rig(), [f"p{n}" for n in range(20)]
    for plan in plans:
        rig.submit(step("a"), plan=plan, inputs={"data": "x" * 100_000})
        rig.play(*["success"] * has_ended, plan=plan)
    kept = readers_kept(journal := Journal(rig.store), plans)
    assert kept() == plans[-8:]
    journal.forget("p15")
    assert kept() == [plan for plan in plans[-8:] if plan != "p15"]


def test_a_plan_that_is_erased_while_it_is_read_is_not_kept():
    rig = Rig()
    rig.submit(step("a"))
    with (journal := Journal(rig.store)).reading("p") as reader:
        journal.forget("p")
    with journal.reading("p") as again:
        assert again is not reader


def test_a_plan_that_is_larger_than_the_bounds_is_not_read_again_for_each_step(monkeypatch):
    monkeypatch.setattr(cache, "UNFINISHED_BYTES", 50_000)
    monkeypatch.setattr(reading, "_VALUE_BYTES", 4000)
    rig = Rig()
    rig.submit(step("each", for_each=RECORDS, args={"ref": "${item.name}"}))
    rig.play("success")
    reads = count_reads(rig, monkeypatch)
    rig.play(*["success"] * 10)
    state = rig.states["p"]
    assert not {0, state.content, state.jobs["each"].for_each.items} & {
        at if type(at) is int else at[0] for _, at, *_ in reads
    }


def noise(n, size=20_000):
    return {"data": f"{n}" * size}


def test_at_its_cap_a_plan_asks_a_person_and_goes_on_once_that_is_raised():
    rig = Rig(gate_for_data(stored_size="50kB"))
    rig.submit(*(step(name, on_failure="continue") for name in "abcd"))
    for n in range(3):
        rig.report(rig.next_call(), "success", output=noise(n))
    assert rig.next_call() is None and rig.status().receipt.applied == ["a", "b", "c"]
    [case] = rig.open_cases()
    assert (case.step_id, case.reason, case.actions) == ("d", "failed", ["retry", "skip", "fail"])
    assert "50,000 (limits.stored_size). Raise it" in case.error.message

    rig.resolve("retry")
    assert rig.next_call() is None and rig.reasons() == ["failed"]
    rig.gate = gate_for_data(stored_size="1MB")
    rig.resolve("retry")
    rig.play("success")
    assert rig.status().status == "success"


def test_the_journal_counts_and_one_item_asks_for_all():
    rig = Rig(gate_for_data(stored_size="10kB"))
    rig.submit(step("each", for_each=list(range(100)), parallel=5))
    while call := rig.next_call():
        rig.report(call, "success")
    assert rig.reasons() == ["failed"] and rig.store.value_bytes["p"] < 1000 and 10_000 < stored(rig) < 12_000


def test_what_is_shared_counts_once_whichever_worker_stores_it():
    rig = Rig(gate_for_data(stored_size=2 * len(encode(TEXT).encode())))
    rig.submit(each("${inputs.data}", 10), inputs={"data": TEXT})
    for _ in range(10):
        rig.start_worker()
        rig.play("success")
    assert rig.status().status == "success"


def test_the_cap_costs_a_step_no_read(monkeypatch):
    def reads_under(cap):
        rig = Rig(gate_for_data(stored_size=cap))
        rig.submit(each("${inputs.data}", parallel=1), inputs={"data": TEXT})
        reads = count_reads(rig, monkeypatch)
        call = rig.next_call()
        while call:
            call = rig.report_and_go_on(call, Outcome("success", {}))
        assert rig.status().status == "success"
        return len(reads)

    assert reads_under("300kB") == reads_under("256MB")


@pytest.mark.parametrize(("tool", "purpose"), [("t.findable", "lookup"), ("t.keyed", "call")])
def test_past_the_cap_a_doubt_is_still_settled_and_an_undo_still_runs(tool, purpose):
    rig = Rig(gate_with({tool: undo_with()}, limits={"stored_size": "10kB"}))
    rig.submit(step("a", tool), step("b"), step("c"))
    first = rig.next_call()
    rig.decide("p", lambda tx: tx.keep(noise(1)))
    rig.report(first, "timeout")
    assert stored(rig) > 10_000 and rig.play("success")[0].intent.purpose == purpose
    assert rig.next_call() is None and rig.reasons() == ["failed"]
    rig.steer("roll_back")
    rig.play("success")
    assert (rig.status().status, rig.status().receipt.undone) == ("rolled_back", ["a"])
