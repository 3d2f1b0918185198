"""Groups and procedures."""

import pytest

from planward import PlanwardError
from planward.contracts import callbacks
from planward.machine.masking import MASK, Mask
from support.rig import Rig, gate_with, step, undo_with
from support.scripted_model import FINISH, Scripted, calling


def each(name, tool="t.write", **fields):
    return step(name, tool, args={"ref": f"{name}-${{item}}"}) | fields


def group(*steps, over=None, **fields):
    return {"step_id": "g", "steps": list(steps), **({"for_each": over, "parallel": 1} if over else {}), **fields}


def started(*steps, tools=None, **fields):
    config = {name: fields.pop(name) for name in list(fields) if name not in ("on_failure", "inputs", "token")}
    rig = Rig(gate_with({"t.write": undo_with()} | (tools or {}), **config))
    rig.submit(*steps, **fields)
    return rig


def statuses(rig):
    return {name: one.status for name, one in rig.status().steps.items()}


def jobs(calls):
    return [call.job for call in calls]


def test_inner_steps_see_their_item_their_own_steps_and_those_around_them():
    inner = step("b", args={"ref": "${item}/${steps.a.output.ref}/${steps.first.output.ref}"})
    rig = started(
        step("first"), step("a"), group(each("a"), inner, over=["x", "y"], outputs={"b": "${steps.b.output.ref}"})
    )
    while call := rig.next_call():
        rig.report(call, "success", output=call.args)
    assert rig.status().steps["g"].output == [{"b": "x/a-x/first"}, {"b": "y/a-y/first"}]
    assert rig.status().receipt.applied == ["first", "a", "g[0].a", "g[0].b", "g[1].a", "g[1].b"]


def test_a_group_waits_for_what_its_steps_read_and_gives_its_last_output():
    inner = step("b", args={"ref": "${steps.a.output.ref}"})
    rig = started(step("a"), group(inner, step("c", when=False), needs=[]))
    assert rig.wake("g") is None and "g.b" not in rig.status().steps
    rig.report(rig.next_call(), "success", output={"ref": "r"})
    rig.report(rig.next_call(), "success", output={"id": 2})
    assert rig.ran_out().steps["g"].output == {"id": 2}


@pytest.mark.parametrize(
    ("inner", "why"),
    [
        (step("b", args={"ref": "${steps.g.output}"}), "earlier step only"),
        (step("b", args={"ref": "${item}"}), "has for_each"),
        (step("b", on_success="after"), 'no step "after"'),
        (step("b", args={"ref": "${callbacks.ready}"}), "wait_for"),
    ],
)
def test_an_unsound_inner_step_is_refused_by_its_path(inner, why):
    with pytest.raises(PlanwardError, match=rf"steps\[0\].steps\[0\].*{why}"):
        started(group(inner), step("after"))


def test_a_half_done_item_is_undone_alone_and_latest_first():
    rig = started(group(each("a"), each("b"), each("c"), over=["x", "y"], on_failure="rollback"))
    calls = rig.play("success", "success", "rejected", *["success"] * 5)
    assert jobs(calls)[3:6] == ["g[0].b:undo", "g[0].a:undo", "g[1].a"]
    plan = rig.status()
    assert (plan.status, plan.steps["g[0]"].status, plan.steps["g"].output) == (
        "success",
        "rolled_back",
        [None, {"ok": True}],
    )
    assert plan.receipt.undone == ["g[0].b", "g[0].a"] and plan.steps["g[0]"].error.kind == "rejected"


def test_an_item_with_a_write_that_has_no_undo_escalates():
    rig = started(group(each("a", "t.keyed"), each("b"), over=["x"], on_failure="rollback"))
    rig.play("success", "rejected")
    assert rig.ran_out().status == "escalated"
    [case] = rig.open_cases()
    assert (case.step_id, case.actions) == ("g[0]", ["skip", "fail"]) and "no undo for g[0].a" in case.error.message
    rig.resolve("skip")
    assert (rig.status().status, rig.status().receipt.applied) == ("success", ["g[0].a"])


def test_an_item_asks_before_it_undoes_what_another_has_relied_on():
    rig = started(group(step("a", idempotency_key="once"), each("b"), for_each=["x", "y"], on_failure="rollback"))
    rig.wake("g")
    rig.report(rig.wake("g[0].a"), "success")
    assert rig.wake("g[1].a") is None
    rig.play("rejected", "success")
    assert rig.ran_out().status == "escalated" and "g[1].a has relied" in rig.open_cases()[0].question


def test_a_rollback_waits_for_its_groups_write_in_flight():
    rig = started(group(step("a"), step("b", needs=[]), step("c", needs=["a"]), on_failure="rollback"), step("after"))
    rig.wake("g")
    slow = rig.wake("g.a")
    rig.report(rig.wake("g.b"), "rejected")
    rig.report(slow, "success")
    assert jobs(rig.play("success", "success")) == ["g.a:undo", "after"] and statuses(rig)["g.c"] == "cancelled"


def test_a_failure_that_no_group_handles_is_a_case_about_the_step_and_retry_resumes():
    rig = started(group(each("a"), each("b"), over=["x", "y"]))
    rig.play("success", "rejected")
    assert rig.ran_out().status == "escalated" and rig.open_cases()[0].step_id == "g[0].b"
    rig.resolve("retry")
    assert jobs(rig.play(*["success"] * 3)) == ["g[0].b", "g[1].a", "g[1].b"]


def test_doubt_escalates_and_a_persons_fail_ends_only_that_item():
    rig = started(group(each("a"), each("b"), over=["x", "y"], on_failure="rollback"))
    rig.play("success", "timeout")
    assert rig.ran_out().status == "escalated" and rig.reasons() == ["in_doubt"]
    rig.resolve("fail")
    assert jobs(rig.play(*["success"] * 3)) == ["g[0].a:undo", "g[1].a", "g[1].b"]
    assert (rig.status().status, rig.status().receipt.unknown) == ("success", ["g[0].b"])


@pytest.mark.parametrize("has_written", [False, True])
def test_a_group_takes_its_fallback_only_if_it_has_written_nothing(has_written):
    fallback = {"tool": "t.keyed", "args": {"ref": "instead"}}
    rig = started(group(step("a", "t.write" if has_written else "t.read"), step("b"), fallback=fallback))
    rig.play("success", "rejected")
    if has_written:
        assert rig.ran_out().status == "escalated"
    else:
        assert rig.play("success")[0].args == {"ref": "instead"} and rig.status().receipt.applied == ["g"]


def test_a_group_that_has_written_nothing_takes_its_fallback_before_it_would_roll_back():
    rig = started(group(step("a"), fallback={"tool": "t.keyed", "args": {"ref": "instead"}}, on_failure="rollback"))
    assert jobs(rig.play("rejected", "success")) == ["g.a", "g"]


def test_a_failure_meets_the_groups_around_it_in_turn():
    nested = group(step("b"), step("c", on_failure="stop"))
    rig = started(group(step("a"), nested, step("d"), on_failure="rollback"))
    assert jobs(rig.play("success", "success", "rejected", "success", "success"))[3:] == ["g.g.b:undo", "g.a:undo"]
    assert {name: statuses(rig)[name] for name in ("g", "g.g", "g.d")} == {
        "g": "rolled_back",
        "g.g": "rolled_back",
        "g.d": "cancelled",
    }


def test_a_missing_output_is_a_failure_of_the_group():
    rig = started(group(step("a"), outputs={"id": "${steps.a.output.id}"}, on_failure="rollback"))
    assert jobs(rig.play("success", "success")) == ["g.a", "g.a:undo"]
    assert "outputs: " in rig.status().steps["g"].error.message


def test_a_step_named_rollback_is_still_jumped_to():
    rig = started(step("a", on_failure="rollback", on_success="end"), step("rollback"))
    assert jobs(rig.play("rejected", "success")) == ["a", "rollback"]
    assert "Only a group" in started(step("a", on_failure="rollback")).status().error.message


@pytest.mark.parametrize(("command", "undone"), [("cancel", []), ("roll_back", ["g[1].a", "g[0].b", "g[0].a"])])
def test_a_person_stops_a_plan_in_the_middle_of_an_item(command, undone):
    rig = started(group(each("a"), each("b"), over=["x", "y", "z"], on_failure="rollback"))
    rig.play(*["success"] * 3)
    rig.steer("hold")
    assert rig.next_call() is None
    rig.steer(command)
    rig.play(*["success"] * len(undone))
    assert rig.ran_out().receipt.undone == undone and statuses(rig)["g"] == rig.status().status


def test_a_groups_retry_and_key_are_its_calls():
    keyed = group(step("a"), step("b"), retry=0, idempotency_key="order-1", on_failure="continue")
    rig = started(keyed)
    rig.play("success", "unavailable")
    rig.submit(keyed, plan="q")
    assert rig.ran_out().status == "success" and jobs(rig.play("success", plan="q")) == ["g.b"]
    assert rig.status("q").steps["g.a"].deduplicated


def test_each_item_has_its_own_signal_and_callback():
    tell = step("a", args={"ref": "${callbacks.ready}"}, requires_approval=True)
    rig = started(group(tell, {"wait_for": "ready"}, over=["x", "y"]), public_url="https://example.com/")
    rig.signal("g[1].ready", "early")
    for name in ("g[2].ready", "g.ready", "ready"):
        rig.next_call()
        with pytest.raises(PlanwardError, match="No step waits"):
            rig.signal(name)
    assert rig.open_cases()[0].args["ref"].endswith(MASK)
    urls = []
    for _ in range(2):
        rig.next_call()
        rig.resolve("approve")
        urls.append(rig.play("success")[0].args["ref"])
        rig.signal("g[0].ready", "late")
    tokens = [callbacks.parse(url.removeprefix("https://example.com/callbacks/")) for url in urls]
    assert [token.signal for token in tokens] == ["g[0].ready", "g[1].ready"] and tokens[0].proof != tokens[1].proof
    assert rig.ran_out().steps["g"].output == ["late", "early"]


def test_a_callback_needs_a_public_url_and_does_not_follow_from_the_plan():
    steps = step("a", args={"ref": "${callbacks.ready}"}), {"wait_for": "ready"}
    assert "public_url" in started(*steps).status().error.message
    assert len({started(*steps, public_url="https://example.com").next_call().args["ref"] for _ in range(2)}) == 2


def test_limits_count_across_nesting():
    deep = group(group(group(step("a"))))
    assert "nest 3 deep" in started(deep, limits={"nesting": 2}).status().error.message
    assert "4 steps" in started(deep, limits={"steps": 3}).status().error.message
    inner = each("a", "t.read", for_each=[1, 2, 3], parallel=4)
    rig = started(
        group(inner, for_each=["x", "y"], parallel=2, on_failure="continue"), limits={"items": 5, "parallel": 4}
    )
    rig.play(*["success"] * 3)
    assert rig.states["p"].jobs["g[0].a"].for_each.parallel == 2
    assert "would have 6 items" in rig.ran_out().steps["g[1]"].error.message


def test_a_sensitive_value_stays_masked_under_another_name():
    renamed = group(step("a", "t.read"), outputs={"x": "${steps.a.output.card}"})
    compute = {"step_id": "c", "compute": {"y": "${steps.g.output.x}"}}
    pay = step("b", args={"ref": "${steps.c.output.y}"}, requires_approval=True)
    rig = started(renamed, compute, pay, tools={"t.read": {"sensitive": ["card"]}})
    rig.report(rig.next_call(), "success", output={"card": "4111-1111"})
    assert rig.ran_out().status == "escalated" and rig.open_cases()[0].args == {"ref": MASK}


def test_a_callback_is_masked_as_a_key_too():
    url = callbacks.url_for({"public_url": "https://example.com", "plan_id": "p", "secret": "s"}, "ready")
    assert Mask()({url: 1}) == {url[:-32] + MASK: 1}


# Procedures

PAY = {"steps": [step(name, args={"ref": f"{name}-${{inputs.ref}}"}) for name in "ab"]}
TOKEN = "a-token-of-16-characters"


def test_a_principal_needs_only_the_procedure_and_its_calls_meet_rules_and_budgets():
    rig = started(
        each("pay", "p.pay", for_each=["x", "y", "z"], parallel=1, on_failure="rollback"),
        procedures={"p.pay": PAY},
        principals={"shop": {"token": TOKEN, "allow": ["p.*"]}},
        rules=[{"name": "no", "tool": "t.write", "when": "${args.ref} == 'b-pay-x'", "then": "deny"}],
        budgets=[{"name": "few", "tool": "*", "max": 3, "per": "plan"}],
        token=TOKEN,
    )
    assert jobs(rig.play(*["success"] * 4)) == ["pay[0].a", "pay[0].a:undo", "pay[1].a", "pay[1].b"]
    assert "few has 0 left" in rig.ran_out().steps["pay[2]"].error.message
    rig.submit(group(step("a")), plan="q", token=TOKEN)
    assert rig.status("q").error.kind == "denied"


def test_a_procedures_text_is_pinned_on_acceptance():
    rig = started(step("pay", "p.pay"), procedures={"p.pay": PAY})
    rig.gate = gate_with(procedures={"p.pay": {"steps": [step("other", "t.keyed")]}})
    assert jobs(rig.play("success", "success")) == ["pay.a", "pay.b"]


@pytest.mark.parametrize(
    ("config", "why"),
    [
        (
            {"procedures": {"p.a": {"steps": [{"tool": "p.b"}]}, "p.b": {"steps": [group({"tool": "p.a"})]}}},
            "calls itself",
        ),
        ({"procedures": {"p.a": {"steps": [{"tool": "t.wirte"}]}}}, "t.write"),
        ({"procedures": {"p.a": PAY}, "tools": {"p.a": {"effect": "read"}}}, "is a procedure"),
        ({"procedures": {"p.a": PAY}, "tools": {"t.write": undo_with("p.a")}}, "is a procedure"),
        ({"procedures": {"p.a": PAY}, "budgets": [{"name": "b", "tool": "p.a", "max": 1, "per": "plan"}]}, "inside"),
    ],
)
def test_a_configuration_that_misuses_a_procedure_is_refused(config, why):
    with pytest.raises(PlanwardError, match=why):
        gate_with(**config)


def test_a_procedure_is_a_read_only_if_all_its_steps_are():
    reads = {"steps": [step("a", "t.read"), {"sleep": 1}]}
    gate = gate_with(
        {"*": {"retry": 1}}, procedures={"p.pay": PAY, "p.look": reads, "p.both": {"steps": [step("a", "p.pay")]}}
    )
    assert [gate.spec(f"p.{name}@1").effect for name in ("pay", "look", "both")] == ["write", "read", "write"]


@pytest.mark.parametrize(("refused", "status"), [(None, "success"), ("a-x", "success"), ("b-x", "escalated")])
def test_an_agent_repeats_no_write_of_a_procedure(refused, status):
    replies = [calling(("p__pay", {"ref": "x"})), calling(("p__pay", {"ref": "x"})), FINISH]
    driver = Scripted(answer=lambda request: replies.pop(0))
    agent = {
        "goal": "Pay",
        "allowed_actions": ["p.pay"],
        "max_writes": 2,
        "output_rules": {"paid": {"action": "p.pay"}},
    }
    rig, made = started({"agent": agent}, procedures={"p.pay": PAY}, driver=driver), []
    while call := rig.next_call():
        if call.intent.effect == "read":
            rig.report(call, rig.gate.perform(call, float("inf"), None))
        elif call.args["ref"] == refused:
            rig.report(call, refused := "rejected")
        else:
            made.append(call.args["ref"])
            rig.report(call, "success")
    assert (rig.status().status, made) == (status, ["a-x", "b-x"] if status == "success" else ["a-x"])
