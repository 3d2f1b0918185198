import json
import re
from urllib.parse import quote

import anyio
import jsonschema_rs
import pytest

from planward.contracts.errors import PlanwardError
from planward.machine.events import Submitted
from support.bank import LOST_REPLY
from support.deployment import balance, send
from support.processes import until
from support.web import bearer


def problem(reply):
    body = reply.json()
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert body["status"] == reply.status_code and body["title"] and body["detail"]
    return (reply.status_code, body["code"], *(item["path"] for item in body["problems"]))


@pytest.mark.parametrize("plan_id", ["a/b/changes", "50%25 off?#", "naïve\r\nSet-Cookie: x", "check", "..", "@.."])
def test_a_plan_with_any_id_is_stored_once_and_found_at_its_location(api, plan_id):
    plan = {"plan_id": plan_id, "steps": [send(ref := api.unique("once"))]}
    first = api.ask("billing", "POST /v1/plans", plan)
    assert (first.status_code, first.json()) == (202, {"plan_id": plan_id, "status": "queued"})
    location = first.headers["Location"]
    assert location == "/v1/plans/" + ("@.." if plan_id == ".." else quote(plan_id, safe=""))
    api.site.ended(plan_id)
    assert api.ask("billing", f"GET {location}").json()["plan_id"] == plan_id
    assert api.all("billing", f"{location}/events", "tool") == ["bank.send"]

    assert problem(api.ask("billing", "POST /v1/plans", plan | {"goal": "x"})) == (409, "plan_conflict")
    assert problem(api.ask("sam", "POST /v1/plans", plan)) == (409, "plan_conflict")
    for _ in ("while it is stored", "once it is erased"):
        again = api.ask("billing", "POST /v1/plans", plan)
        assert (again.status_code, again.json()["status"], again.headers["Location"]) == (200, "success", location)
        assert api.ask("otto", f"DELETE {location}").status_code == 204
    assert "was erased" in api.ask("billing", f"GET {location}").json()["detail"]
    assert len(api.site.bank.made(ref)) == 1


def test_a_bad_plan_gets_every_problem_by_its_path_and_keeps_its_id_free(api):
    steps = [{"tool": "bank.sned"}, {"tool": "bank.send", "args": {"ref": "r", "cents": "x"}}, {"slep": 1}]
    for line in ("POST /v1/plans", "POST /v1/plans/check"):
        found = problem(api.ask("billing", line, {"plan_id": "mended", "steps": steps}))
        assert found == (422, "invalid_plan", "steps[0].tool", "steps[1].args.cents", "steps[2].slep")
        assert problem(api.ask("shop", line, {"steps": [send("r")]})) == (403, "denied", "steps[0].tool")
    plan = {"plan_id": "mended", "steps": [send("mended")]}
    [call] = api.ask("billing", "POST /v1/plans/check", plan).json()["calls"]
    assert (call["step_id"], call["tool"], call["version"], call["effect"]) == ("mended", "bank.send", "1", "write")
    assert api.ask("billing", "POST /v1/plans", plan).status_code == 202


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"steps": [], "steps": []}', 400),
        (b'{"inputs": {"n": NaN}}', 400),
        (b"steps: []", 400),
        (b'"\xff"', 400),
        (b"[" * 100_000, 400),
        (b"9" * 5000, 400),
        (b'{"note": 1e999}', 422),
        (b'{"note": "\\ud800", "\\ud800": 1}', 422),
        (b"[]", 422),
        (b"null", 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_body_that_is_not_plain_json_of_the_right_shape_is_refused(api, body, status):
    for line in ("POST /v1/plans", "POST /v1/plans/any/hold", "POST /v1/escalations/any/resolve"):
        assert problem(api.ask("otto", line, content=body))[0] == status


@pytest.mark.parametrize(
    ("name", "length", "status", "chunks"),
    [(None, None, 401, 0), ("rita", None, 403, 0), ("billing", 16_000_001, 413, 0), ("billing", None, 413, 17)],
)
def test_no_more_of_a_body_is_read_than_its_sender_may_send(api, name, length, status, chunks):
    headers = (bearer(name) if name else {}) | ({"Content-Length": str(length)} if length else {})
    scope = {"type": "http", "method": "POST", "raw_path": b"/v1/plans", "query_string": b""}
    scope["headers"] = [(field.lower().encode(), value.encode()) for field, value in headers.items()]
    read, sent = [], []

    async def endless():
        read.append(1)
        assert len(read) < 100
        return {"type": "http.request", "body": b" " * 1_000_000, "more_body": True}

    async def keep(message):
        sent.append(message)

    anyio.run(api.app, scope, endless, keep)
    assert (sent[0]["status"], len(read)) == (status, chunks)


def test_every_kind_of_error_is_a_problem(api, monkeypatch):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic eDp5"}):
        reply = api.ask(None, "GET /v1/plans?limit=x", headers=headers)
        assert problem(reply) == (401, "unauthenticated")
        assert reply.headers["WWW-Authenticate"].startswith("Bearer")
    for path in ("/v1", "/v1/plans/", "/v1/plans/a/b", "/v1/plans/%ff"):
        assert problem(api.ask("otto", f"GET {path}")) == (404, "not_found")
    reply = api.ask("otto", "PUT /v1/plans")
    assert (problem(reply), reply.headers["Allow"]) == ((405, "method_not_allowed"), "GET, POST")
    assert problem(api.ask("otto", "GET /v1/plans?limit=0&status=done")) == (422, "invalid_input", "status", "limit")
    for path in ("/v1/plans", "/v1/escalations", "/v1/tools", "/v1/stop-switches"):
        assert problem(api.ask("otto", f"GET {path}?after=nonsense"))[:2] == (422, "invalid_input")

    def fails_with(error):
        def submit(*_, **__):
            raise error

        monkeypatch.setattr(api.service._journal, "submit", submit)
        return api.ask("otto", "POST /v1/plans", {"steps": [balance("b")]})

    full = fails_with(PlanwardError("store_full", "Redis is full."))
    assert (problem(full), full.headers["Retry-After"]) == ((503, "store_full"), "5")
    bug = fails_with(KeyError("private"))
    assert problem(bug) == (500, "internal_error") and "private" not in bug.text


def test_a_plan_joins_the_trace_of_its_request(api):
    def trace_of(header):
        plan_id = api.ask("shop", "POST /v1/plans", {"steps": [balance("b")]}, {"traceparent": header}).json()[
            "plan_id"
        ]
        [submitted] = (e for e in api.service.reader(plan_id).news() if isinstance(e, Submitted))
        return submitted.trace

    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    assert (trace_of(parent), trace_of("nonsense")) == (parent, None)


def test_a_doubt_is_amended_and_resent_and_its_plan_signalled_and_rolled_back(api):
    api.site.bank.plan("send", "doubt", LOST_REPLY)
    step = {"step_id": "pay", "tool": "bank.send", "args": {"ref": "doubt", "cents": 5, "card": "4000-0002"}}
    plan_id = api.submit("billing", step, {"step_id": "wait", "wait_for": "a/b"}, until_it_is="escalated")
    [case] = api.ask("rita", f"GET /v1/escalations?plan_id={plan_id}&reason=in_doubt&tool=bank.*").json()["items"]
    assert (case["open"], case["args"]["card"]) == (True, "•••")
    assert not api.all("rita", "/v1/escalations", "reason", plan_id=plan_id, reason="approval")

    path = f"/v1/escalations/{case['escalation_id']}"
    wrong = api.ask("rita", f"POST {path}/resolve", {"action": "resend", "args": case["args"] | {"cents": "six"}})
    assert problem(wrong) == (422, "invalid_input", "args.cents")
    resend = {"action": "resend", "args": case["args"] | {"cents": 6}}
    until(lambda: api.ask("rita", f"POST {path}/resolve", resend).status_code == 204)
    assert api.ask("rita", f"GET {path}").json()["open"] is False

    assert problem(api.ask("billing", f"POST /v1/plans/{plan_id}/signals/ab")) == (409, "invalid_action")
    api.ask("billing", f"POST /v1/plans/{plan_id}/signals/a%2Fb", {"data": {"ok": 1}})
    assert api.site.ended(plan_id).steps["wait"].output == {"ok": 1}
    api.ask("billing", f"POST /v1/plans/{plan_id}/rollback", {"note": "A mistake"})
    until(lambda: api.service.known_status(plan_id) == "rolled_back")
    resent = api.site.bank.made("doubt")[-1]
    assert (resent["cents"], resent["card"], resent["state"]) == (6, "4000-0002", "reversed")


def test_a_stop_switch_holds_calls_until_it_is_lifted(api):
    assert 'Did you mean "py.echo"' in api.ask("otto", "PUT /v1/stop-switches/py.ecko").json()["detail"]
    api.ask("otto", "PUT /v1/stop-switches/py.e*", {"note": "It stutters"})
    plan_id = api.submit("billing", {"step_id": "s", "tool": "py.echo"})
    until(lambda: api.service.status(plan_id).steps["s"].waiting_on)
    [switch] = api.ask("audrey", "GET /v1/stop-switches").json()["items"]
    assert (switch["pattern"], switch["by"], switch["note"]) == ("py.e*", "otto", "It stutters")
    api.ask("otto", "DELETE /v1/stop-switches/py.e*")
    assert api.site.ended(plan_id).status == "success"


def test_the_document_describes_plans_and_only_our_own_errors(api):
    document = api.ask(None, "GET /openapi.json").json()
    assert document["components"]["securitySchemes"]["bearer"]["scheme"] == "bearer"
    body = document["paths"]["/v1/plans"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    plans = jsonschema_rs.validator_for(body | {"components": document["components"]}, offline=True)
    assert plans.is_valid({"steps": [send("a", retry=2), {"id": 2, "sleep": "1s"}]})
    assert not plans.is_valid({"steps": [{"tol": "x"}]})
    assert "ValidationError" not in json.dumps(document)
    referred_to = set(re.findall(r'"#/components/schemas/([^"/]+)', json.dumps(document)))
    assert referred_to - document["components"]["schemas"].keys() == set()


def test_a_number_that_would_be_rounded_is_refused_in_any_body(api):
    waiting = api.submit("billing", {"wait_for": "go"})
    for name, path, body in [
        ("billing", "/v1/plans", '{"steps": [{"sleep": 0}], "inputs": {"a": ?}}'),
        ("billing", f"/v1/plans/{waiting}/signals/go", '{"data": ?}'),
        ("otto", "/v1/escalations/any/resolve", '{"action": "retry", "args": {"a": ?}}'),
    ]:
        reply = api.ask(name, f"POST {path}", content=body.replace("?", "12345678901234567.89"))
        assert problem(reply) == (400, "invalid_json") and "write it as text" in reply.json()["detail"]


def test_numbers_come_out_as_they_went_in(api):
    numbers = [2**200, -(2**63) - 1, 0.1 + 0.2, 1.0, -0.0, 1e22, 5e-324, "19.90"]
    plan_id = api.submit("billing", {"wait_for": "go"})
    api.ask("billing", f"POST /v1/plans/{plan_id}/signals/go", {"data": numbers})
    api.site.ended(plan_id)
    queued = [json.loads(json.loads(raw)["body"]) for raw in api.site.redis.client.lrange("planward.results", 0, -1)]
    outputs = [
        api.ask("billing", f"GET /v1/plans/{plan_id}").json()["steps"]["1"]["output"],
        json.loads(api.site.cli("status", plan_id, "--json").stdout)["steps"]["1"]["output"],
        api.service.changes(plan_id)[0].model_dump(mode="json")["output"],  # what a webhook is sent
        next(change["output"] for change in queued if (change["plan_id"], change["step_id"]) == (plan_id, "1")),
    ]
    assert list(map(repr, outputs)) == [repr(numbers)] * 4
