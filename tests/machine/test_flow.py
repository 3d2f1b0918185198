"""Jumps, conditions, branches, fan-out, waits, outputs and deadlines."""

import pytest

from planward import PlanwardError
from support.rig import Rig, gate_with, step, undo_with


def statuses(rig):
    return {name: snapshot.status for name, snapshot in rig.status().steps.items()}


def ready_calls(rig):
    """Every call that can be made now, by job."""
    calls = {}
    while due := [job for (_, job), at in rig.timers.items() if at <= rig.now]:
        if call := rig.wake(due[0]):
            calls[call.job] = call
    return calls


def fan_out(count, tool="t.write", **fields):
    return step("all", tool, args={"ref": "r", "n": "${item}"}, for_each=list(range(count)), **fields)


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([step("a"), step("b", on_success="a")], "steps[1].on_success: A jump goes forward only"),
        ([step("a", on_failure="a")], "steps[0].on_failure: A jump goes forward only"),
        (
            [step("a", on_failure="contineu")],
            'steps[0].on_failure: There is no step "contineu". Did you mean "continue"?',
        ),
        (
            [step("a", on_failure="c"), step("b"), step("c")],
            'steps[1].on_success: The next step, "c", handles a failure',
        ),
        ([step("a", on_success="end"), step("end")], 'steps[0].on_success: "end" is a keyword'),
        ([step("a", needs=["b"]), step("b", needs=["a"])], "steps[0].needs[0]: A step needs earlier steps only"),
        (
            [step("first"), step("b", needs=["frist"])],
            'steps[1].needs[0]: There is no step "frist". Did you mean "first"?',
        ),
        ([step("a", on_success="end"), step("b", needs=[])], "steps[0].on_success: A plan has jumps or needs"),
        (
            [step("a", when="${steps.b.status} == 'x'"), step("b")],
            "steps[0].when: ${steps.b.status}: a reference names an earlier",
        ),
        ([step("a", when="1 >")], 'steps[0].when: "1 >" is not a CEL expression.'),
        (
            [step("a", when="[1].all(x, [')'].all(y, [1].all(z, [1].all(w, true))))")],
            "steps[0].when: It could run away.",
        ),
        (
            [step("a", when="['''')'''].all(x, // )\n[1].all(y, [1].all(z, [1].all(w, true))))")],
            "steps[0].when: It could run away.",
        ),
        (
            [step("a", when="[1].all(x, [1].all((x), [1].all((x), [1].all((x), true))))")],
            "steps[0].when: It could run away.",
        ),
        ([step("a", when="len([]) == 0")], "steps[0].when: CEL has no len."),
        ([step("a", when="(" * 21 + "true" + ")" * 21)], "steps[0].when: Its brackets nest"),
        ([step("a", when="!" * 2001)], "steps[0].when: An expression has at most"),
        ([step("a", when="${item} > 1", for_each=[1])], "steps[0].when: ${item} has a value only in the call"),
        ([step("a", for_each="a, b")], "steps[0].for_each: It takes a list"),
        ([step("a", parallel=2)], "steps[0]: parallel goes with for_each."),
        (
            [step("a", sleep=1)],
            "steps[0]: A step has one of tool, steps, compute, sleep, wait_for and agent, and this has tool and sleep.",
        ),
        ([{"sleep": 1, "timeout": 2}], "steps[0]: With sleep, a step takes no timeout."),
    ],
)
def test_an_unsound_plan_is_refused_by_path(steps, problem):
    with pytest.raises(PlanwardError) as refusal:
        Rig().submit(*steps)
    assert [str(found)[: len(problem)] for found in refusal.value.problems] == [problem]


@pytest.mark.parametrize(
    ("second", "outcomes", "called"),
    [
        ({}, ["success", "success"], "ab"),
        ({}, ["unauthorized", "success"], "ah"),
        ({"when": False}, ["success"], "a"),
        ({"on_failure": "continue"}, ["success", "rejected"], "ab"),
    ],
)
def test_only_a_failure_reaches_its_handler(second, outcomes, called):
    rig = Rig()
    rig.submit(step("a", on_failure="h"), step("b", on_success="end", **second), step("h"))
    assert "".join(call.job for call in rig.play(*outcomes)) == called
    assert (rig.next_call(), rig.status().status) == (None, "success")


def test_a_skipped_step_takes_no_jump_so_the_next_is_its_else():
    rig = Rig()
    rig.submit(step("then", when=False, on_success="end"), step("else"))
    assert rig.next_call().job == "else"


@pytest.mark.parametrize(
    "when",
    [
        "${inputs.n} > 'a'",
        "${inputs.n}",
        "${inputs.big}.all(x, ${inputs.big}.all(y, true))",
        "size(${inputs.big}.map(x, ${inputs.text} + '!')) > 0",
    ],
)
@pytest.mark.slow
def test_a_condition_that_cannot_be_evaluated_fails_its_step_with_no_fallback(when):
    rig = Rig()
    fallback = {"tool": "t.write", "args": {"ref": "b"}}
    rig.submit(step("a", when=when, fallback=fallback), inputs={"n": 1, "big": [0] * 50_000, "text": "x" * 1_000_000})
    assert (rig.next_call(), rig.status().error.kind) == (None, "invalid_args")


@pytest.mark.parametrize(("least", "calls"), [(1, True), (2, False)])
def test_a_condition_with_a_loop_has_its_answer(least, calls):
    rig = Rig()
    rig.submit(step("a", when="${inputs.l}.exists(x, x > ${inputs.least})"), inputs={"l": [1, 2], "least": least})
    assert (bool(rig.next_call()), rig.status().error) == (calls, None)


def test_a_call_that_was_never_prepared_cannot_be_marked_done():
    rig = Rig()
    rig.submit(step("a", when="1 / 0 > 0", on_failure="escalate"))
    assert rig.next_call() is None and rig.open_cases()[0].actions == ["skip", "fail"]


def test_a_handler_may_be_named_end():
    rig = Rig()
    rig.submit(step("a", on_failure="end", on_success="z"), step("end"), step("z"))
    assert [call.job for call in rig.play("rejected", "success")] == ["a", "end"]


def test_references_cannot_multiply_a_value_without_end():
    rig = Rig()
    rig.submit(step("a", "t.read"), inputs={"big": "x" * 1_000_000}, outputs={"all": ["${inputs.big}"] * 3000})
    rig.play("success")
    assert "more than 16,000,000 bytes" in rig.status().error.message


@pytest.mark.parametrize("handling", [None, "h"])
def test_an_item_that_has_not_called_yet_does_not_once_another_has_failed_the_step(handling):
    rig = Rig(gate_with({"t.write": {"rate_limit": "1/s"}}))
    rig.submit(step("first", "t.keyed"), fan_out(3, on_failure=handling, on_success="end"), step("h", "t.read"))
    rig.play("success")
    rig.report(ready_calls(rig)["all[0]"], "rejected")
    if handling:
        assert rig.next_call().job == "h"
    else:
        assert (rig.next_call(), rig.status().status) == (None, "escalated")
        rig.resolve("skip")
        assert {call.job for call in rig.play("success", "success")} == {"all[1]", "all[2]"}


def test_a_reference_implies_a_need_and_a_continued_step_meets_one():
    rig = Rig()
    rig.submit(
        step("a", on_failure="continue"),
        step("b", needs=[]),
        step("c", needs=["a"], args={"ref": "${steps.a.status} ${steps.b.output.ok}"}),
    )
    calls = ready_calls(rig)
    rig.report(calls.pop("a"), "rejected")
    assert ready_calls(rig) == {}
    rig.report(calls.pop("b"), "success")
    assert rig.next_call().args == {"ref": "failed true"}


@pytest.mark.parametrize(("sibling", "status"), [("success", "escalated"), ("rejected", "failed")])
def test_a_failure_waits_for_the_write_in_flight_to_learn_if_the_plan_is_half_done(sibling, status):
    rig = Rig()
    rig.submit(step("a"), step("b", needs=[]))
    calls = ready_calls(rig)
    rig.report(calls["a"], "rejected")
    assert (rig.status().status, rig.status().steps["a"].waiting_on) == ("running", "writes in flight")
    rig.report(calls["b"], sibling)
    assert rig.status().status == status


def test_items_run_so_many_at_a_time_and_their_outputs_keep_their_order():
    rig = Rig()
    rig.submit(fan_out(3, parallel=2, on_failure="continue"))
    calls = ready_calls(rig)
    assert list(calls) == ["all[0]", "all[1]"]
    rig.report(calls["all[1]"], "rejected")
    last = ready_calls(rig)["all[2]"]
    assert last.intent.key != calls["all[0]"].intent.key
    for call in (last, calls["all[0]"]):
        rig.report(call, "success", output=call.args)
    plan = rig.status()
    assert plan.steps["all"].output == [{"ref": "r", "n": 0}, None, {"ref": "r", "n": 2}]
    assert (plan.status, plan.receipt.applied, plan.receipt.failed) == ("success", ["all[0]", "all[2]"], ["all[1]"])


@pytest.mark.parametrize(("items", "then"), [([], "success"), ("x", "failed"), ([1, 2, 3], "failed")])
def test_for_each_takes_a_list_within_the_limit(items, then):
    rig = Rig(gate_with(limits={"items": 2}))
    rig.submit(step("all", for_each="${inputs.items}"), inputs={"items": items})
    assert (rig.next_call(), rig.status().status) == (None, then)


@pytest.mark.parametrize(("handling", "then"), [("stop", "failed"), (None, "escalated"), ("h", "running")])
def test_an_item_that_fails_the_step_stops_new_items(handling, then):
    rig = Rig()
    rig.submit(fan_out(9, parallel=2, on_failure=handling, on_success="end"), step("h"))
    calls = ready_calls(rig)
    rig.report(calls["all[0]"], "rejected")
    assert ready_calls(rig) == {}
    rig.report(calls["all[1]"], "success")
    assert (rig.status().status, list(ready_calls(rig))) == (then, ["h"] * (handling == "h"))


def test_items_are_undone_in_reverse_order_of_completion():
    rig = Rig(gate_with({"t.write": undo_with()}))
    rig.submit(fan_out(3))
    calls = ready_calls(rig)
    for index in (1, 2, 0):
        rig.report(calls[f"all[{index}]"], "success")
    rig.steer("roll_back")
    rig.play(*["success"] * 3)
    assert rig.status().receipt.undone == ["all[0]", "all[2]", "all[1]"] and statuses(rig)["all"] == "rolled_back"


def test_a_sleep_starts_when_its_turn_comes():
    rig = Rig()
    rig.submit(step("a"), {"sleep": "1h"}, step("b"))
    call = rig.next_call()
    rig.now += 5
    rig.report(call, "success")
    slept_from = rig.now
    assert rig.next_call().job == "b" and rig.now - slept_from == pytest.approx(3600, abs=0.01)


@pytest.mark.parametrize("moment", ["early", "waiting", "after its timeout"])
def test_a_signal_counts_whenever_it_comes(moment):
    rig = Rig()
    rig.submit({"id": "w", "wait_for": "go", "timeout": 60}, step("a", args={"ref": "${steps.w.output}"}), accept=False)
    if moment == "waiting":
        ready_calls(rig)
    elif moment != "early":
        assert rig.next_call() is None and rig.reasons() == ["exhausted"]
    rig.signal("go", "data")
    rig.signal("go", "data")
    assert (rig.next_call().args, rig.reasons()) == ({"ref": "data"}, [])


def test_a_wait_has_no_timer_and_a_signal_that_would_be_lost_is_refused():
    rig = Rig()
    rig.submit({"wait_for": "confirmed"}, step("a"))
    assert (rig.next_call(), rig.timers, rig.status().status) == (None, {}, "running")
    with pytest.raises(PlanwardError, match='Did you mean "confirmed"'):
        rig.signal("confirm")
    rig.signal("confirmed", 1)
    with pytest.raises(PlanwardError, match="other data"):
        rig.signal("confirmed", 2)


@pytest.mark.parametrize(
    ("on_failure", "then"), [("escalate", "escalated"), ("stop", "failed"), ("rollback", "rolling_back")]
)
def test_a_deadline_awaits_the_write_in_flight_and_starts_no_step(on_failure, then):
    rig = Rig()
    rig.submit(step("a"), {"sleep": "1d", "needs": []}, step("b", needs=["a"]), deadline=5, on_failure=on_failure)
    call = ready_calls(rig)["a"]
    rig.now += 5
    assert ready_calls(rig) == {} and statuses(rig) == {"a": "running", "2": "cancelled", "b": "cancelled"}
    rig.report(call, "success")
    assert (rig.status().status, rig.status().error.kind) == (then, "deadline")
    if then == "escalated":
        assert [(case.step_id, case.actions) for case in rig.open_cases()] == [(None, ["fail"])]
        rig.resolve("fail")
        assert (rig.status().status, rig.status().receipt.failed) == ("failed", [])


@pytest.mark.parametrize("deadline", ["1970-01-01T01:16:41+01:00", "1s"])
def test_a_step_does_not_start_past_the_deadline_even_if_its_wake_up_comes_first(deadline):
    rig = Rig()
    rig.submit(step("a"), deadline=deadline)
    rig.now += 1
    assert (rig.wake("a"), rig.status().status) == (None, "failed")


def test_a_missing_output_of_a_step_that_ran_fails_the_plan():
    rig = Rig()
    rig.submit(step("a", "t.read"), outputs={"x": "${steps.a.output.okk}"})
    rig.play("success")
    assert (rig.status().status, rig.status().error.message[:8]) == ("failed", "outputs:")
