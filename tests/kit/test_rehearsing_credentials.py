"""Whole plans with a resolver, against a server whose path says which address a request went to."""

import json

import pytest
from click.testing import CliRunner

from planward.cli.tools import probe
from planward.testing import Rehearsal
from support import scripted
from support.scripted import drop, reply

server = scripted.server

RESOLVER = """
import pathlib, planward
planward.credentials("bank")(lambda ctx: planward.Credentials(
    bearer=f"secret-of-{ctx.tenant}", base_url=pathlib.Path(__file__).with_name("address").read_text() or None
))
"""


@pytest.fixture
def config(tmp_path, server):
    (tmp_path / f"{tmp_path.name}.py").write_text(RESOLVER)
    tools = {name: {"request": f"POST /{name}"} for name in ("keyed", "findable", "undo")} | {
        "find": {"request": "GET /find"}
    }
    policy = {
        "bank.keyed": {
            "effect": "keyed",
            "verify": {"tool": "bank.find", "expect": "true"},
            "undo": {"tool": "bank.undo"},
        },
        "bank.findable": {"lookup": {"tool": "bank.find", "settle": "1s"}},
        "bank.undo": {"effect": "idempotent"},
    }
    bank = {"base_url": f"{server.url}/shared", "auth": {"from": "bank"}, "tools": tools}
    settings = {"modules": [f"{tmp_path.name}.py"], "http": {"bank": bank}, "tools": policy}
    (tmp_path / "planward.yaml").write_text(json.dumps(settings))
    return tmp_path / "planward.yaml"


@pytest.fixture
def stage(config):
    with Rehearsal(config) as rehearsal:
        rehearsal.real("bank.keyed", "bank.findable", "bank.find", "bank.undo")
        yield rehearsal


@pytest.fixture
def move(tmp_path, server):
    return lambda place: (tmp_path / "address").write_text(place and f"{server.url}/{place}")


def plan(tool):
    return {"tenant": "acme", "steps": [{"id": "a", "tool": tool}]}


def test_a_stubbed_tool_asks_no_resolver(stage):
    stage.stub("bank.findable", {"id": 1})  # with no address, the resolver would raise
    assert stage.run(plan("bank.findable")).status == "success"


def test_repeats_lookups_verifications_and_undos_have_their_plans_credentials(stage, server, move):
    move("old")
    server.script += [drop, reply(body={"id": 1}), drop]
    assert stage.run(plan("bank.findable")).status == "success"
    stage.client.rollback(stage.run(plan("bank.keyed")).plan_id, by="ida")
    assert stage.proceed().status == "rolled_back"
    paths = [seen.line.partition("/old/")[2] for seen in server.seen]
    assert paths == ["findable", "find", "keyed", "keyed", "find", "undo"]
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer secret-of-acme"}


@pytest.mark.parametrize("tool", ["bank.keyed", "bank.findable"])
@pytest.mark.parametrize(("before", "after"), [("old", "new"), ("", "new"), ("old", "")])
def test_a_doubt_is_not_settled_at_another_address(stage, server, move, tool, before, after):
    move(before)
    server.script.append(lambda handler: (move(after), drop(handler)))
    stage.run(plan(tool))
    [escalation] = stage.client.escalations()
    assert (escalation.reason, len(server.seen)) == ("in_doubt", 1)
    assert "present base_url" in escalation.error.message
    stage.review("in_doubt", "resend")
    assert stage.proceed().status == "success"
    assert server.seen[1].line.startswith(f"POST /{after or 'shared'}/")


def test_the_address_outlives_a_worker(stage, server, move):
    move("old")
    stage.fault("bank.keyed", "crash")
    assert stage.run(plan("bank.keyed")).status == "success"
    assert [seen.line for seen in server.seen] == ["POST /old/keyed", "POST /old/keyed", "GET /old/find"]


def test_a_failing_resolver_raises_no_doubt_and_clears_none(stage, server, move, tmp_path):
    stage.run(plan("bank.keyed"))
    move("old")
    server.script.append(lambda handler: ((tmp_path / "address").unlink(), drop(handler)))
    stage.run(plan("bank.findable"))
    assert sorted(one.reason for one in stage.client.escalations()) == ["exhausted", "in_doubt"]
    assert len(server.seen) == 1


def test_a_probe_is_made_for_a_tenant(config, server, move):
    move("old")
    CliRunner().invoke(probe, ["bank.keyed", "--sandbox", str(config), "--tenant", "acme", "--yes"])
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer secret-of-acme"}


@pytest.mark.parametrize(("after", "status"), [("old", "rolled_back"), ("new", "escalated"), ("", "escalated")])
def test_only_the_writes_own_address_can_say_that_nothing_is_left_to_undo(stage, server, move, after, status):
    move("old")
    done = stage.run(plan("bank.keyed"))
    move(after)
    server.script += [drop, reply(404, {"error": "no such payment"})]
    stage.client.rollback(done.plan_id, by="ida")
    assert stage.proceed().status == status
