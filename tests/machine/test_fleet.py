"""Workers that differ in their tools and queues, and a store that fills up."""

from planward.machine.effects import attempt
from planward.machine.job import PLAN
from planward.payloads import Redactor
from planward.tools.declaration import Tool
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from support.rig import LEASE, Rig, step

_REF = {"ref": {"type": "string"}}


def worker(*tools, queues=None):
    return Gate(Registry(tools, {}), Redactor(), queues=queues)


def tool(name, version="1", properties=_REF, **policy):
    return Tool(name, None, version=version, input={"properties": properties}, **policy)


def routes(rig, gate):
    """Where a worker sends the job on to."""
    return rig.decide("p", lambda tx: attempt.begin(tx, "a", gate, "token", LEASE) or tx.routes)


def test_an_old_worker_accepts_what_only_a_newer_version_of_its_tool_takes():
    new = worker(tool("t.x"), tool("t.x", "2", _REF | {"extra": {}}))
    rig = Rig(worker(tool("t.x")))
    rig.catalog = new.listings()
    rig.submit(step("a", "t.x", args={"ref": "a", "extra": 1}))
    rig.submit(step("a", "t.x"), plan="plain")

    assert (rig.states["p"].pins, rig.states["plain"].pins) == ({"t.x": "t.x@2"}, {"t.x": "t.x@1"})
    assert rig.wake("a") is None
    rig.gate = new
    assert rig.next_call().intent.tool == "t.x@2"


def test_a_job_goes_to_the_queue_of_a_tool_that_only_others_have_until_none_has_it():
    payments = worker(tool("t.pay", queue="payments", max_wait=60), queues=["payments"])
    rig = Rig(worker(tool("t.other")))
    rig.catalog = payments.listings()
    rig.submit(step("a", "t.pay"))
    assert routes(rig, rig.gate) == {"a": "payments"}

    rig.catalog = {}
    assert rig.next_call() is None
    assert rig.open_cases()[0].error.message == "Waited 1m for a worker that has t.pay@1."


def test_workers_that_disagree_about_a_queue_do_not_spin_and_a_person_hears_of_it():
    old, new = worker(tool("t.x", queue="a"), queues=[None]), worker(tool("t.x"), queues=["a"])
    rig = Rig(old)
    rig.submit(step("a", "t.x"))

    assert (routes(rig, old), routes(rig, new)) == ({"a": "a"}, {})
    while not rig.open_cases():
        assert rig.timers["p", "a"] > rig.now or rig.status().steps["a"].waiting_on
        rig.now += 10
        routes(rig, old), routes(rig, new)
    assert "Waited 1h for workers that agree on the queue" in rig.open_cases()[0].error.message


def test_in_a_full_store_a_step_keeps_no_data_and_waits_with_no_limit_while_a_lookup_goes_on():
    rig = Rig()
    rig.submit(step("a", "t.findable"), step("b"))
    rig.play("error")
    rig.has_room = False
    assert rig.play("success")[0].intent.purpose == "lookup"
    stored = len(rig.values["p"])
    for _ in range(3):
        assert rig.wake("b") is None
        rig.now += 86400
    assert (len(rig.values["p"]), rig.status().steps["b"].waiting_on) == (stored, "room in the store")

    rig.has_room = True
    rig.play("success")
    assert rig.status().status == "success" and (("p", PLAN) not in rig.timers)
