import datetime
import enum
import json
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

import planward
from planward.testing import Rehearsal
from planward.testing.samples import sample
from support.deployment import balance, send


@pytest.fixture
def stage(site):
    """The bank's tools, with neither its URL nor its token in this process's environment."""
    undo = {"tool": "bank.reverse", "args": {"id": "${output.id}"}}
    site.configure(tools={"bank.send": {"undo": undo, "approval_timeout": "2h"}}, durability={"replicas": 1})
    with Rehearsal(site.folder / "planward.yaml") as rehearsal:
        yield rehearsal


@pytest.mark.parametrize(
    ("tool", "fault", "calls", "status"),
    [
        ("bank.send", "lost_reply", 1, "escalated"),
        ("bank.send", "lost_request", 0, "escalated"),
        ("bank.send", "crash", 1, "escalated"),
        ("bank.send_keyed", "crash", 2, "success"),
        ("bank.send_findable", "crash", 1, "success"),
    ],
)
def test_a_fault_leads_where_it_would_in_earnest(stage, tool, fault, calls, status):
    stage.fault(tool, fault)
    stage.stub("bank.list", [{"id": 1}])
    assert (stage.run({"steps": [send("a", tool)]}).status, len(stage.calls(tool))) == (status, calls)


def test_a_reviewer_can_resend_after_a_crash(stage):
    stage.fault("bank.send", None, "crash")
    stage.review("in_doubt", "resend", step="b")
    assert stage.run({"steps": [send("a"), send("b")]}).status == "success"
    assert [args["ref"] for args in stage.calls("bank.send")] == ["a", "b", "b"]


def test_the_clock_jumps_only_as_far_as_it_is_asked_to(stage):
    steps = [{"sleep": "30d"}, {"id": "go", "wait_for": "go", "timeout": "1d"}, send("a", requires_approval=True)]
    plan = stage.run({"steps": steps}, duration="30d12h")
    assert (plan.steps["go"].status, round(stage.elapsed / datetime.timedelta(hours=1))) == ("waiting", 732)
    stage.client.signal(plan.plan_id, "go")
    assert stage.proceed().status == stage.proceed("1h").status == "escalated"
    assert stage.proceed("1h1m").error.kind == "denied"


def test_branches_fan_out_and_rollback_run_inline(stage):
    stage.stub("bank.send", lambda args, ctx: {"id": args["cents"]})
    each = send("r", step_id="all", cents="${item}", for_each=[1, 2, 3], needs=[])
    plan = stage.run({"steps": [balance("b"), each]})
    stage.client.rollback(plan.plan_id, by="ida")
    assert stage.proceed().status == "rolled_back"
    assert sorted(args["id"] for args in stage.calls("bank.reverse")) == [1, 2, 3]


def test_a_model_is_stubbed_with_what_it_writes(site):
    site.configure(models={"default": {"driver": "openai", "model": "m", "api_key": "${env.UNSET_KEY}"}})
    rules = {"cents": {"action": "bank.balance", "path": "balance"}}
    plan = {"steps": [{"agent": {"goal": "Look", "allowed_actions": ["bank.balance"], "output_rules": rules}}]}
    with Rehearsal(site.folder / "planward.yaml") as rehearsal:
        rehearsal.stub("bank.balance", {"balance": 3})
        rehearsal.stub("model:default", "Hm.", {"action": "bank.balance", "args": {"ref": "a"}}, {"finish": True})
        assert rehearsal.run(plan).steps["1"].output == {"cents": 3}
        rehearsal.stub("model:default")
        with pytest.raises(planward.PlanwardError, match="Stub it"):
            rehearsal.run(plan)


def test_a_stubbed_model_answers_and_declines_in_a_session(site):
    site.configure(models={"default": {"driver": "openai", "model": "m", "api_key": "${env.UNSET_KEY}"}})
    plan = {"steps": [{"agent": {"goal": "Say", "answer": {}, "session": "chat"}}]}
    with Rehearsal(site.folder / "planward.yaml") as rehearsal:
        rehearsal.stub("model:default", {"finish": True, "answer": "Hello"}, {"decline": True, "reason": "No"})
        assert rehearsal.run(plan).steps["1"].output == {"answer": "Hello"}
        assert rehearsal.run(plan).error.kind == "declined"


def test_only_a_tool_that_is_named_is_really_called(stage, bank):
    stage.real("py.context")
    plan = stage.run({"steps": [{"tool": "py.context"}, {"tool": "py.echo", "args": {"data": 5}}, send("a")]})
    assert [plan.steps[name].output for name in "2a"] == [{"data": "data"}, {"id": "id"}]
    assert (plan.steps["1"].output["data"]["step"], bank.requests) == ("1", [])


def test_two_rehearsals_share_nothing_and_never_use_the_users_store(site, monkeypatch):
    monkeypatch.setenv("PLANWARD_REDIS_URL", "not a store")
    site.configure(principals={"bot": {"token": "${env.UNSET_TOKEN}", "allow": "bank.send"}})
    plan = {"plan_id": "p", "steps": [send("a", idempotency_key="k")]}
    with Rehearsal(site.folder / "planward.yaml") as one, Rehearsal(site.folder / "planward.yaml") as other:
        assert (one.run(plan).error.kind, other.run(plan, principal="bot").status) == ("denied", "success")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda stage: stage.stub("bank.sned"), 'Did you mean "bank.send"?'),
        (lambda stage: stage.stub("bank.send", {"ID": 1}), "output.id: This field is required."),
        (lambda stage: stage.stub("bank.send", planward.Rejected), "an instance"),
        (lambda stage: stage.fault("bank.send", "lost"), "The faults are"),
        (lambda stage: stage.review("in_doubt", "retry"), "does not resolve in_doubt"),
    ],
)
def test_a_mistake_in_the_script_is_named_at_once(stage, mistake, message):
    with pytest.raises(planward.PlanwardError) as error:
        mistake(stage)
    assert message in str(error.value)


def test_an_assertion_in_a_stub_fails_the_test_and_not_the_step(stage):
    def expects_more(args, ctx):
        assert args["cents"] > 100

    stage.stub("bank.send", expects_more)
    with pytest.raises(AssertionError):
        stage.run({"steps": [send("a")]})


def test_a_made_up_reply_fits_its_model():
    class Tree(BaseModel):
        kind: enum.Enum("Kind", {"OAK": "oak"})
        id: UUID
        planted: datetime.date
        height: int = Field(gt=10, le=20)
        code: str = Field(min_length=6, max_length=6)
        price: Decimal
        parent: "Tree | None"
        children: "list[Tree]"

    tree = Tree.model_validate_json(json.dumps(sample(Tree.model_json_schema())), strict=True)
    assert (tree.height, tree.code, len(tree.children)) == (11, "codexx", 1)
