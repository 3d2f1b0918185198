"""Rules that ask for several approvers, or for certain ones: no path lets one person send what takes two."""

import pytest
from pydantic import ValidationError

from planward import PlanwardError
from planward.contracts.controls import Rule
from planward.contracts.people import same_person
from planward.machine import events as e
from planward.observe import event_log
from support.rig import Rig, gate_with, step, undo_with
from support.scripted_model import calling
from support.turn import Turn

TOKEN = "a-token-for-the-tests"


def rule(name="large", over=500, tool="t.write", **fields):
    when = f"has(${{args}}.n) && ${{args.n}} > {over}"
    return {"name": name, "tool": tool, "when": when, "then": "require_approval", **fields}


TWO = rule(approvers=2, message="Finance checks these.")
TOO_MUCH = rule("cap", 9999, then="deny", message="Ask the bank.")


def paying(n):
    return {"ref": "a", "n": n}


def started(*rules, n=900, tool="t.write", tools=None, fields=None, token=None, **config):
    rig = Rig(gate_with({"t.write": undo_with()} | (tools or {}), rules=list(rules), **config))
    rig.submit(step("a", tool, args=paying(n), **{"on_failure": "escalate", **(fields or {})}), token=token)
    return rig


def waiting(rig, plan="p"):
    """Who has approved, and how many more must, once it is sure that no call is made."""
    assert rig.next_call(plan) is None
    [case] = rig.open_cases(plan)
    return case.approved_by, case.approvals_needed


def approve(rig, *names, plan="p"):
    for name in names:
        waiting(rig, plan)
        rig.resolve("approve", plan, by=name)


def refused(rig, action, words, **fields):
    before = rig.open_cases()
    with pytest.raises(PlanwardError, match=words):
        rig.resolve(action, **fields)
    assert rig.open_cases() == before


def test_two_people_approve_and_one_does_not_under_any_spelling():
    rig = started(TWO)
    assert waiting(rig) == ([], 2)
    assert rig.open_cases()[0].question == "The rule large asks for the approval of 2 people. Finance checks these."
    approve(rig, "rita")
    for spelling in (
        "rita",
        "RITA",
        " Rita ",
        "ri\u200bta",
        "\uff52ita",
        "Ríta",
        "rita@example.com",
        "oidc:rita@a.test",
    ):
        refused(rig, "approve", "already", by=spelling)
        refused(rig, "approve", "already", by=spelling, args=paying(900))
    assert waiting(rig) == (["rita"], 1)
    approve(rig, "raj")
    assert [call.approved for call in rig.play("success")] == [True] and rig.refold()[0] == rig.states["p"]
    assert not same_person("rita@a.example", "rita@b.example") and not same_person("王伟", "王芳")


@pytest.mark.parametrize("n", [9000, 5])
@pytest.mark.parametrize(("outcome", "action"), [(None, "approve"), ("rejected", "retry"), ("error", "resend")])
def test_other_arguments_need_as_many_with_the_amender_first(outcome, action, n):
    rig = started(TWO)
    approve(rig, "rita")
    if outcome:
        approve(rig, "raj")
        rig.play(outcome)
    rig.resolve(action, by="raj", args=paying(n))
    assert waiting(rig) == (["raj"], 1)
    assert (rig.open_cases()[0].amended_by, rig.open_cases()[0].changed) == (["raj"], ["n"])
    refused(rig, "approve", "already", by="raj")
    approve(rig, "rita")
    assert rig.next_call().args == paying(n)


def test_the_same_arguments_are_resent_on_one_persons_word():
    rig = started(TWO)
    approve(rig, "rita", "raj")
    rig.play("error")
    rig.resolve("resend", args=paying(900))
    assert rig.next_call().args == paying(900)


def test_the_log_names_a_changed_secret_and_does_not_show_it():
    rig, lines = started(TWO, tools={"t.write": {"sensitive": ["ref"]}}), []
    waiting(rig)
    rig.committed = lambda tx: lines.extend(event_log._describe(tx, event) for event in tx.events)
    rig.resolve("approve", args={"ref": "another card", "n": 900})
    [resolved] = [line[1] for line in lines if line and line[0] == "resolved"]
    assert resolved["changed"] == "ref" and "another card" not in str(lines)


def test_amending_back_does_not_revive_an_approval():
    rig = started(TWO)
    approve(rig, "rita")
    for n in (901, 900):
        rig.resolve("approve", by="raj", args=paying(n))
        assert waiting(rig) == (["raj"], 1)


def test_two_who_read_one_case_both_count_but_nobody_approves_an_amendment_unseen():
    rig = started(rule(approvers=3))
    waiting(rig)
    [read] = rig.open_cases()
    rig.resolve("approve", case=read, by="rita")
    rig.resolve("approve", case=read, by="raj")
    assert waiting(rig) == (["rita", "raj"], 1)
    rig.before_next_commit(lambda: rig.resolve("approve", by="rita", args=paying(9000)))
    with pytest.raises(PlanwardError, match="already resolved"):
        rig.resolve("approve", by="ida")
    assert waiting(rig) == (["rita"], 2)
    refused(rig, "approve", "already resolved", case=read, by="ida")


def test_the_second_approver_has_only_the_time_that_is_left():
    rig = started(TWO, tools={"t.write": {"approval_timeout": 100}}, fields={"on_failure": "stop"})
    rig.wake("a")
    [first] = rig.open_cases()
    rig.now += 60
    rig.resolve("approve", by="rita")
    assert rig.open_cases()[0].expires_at == first.expires_at
    assert rig.ran_out().error.kind == "denied"


@pytest.mark.parametrize(
    ("further", "second"), [({}, "rita"), ({"approvers": 2}, "raj"), ({"reviewers": "cfo"}, "cfo")]
)
def test_an_amendment_that_meets_a_further_rule_needs_its_approval(further, second):
    rig = started(rule(), rule("huge", 5000, **further))
    waiting(rig)
    rig.resolve("approve", by="rita", args=paying(9000))
    assert waiting(rig) == (["rita"], 1) and "huge" in rig.open_cases()[0].question
    approve(rig, second)
    assert rig.next_call().args == paying(9000)


def test_only_a_rules_reviewers_decide_its_call_and_each_rule_gets_its_own():
    rig = started(rule(reviewers=["*@finance.example"]), rule("legal", reviewers="lee"))
    waiting(rig)
    for action in ("approve", "reject"):
        refused(rig, action, "Its reviewers are", by="rita")
    approve(rig, "Ann@Finance.example")
    refused(rig, "approve", "legal still needs", by="bo@finance.example")
    approve(rig, "lee")
    rig.play("error")
    for action in ("resend", "done", "skip"):
        refused(rig, action, "Its reviewers are", by="rita")
    rig.resolve("done", by="lee")


def test_a_rule_for_any_reviewer_does_not_open_another_rules_call_to_them():
    rig = started(rule(), rule("huge", approvers=2, reviewers="r*"))
    waiting(rig)
    for action, fields in [("approve", {}), ("approve", {"args": paying(9000)}), ("reject", {})]:
        refused(rig, action, "Its reviewers are", by="ida", **fields)
    approve(rig, "rita", "raj")
    assert rig.next_call().args == paying(900)


def test_others_approve_where_a_rule_asks_for_more_than_the_named_reviewers_give():
    rig = started(TWO, rule("huge", reviewers="cfo"))
    approve(rig, "ida", "cfo")
    assert rig.next_call().args == paying(900)


def test_the_plans_principal_never_counts():
    rig = started(TWO, token=TOKEN, principals={"sam": {"token": TOKEN, "allow": "*"}})
    waiting(rig)
    for name in ("Sam", "oidc:sam@example.com"):
        refused(rig, "approve", "submitted this plan", by=name)
    approve(rig, "rita", "raj")
    rig.play("rejected")
    rig.resolve("retry", by="sam", args=paying(9000))
    assert waiting(rig) == ([], 2)


def test_a_deploy_that_asks_for_more_is_heeded_before_the_call_and_before_its_repeat():
    rig = started(rule(tool="t.keyed"), tool="t.keyed")
    approve(rig, "rita")
    rig.gate = gate_with(rules=[rule(tool="t.keyed", approvers=2)])
    assert waiting(rig) == (["rita"], 1)
    approve(rig, "raj")
    rig.play("error")
    rig.gate = gate_with(rules=[rule(tool="t.keyed", approvers=3)])
    assert rig.next_call() is None and rig.reasons() == ["in_doubt"]
    rig.resolve("resend")
    assert waiting(rig) == (["rita", "raj"], 1)


def test_a_rule_that_came_after_the_call_binds_an_amendment_that_slips_under_it():
    rig = started()
    rig.play("rejected")
    rig.gate = gate_with(rules=[TWO])
    rig.resolve("retry", by="rita", args=paying(499))
    assert waiting(rig) == (["rita"], 1)


@pytest.mark.parametrize(("asked", "is_enough"), [(rule(), True), (TWO, False)])
def test_an_approval_that_release_1_journaled_counts_once(asked, is_enough):
    def as_release_1(tx):
        tx.emit(e.Prepared("a", "t.write@1", tx.keep(paying(900))))
        tx.emit(e.Escalated("a", "old", "approval", None, "The rule large asks for approval."))
        tx.emit(e.Resolved("a", "old", "approve", "rita"))
        tx.emit(e.Scheduled("a"))

    rig = started(asked)
    rig.decide("p", as_release_1)
    assert bool(rig.next_call()) == is_enough


def test_a_fallback_has_its_own_rules_and_an_amended_one_the_steps_too():
    rig = started(TWO, fields={"fallback": {"tool": "t.keyed", "args": paying(900)}})
    approve(rig, "rita", "raj")
    assert [call.intent.tool for call in rig.play("rejected", "rejected")] == ["t.write@1", "t.keyed@1"]
    rig.resolve("retry", by="rita", args=paying(9000))
    assert waiting(rig) == (["rita"], 1)


@pytest.mark.parametrize("action", ["retry", "done"])
def test_one_person_cannot_change_what_an_approved_procedure_does(action):
    pay = step("pay", args={"ref": "a", "n": "${steps.quote.output.n}"}, on_failure="escalate")
    body = {
        "steps": [step("quote", "t.read", on_failure="escalate"), pay],
        "outputs": {"asked": "${inputs.n}", "ref": "${inputs.ref}"},
    }
    rig = started(rule(tool="t.refund", approvers=2), tool="t.refund", procedures={"t.refund": body})
    approve(rig, "rita", "raj")
    if action == "retry":
        rig.report(rig.next_call(), "success", output={"n": 900})
    rig.play("rejected")
    rig.resolve(action, by="rita", **{"args" if action == "retry" else "output": paying(9000)})
    assert waiting(rig) == ((["rita"], 1) if action == "retry" else ([], 2))
    assert rig.open_cases()[0].args == paying(9000)


@pytest.mark.parametrize(("key", "link"), [({}, {"continues": "p"}), ({"idempotency_key": "k"}, {})])
def test_nor_through_another_plan_that_takes_the_output_that_they_gave(key, link):
    book = step("book", args={"ref": "${inputs.ref}", "n": "${inputs.n}"}, on_failure="escalate", **key)
    body = {"steps": [book, step("pay", args={"ref": "a", "n": "${steps.book.output.n}"})]}
    rig = started(rule(tool="t.refund", approvers=2), tool="t.refund", procedures={"t.refund": body})
    approve(rig, "rita", "raj")
    rig.play("rejected")
    rig.resolve("done", by="rita", output=paying(9000))
    rig.submit(step("a", "t.refund", args=paying(900)), plan="q", **link)
    assert rig.next_call() is None
    approve(rig, "rita", "raj", plan="q")
    assert waiting(rig, "q") == ([], 2) and rig.open_cases("q")[0].args == paying(9000)
    approve(rig, "rita", "raj", plan="q")
    assert rig.next_call("q").args == paying(9000)


def test_an_agents_call_needs_as_many():
    turn = Turn(calling(("t__write", paying(900))), config={"rules": [TWO]})
    turn.go()
    turn.resolve("approve", by="rita", args=paying(400))
    turn.go()
    assert not turn.called and waiting(turn) == (["rita"], 1)
    approve(turn, "raj")
    turn.go()
    assert turn.called == [("t.write", "a")]


def test_a_plan_that_continues_another_inherits_no_approval():
    rig = started(TWO)
    approve(rig, "rita")
    rig.submit(step("a", args=paying(900)), plan="q", continues="p")
    assert rig.next_call() is None and waiting(rig, "q") == ([], 2)


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_rule_binds_a_writes_undo_in_the_plan_that_continues_it(is_repeated):
    pay, never = step("a", args=paying(900)), {"wait_for": "never"}
    rig = Rig(gate_with({"t.write": undo_with()}, rules=[rule(approvers=2, reviewers="r*")]))
    rig.submit(pay, never)
    waiting(rig)
    rig.resolve("approve", by="rita", args=paying(400))
    approve(rig, "raj")
    rig.play("success")
    rig.submit(*[pay] * is_repeated, never, plan="q", continues="p")
    assert rig.next_call() is None and rig.next_call("q") is None
    rig.steer("roll_back", "q")
    rig.play("rejected", plan="q")
    assert rig.open_cases("q")[0].reviewers == ["r*"]
    rig.resolve("retry", "q", by="rita", args=paying(9000))
    assert waiting(rig, "q") == (["rita"], 1) and rig.refold("q")[0] == rig.states["q"]


def test_an_approval_whose_reply_is_lost_counts_once():
    rig = started(rule(approvers=3))
    waiting(rig)
    [read] = rig.open_cases()
    rig.lose_next_reply(lambda: rig.resolve("approve", by="raj"))
    rig.resolve("approve", by="rita")
    refused(rig, "approve", "already", case=read, by="rita")
    assert waiting(rig) == (["rita", "raj"], 1)


def test_an_amended_undo_needs_as_many_and_meets_the_rules_on_arguments():
    never = {"name": "not-by-plans", "tool": "t.undo", "then": "deny"}
    rig = started(TWO, never, TOO_MUCH | {"tool": "t.undo"})
    approve(rig, "rita", "raj")
    rig.play("success")
    rig.steer("roll_back")
    rig.play("rejected")
    rig.resolve("retry", by="rita", args=paying(10000))
    assert rig.next_call() is None and "Ask the bank." in rig.open_cases()[0].error.message
    rig.resolve("retry", by="rita", args=paying(9000))
    assert waiting(rig) == (["rita"], 1)
    approve(rig, "raj")
    assert rig.next_call().args == paying(9000)


def test_an_amended_undo_that_meets_a_plain_rule_needs_its_approval():
    rig = started(rule(tool="t.undo"))
    rig.play("success")
    rig.steer("roll_back")
    rig.play("rejected")
    rig.resolve("retry", args=paying(9000))
    assert waiting(rig) == ([], 1)


@pytest.mark.parametrize("plan", ["p", "q"])
def test_the_undo_of_a_write_that_one_person_marked_as_done_needs_as_many(plan):
    rig = Rig(gate_with({"t.write": undo_with()}, rules=[TWO]))
    rig.submit(step("a", args=paying(900), on_failure="escalate"), {"wait_for": "never"})
    approve(rig, "rita", "raj")
    rig.play("rejected")
    rig.resolve("done", by="rita", output={"id": "another"})
    if plan == "q":
        rig.submit({"wait_for": "never"}, plan="q", continues="p")
        assert rig.next_call() is None and rig.next_call("q") is None
    rig.steer("roll_back", plan)
    assert waiting(rig, plan) == ([], 2) and rig.open_cases(plan)[0].undo


def test_so_does_the_undo_of_a_repeat_which_goes_by_that_persons_output():
    undo = {"undo": {"tool": "t.undo", "args": {"ref": "${output.id}"}}}
    rig = Rig(gate_with({"t.idempotent": undo}, rules=[TWO | {"tool": "t.idempotent"}]))
    steps = step("a", "t.idempotent", args=paying(900), on_failure="escalate"), {"wait_for": "never"}
    rig.submit(*steps)
    approve(rig, "rita", "raj")
    rig.play("rejected")
    rig.resolve("done", by="rita", output={"id": "another"})
    rig.submit(*steps, plan="q", continues="p")
    assert rig.next_call() is None
    approve(rig, "rita", "raj", plan="q")
    rig.report(rig.next_call("q"), "success", output={"id": "its own"})
    rig.steer("roll_back", "q")
    assert waiting(rig, "q") == ([], 2) and rig.open_cases("q")[0].args == {"ref": "another"}


def test_after_a_rewind_an_approval_of_a_lost_amendment_counts_for_nothing():
    rig = started(TWO)
    approve(rig, "rita")
    backup = rig.store.backup()
    rig.resolve("approve", by="raj", args=paying(600))
    waiting(rig)
    [lost] = rig.open_cases()
    rig.restart_store(backup)
    refused(rig, "approve", "already resolved", case=lost, by="ida")
    assert waiting(rig) == (["rita"], 1) and rig.open_cases()[0].args == paying(900)


@pytest.mark.parametrize(("rules", "is_a_programs"), [([rule()], False), ([TWO], False), ([TWO], True)])
def test_a_denied_amendment_comes_back(rules, is_a_programs):
    rig = started(*rules, TOO_MUCH, fields={"on_failure": "stop"})
    waiting(rig)
    rig.resolve("approve", args=paying(10000), is_a_programs=is_a_programs)
    assert rig.ran_out().status == "escalated"
    assert rig.open_cases()[0].error.message == "The rule cap denies the call. Ask the bank."
    rig.resolve("retry", args=paying(800))
    assert waiting(rig)[1] == 1


def test_a_programs_denied_approval_under_a_plain_rule_fails_as_in_release_1():
    rig = started(rule(), TOO_MUCH, fields={"on_failure": None})
    waiting(rig)
    rig.resolve("approve", args=paying(10000), is_a_programs=True)
    assert rig.ran_out().error.kind == "denied"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"approvers": 0}, "greater than or equal to 1"),
        ({"then": "deny", "approvers": 2}, "Nobody can approve"),
        ({"approvers": 2, "reviewers": ["rita", "Rita"]}, "names only 1"),
        ({"reviewers": []}, "at least 1"),
    ],
)
def test_a_rule_that_cannot_be_met_is_refused(fields, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Rule.model_validate(rule(**fields))
