"""Rate limits and concurrency, which plans share."""

from collections import Counter
from math import log2

import pytest

from planward.contracts.values import digest
from planward.machine import events as e
from support.rig import LEASE, Rig, gate_with, step


def crowd(count, **policy):
    rig = Rig(gate_with({"t.read": policy}))
    for n in range(count):
        rig.submit(step("a", "t.read"), plan=f"p{n}")
    return rig


def drive(rig, lateness=0.005, lasting=0):
    """Run every plan to its end. Gives the time of each call, and how often each job was woken."""
    times, wakes, running = [], Counter(), []
    while rig.timers:
        (plan, job), due = min(rig.timers.items(), key=lambda timer: timer[1])
        if running and running[0][0] <= max(due, rig.now):
            ends, call = running.pop(0)
            rig.now = max(rig.now, ends)
            rig.report(call, "success")
            continue
        rig.now = max(rig.now, due + lateness)
        wakes[plan] += 1
        if call := rig.wake(job, plan):
            times.append(rig.now)
            running.append((rig.now + lasting, call))
    return times, wakes


@pytest.mark.parametrize(("rate", "calls", "period"), [("5/s", 5, 1), ("120/minute", 120, 60), ("1/10s", 1, 10)])
@pytest.mark.slow
def test_no_period_has_more_calls_than_the_rate_and_a_waiting_call_seldom_wakes(rate, calls, period):
    times, wakes = drive(crowd(250, rate_limit=rate))
    assert len(times) == 250 and all(later - at >= period for at, later in zip(times, times[calls:], strict=False))
    assert times[-1] - times[0] <= 250 / calls * period * 1.07
    # On arrival, for its reservation, for its call, and by a safety net whose interval doubles.
    assert max(wakes.values()) <= 4 + log2((times[-1] - times[0]) / 30)


def test_turns_that_all_came_due_during_an_outage_are_spread_out_again():
    rig = crowd(100, rate_limit="5/s")
    calls = [rig.wake("a", plan) for plan in list(rig.states)]
    for call in filter(None, calls):
        rig.report(call, "success")
    rig.now += 600
    times, wakes = drive(rig)
    assert len(times) == 95 and max(wakes.values()) == 3
    assert all(later - at >= 1 for at, later in zip(times, times[5:], strict=False))


@pytest.mark.parametrize("policy", [{}, {"rate_limit": "10/s"}])
def test_no_more_run_at_once_than_there_are_slots_and_nobody_wakes_to_lose(policy):
    rig = crowd(60, concurrency=3, **policy)
    times, wakes = drive(rig, lasting=0.2)
    assert len(times) == 60 and all(later - at >= 0.199 for at, later in zip(times, times[3:], strict=False))
    assert max(wakes.values()) <= 2 + len(policy) and times[-1] - times[0] < 8
    assert not [name for name in rig.records if name.startswith(("slots", "place"))]


@pytest.mark.parametrize("command", ["cancel", "hold"])
def test_a_slot_kept_for_a_plan_that_has_stopped_goes_to_the_next_in_line(command):
    rig = crowd(4, concurrency=1)
    first, *_ = [rig.wake("a", plan) for plan in ("p0", "p1", "p2")]
    assert rig.status("p1").steps["a"].waiting_on == "a free slot of t.read"
    rig.steer(command, "p1")
    rig.report(first, "success")
    assert rig.wake("a", "p3") is None
    assert rig.timers["p2", "a"] <= rig.now and rig.wake("a", "p2")


@pytest.mark.parametrize("timed_out", [False, True])
def test_a_call_keeps_its_slot_past_its_timeout_but_not_past_its_worker(timed_out):
    rig = crowd(2, concurrency=1, retry=0)
    call = rig.wake("a", "p0")
    if timed_out:
        rig.report(call, "timeout", lingers=True)
    assert rig.wake("a", "p1") is None and rig.wake("a", "p1") is None
    rig.now += LEASE
    rig.wake("a", "p0")
    assert rig.next_call("p1").intent.attempt == 1


def test_time_on_hold_is_no_time_waited():
    rig = crowd(2, concurrency=1, timeout="1d")
    first, _ = rig.wake("a", "p0"), rig.wake("a", "p1")
    rig.steer("hold", "p1")
    rig.now += 7200
    rig.leases[first.intent.token] = rig.now + LEASE
    rig.steer("resume", "p1")
    assert (rig.wake("a", "p1"), rig.status("p1").status) == (None, "running")


def test_a_cancelled_plan_gives_its_turns_back():
    rig = crowd(50, rate_limit="1/minute")
    for plan in list(rig.states)[:-1]:
        rig.wake("a", plan)
        rig.steer("cancel", plan)
    began = rig.now
    assert rig.next_call("p49") and rig.now - began < 62


def test_a_step_that_gave_up_one_line_for_another_still_passes_its_slot_on():
    rig = Rig(
        gate_with({"t.read": {"concurrency": 1, "max_wait": 5}, "t.find": {"rate_limit": "1/h", "max_wait": "2h"}})
    )
    for plan, tool in [("busy", "t.read"), ("spent", "t.find"), ("last", "t.read")]:
        rig.submit(step("a", tool), plan=plan)
    rig.submit(step("a", "t.read", fallback={"tool": "t.find", "args": {"ref": "a"}}))
    busy, _, _ = (rig.wake("a", plan) for plan in ("busy", "spent", "p"))
    rig.now += 5
    assert [rig.wake("a", plan) for plan in ("p", "p", "last")] == [None] * 3
    rig.report(busy, "success")
    assert rig.wake("a") is None and rig.timers["last", "a"] <= rig.now


def test_a_step_that_waits_for_a_limit_gives_up_after_max_wait():
    rig = crowd(2, rate_limit="1/day", max_wait="1m")
    rig.play("success", plan="p0")
    assert rig.next_call("p1") is None
    assert rig.open_cases("p1")[0].error.message == "Waited 1m for its turn under the rate limit of t.read."


def test_a_job_that_has_ended_keeps_nobody_waiting_even_if_its_plan_is_gone():
    rig = crowd(5, concurrency=1)
    [first] = filter(None, [rig.wake("a", plan) for plan in list(rig.states)])
    for plan in ("p1", "p2", "p3"):
        rig.steer("cancel", plan)
    rig.report(first, "success")

    assert rig.timers == {("p4", "a"): 0}
    rig.report(rig.wake("a", "p4"), "success")
    assert rig.records == {}


LIMITS = [
    {"concurrency": 1},
    {"rate_limit": "1/s"},
    {"rate_limit": "1000/day"},
    {"concurrency": 3, "rate_limit": "1/s"},
]


def fill(rig, plan, count):
    """A plan with that many calls, each of which has been woken once. Gives those that were made."""
    rig.submit(step("a", "t.read", for_each=list(range(count)), parallel=count), plan=plan)
    rig.wake("a", plan)
    return list(filter(None, [rig.wake(job, plan) for job in rig.states[plan].jobs["a"].active]))


def settle(rig):
    """Run every plan as far as it goes. Gives each call's plan and time."""
    made = []
    while rig.timers:
        (plan, job), due = min(rig.timers.items(), key=lambda timer: timer[1])
        rig.now = max(rig.now, due)
        if call := rig.wake(job, plan):
            made.append((plan, rig.now))
            rig.report(call, "success")
    return made


def count_reads(rig):
    """A list that gets an entry for each round trip that reads waiters."""
    reads, read = [], rig.store.shared_values

    def counted(names):
        if isinstance(names, list) and names[0].startswith("place:"):
            reads.append(names)
        return read(names)

    rig.store.shared_values = counted
    return reads


@pytest.mark.parametrize("command", ["cancel", "hold"])
@pytest.mark.parametrize("policy", LIMITS, ids=str)
def test_those_behind_a_stopped_plan_move_up_in_order(policy, command):
    rig = crowd(3, **policy, max_wait="1d")
    if policy.get("rate_limit") == "1000/day":
        rig.records["pace:t.read"] = {"log": [[rig.now - 86_399, 1000]], "next_turn": 0}
    running = fill(rig, "bulk", 300)
    assert [rig.wake("a", plan) for plan in ("p0", "p1")] == [None, None]
    reads, began = count_reads(rig), rig.now
    rig.steer(command, "bulk")
    assert len(reads) <= 4 and rig.wake("a", "p2") is None
    for call in running:
        rig.report(call, "success")

    made = settle(rig)
    assert [plan for plan, _ in made] == ["p0", "p1", "p2"] and made[-1][1] - began < 8 and len(reads) < 25
    assert not [name for name in rig.records if name.startswith(("slots", "place"))]
    if command == "hold":
        rig.steer("resume", "bulk")
        assert len(settle(rig)) == 300 - len(running) and rig.status("bulk").status == "success"


@pytest.mark.parametrize("policy", LIMITS[:2], ids=str)
def test_a_large_cancel_does_not_lose_to_calls_that_arrive(policy):
    rig = crowd(2, **policy)
    fill(rig, "bulk", 100)
    rig.wake("a", "p0")
    rig.before_next_commit(lambda: rig.wake("a", "p1"))
    reads = count_reads(rig)
    rig.steer("cancel", "bulk")
    assert len([names for names in reads if len(names) > 1]) == 2  # once for each kind of limit


def test_no_decision_skips_more_than_a_few_of_many_cancelled_plans():
    rig = crowd(200, concurrency=1)
    [first] = filter(None, [rig.wake("a", plan) for plan in list(rig.states)])
    for plan in list(rig.states)[1:-1]:
        rig.steer("cancel", plan)
    reads, began = count_reads(rig), rig.now
    rig.report(first, "success")
    assert len(reads) <= 10 and rig.status("p0").status == "success"
    assert settle(rig) == [("p199", began)] and rig.records == {}


def test_waiters_that_have_given_up_are_not_woken():
    rig = crowd(3, concurrency=1, max_wait=5)
    first, _ = rig.wake("a", "p0"), rig.wake("a", "p1")
    rig.now += 5
    assert [rig.wake("a", plan) for plan in ("p1", "p2")] == [None, None] and rig.reasons("p1") == ["exhausted"]
    rig.report(first, "success")
    assert rig.timers == {("p2", "a"): 0}


@pytest.mark.parametrize("policy", LIMITS[:2], ids=str)
def test_a_limit_that_is_lifted_and_set_again_has_no_old_waiters(policy):
    rig = crowd(0, **policy)
    for call in fill(rig, "bulk", 50):
        rig.report(call, "success")
    limited, rig.gate = rig.gate, gate_with()
    assert len(settle(rig)) == 49
    rig.gate, rig.now = limited, rig.now + 100
    rig.submit(step("a", "t.read"))
    began = rig.now
    assert settle(rig) == [("p", began)]


def test_a_wait_queue_that_release_1_left_goes_on():
    rig = crowd(2, concurrency=1)
    names = [f"place:cancelled-{n}" for n in range(30)] + [
        f"place:{digest(['slots:t.read', rig.states['p1'].nonce, 'a'])}"
    ]
    for name, after in zip(names, [*names[1:], None], strict=True):
        rig.records[name] = {"plan_id": "gone" if after else "p1", "job": None if after else "a", "next": after}
    rig.records["slots:t.read"] = {"calls": [], "kept": {}, "first": names[0], "last": names[-1], "limit": 1}
    del rig.timers["p1", "a"]
    assert settle(rig) == [("p1", 1000), ("p0", 1000)] and rig.records == {}


def test_reservations_that_release_1_made_come_before_the_queue():
    rig = crowd(30, rate_limit="1/s")
    rig.records["pace:t.read"] = {"log": [[rig.now, 1]], "next_turn": rig.now + 3000}
    old = [f"p{n}" for n in range(10)]
    for n, plan in enumerate(old, 1):
        reserved = e.Scheduled("a", "call", rig.now + n * 1.06, "its turn", True, "t.read@1", True)
        rig.decide(plan, lambda tx, event=reserved: tx.emit(event))
    plans, times = zip(*settle(rig), strict=True)
    assert [plan for plan in plans[:17] if plan in old] == old and len(plans) == 30 and times[-1] < 1035
    assert all(later - at >= 1 for at, later in zip((1000, *times), times, strict=False))
