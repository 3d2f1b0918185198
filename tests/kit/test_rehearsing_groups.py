"""Rehearsals of groups, procedures, polls, callbacks and continued plans, and what the views say about them."""

import json
from datetime import timedelta

import pytest
from click.testing import CliRunner

import planward
from planward.cli import main, views
from planward.contracts.plan import ExecutionPlan
from planward.testing import Rehearsal
from planward.text import narrate
from support.deployment import balance, send

INVOICE = [
    {"id": "charge", "tool": "bank.send", "args": {"ref": "${inputs.ref}", "cents": 1}},
    {"id": "paid", "wait_for": "paid"},
]
UNDO = {"tool": "bank.reverse", "args": {"id": "${output.id}"}}


@pytest.fixture
def stage(site):
    invoice = {"file": site.write("invoice.yaml", {"steps": INVOICE}), "input": {"properties": {"ref": {}}}}
    site.configure(tools={"bank.send": {"undo": UNDO}}, procedures={"billing.invoice": invoice})
    with Rehearsal(site.folder / "planward.yaml") as rehearsal:
        yield rehearsal


def shown(stage, capsys):
    [case] = stage.client.escalations()
    views.show_escalation(stage.client._service, case)
    return " ".join(capsys.readouterr().out.split())


def story(stage, plan_id):
    reader = stage.client._service.reader(plan_id)
    return [words for event in reader.news() if (words := narrate(event, reader.at))]


def test_a_procedure_runs_its_steps_against_stubs_and_takes_signals_by_path(stage):
    for use in (stage.stub, stage.real, stage.fault, stage.calls):
        with pytest.raises(planward.PlanwardError, match=r"is a procedure.*: bank\.send\."):
            use("billing.invoice")
    step = {"id": "each", "for_each": ["a", "b"], "tool": "billing.invoice", "args": {"ref": "${item}"}}
    plan = stage.run({"steps": [step]}, signals={"each[1].paid": 2})
    assert (plan.steps["each[0].paid"].status, len(stage.calls("bank.send"))) == ("waiting", 2)
    stage.client.signal(plan.plan_id, "each[0].paid", 1)
    assert stage.proceed().steps["each"].output == [1, 2]


def test_the_clock_jumps_over_a_poll_and_to_a_time(stage, capsys):
    stage.stub("bank.balance", {"balance": 0})
    poll = {"until": "${output.balance} > 0", "every": "1h", "within": "3h"}
    assert stage.run({"steps": [{"sleep": "2100-01-01T00:00:00Z"}, balance("b", poll=poll)]}).status == "escalated"
    assert (len(stage.calls()), stage.elapsed > timedelta(days=3650)) == (4, True)
    assert "retry Poll for as long again" in shown(stage, capsys)
    stage.stub("bank.balance", {"balance": 0}, {"balance": 1})
    stage.review("exhausted", "retry")
    assert stage.proceed().status == "success"


def test_a_callback_needs_no_server(stage):
    order = {"tool": "py.echo", "args": {"data": "${callbacks.done}"}}
    plan = {"steps": [order, {"id": "wait", "wait_for": "done", "timeout": "2d"}]}
    stage.run(plan, duration="1h")
    stage.call_back(stage.calls("py.echo")[0]["data"], "late")
    assert stage.proceed().steps["wait"].output == "late"
    stage.stub("py.echo", lambda args, ctx: stage.call_back(args.data, "at once") or args)
    assert stage.run(plan).steps["wait"].output == "at once"


def test_a_continued_plan_says_what_it_has_inherited(stage):
    stage.run({"plan_id": "old", "steps": [send("a"), send("b"), send("c", requires_approval=True)]})
    plan = stage.run({"plan_id": "new", "continues": "old", "steps": [send("a"), send("d")]})
    assert (plan.status, [args["ref"] for args in stage.calls("bank.send")]) == ("success", ["a", "b", "d"])
    told = {"it inherits 2 writes from old", "takes the inherited write a@earlier1"}
    assert told | {"a step has taken it"} <= {*story(stage, "new")}
    assert "plan new continues it" in story(stage, "old")
    fates = {fate.step_id: fate.words for fate in stage.client._service.rollback_preview("new")}
    assert list(fates) == ["d", "b@earlier1", "a"]
    assert fates["b@earlier1"] == "was made by plan old, and will be undone with bank.reverse"
    with pytest.raises(planward.PlanwardError, match="only it can be rolled back"):
        stage.client._service.rollback_preview("old")


@pytest.mark.parametrize(
    ("handling", "words", "ending"),
    [
        ("rollback", "Just g[0] is rolled back, and the plan goes on", "success"),
        ("continue", "Just g[0] fails, with its writes left as they are", "success"),
        (None, "The plan fails, or", "failed"),
    ],
)
def test_a_case_in_a_group_says_what_fail_will_do(stage, capsys, handling, words, ending):
    stage.fault("bank.send", None, "lost_reply")
    stage.run({"steps": [{"id": "g", "for_each": [1], "on_failure": handling, "steps": [send("a"), send("b")]}]})
    assert words in shown(stage, capsys)
    stage.review("in_doubt", "fail")
    assert stage.proceed().status == ending


def test_a_groups_own_case_says_that_its_writes_stand(stage, capsys):
    stage.stub("bank.send", planward.Rejected("No"))
    stage.run({"steps": [{"id": "g", "on_failure": "rollback", "steps": [send("a", "bank.send_keyed"), send("b")]}]})
    assert "Its writes that were not undone still stand. skip Go on without this group's" in shown(stage, capsys)


def test_a_script_can_run_the_plan_that_is_continued(site, monkeypatch):
    monkeypatch.chdir(site.folder)
    site.write("old.json", {"plan_id": "job", "steps": [send("a"), send("b", requires_approval=True)]})
    site.write("new.json", {"plan_id": "job", "steps": [send("a"), send("c")]})

    def run(script):
        words = ["run", "new.json", "--continues", "job", "--json", "--stubs", site.write("stubs.json", script)]
        return CliRunner().invoke(main, words)

    assert "under `earlier`" in run({}).stderr
    changes = map(json.loads, run({"earlier": ["old.json"]}).stdout.splitlines())
    assert [(one["step_id"], one["deduplicated"]) for one in changes] == [("a", True), ("c", False), (None, False)]


def test_a_group_is_drawn_as_a_subgraph():
    inner = [{"id": "end", "compute": {"n": "1"}, "on_success": "end"}]
    group = {"id": "g", "for_each": [1], "on_failure": "rollback", "steps": [{"id": "h", "steps": inner}]}
    assert list(views.mermaid(ExecutionPlan.model_validate({"steps": [group, {"sleep": 1}]}))) == [
        "flowchart TD",
        '    subgraph s1 ["g, for each of [1], rolled back if it fails"]',
        '        subgraph s1_s1 ["h"]',
        '            s1_s1_s1["end<br>compute n"]',
        "            s1_s1_s1 --> s1_s1_done([end])",
        "        end",
        "    end",
        '    s2["2<br>sleep 1s"]',
        "    s1 --> s2",
    ]
