"""Each role against each route. The routes come from the app, so one that is not in the table fails."""

import pytest
from fastapi.routing import iter_route_contexts

from planward.web.api import create_api
from support.deployment import balance, send
from support.web import ROLES

WAIT = {"wait_for": "go"}

# The plan or the case is billing's. shop is another submitter, and sam is a submitter and a reviewer.
CALLERS = (None, "billing", "shop", "rita", "sam", "audrey", "otto")
STATUSES = {
    "submit_plan": (401, 202, 202, 403, 202, 403, 202),
    "check_plan": (401, 200, 200, 403, 200, 403, 200),
    "upload_file": (401, 201, 201, 403, 201, 403, 201),
    "download_file": (401, 200, 404, 200, 200, 200, 200),
    "list_plans": (401, 200, 200, 200, 200, 200, 200),
    "get_plan": (401, 200, 404, 200, 200, 200, 200),
    "list_changes": (401, 200, 404, 200, 200, 200, 200),
    "stream_changes": (401, 200, 404, 200, 200, 200, 200),
    "list_decisions": (401, 200, 404, 200, 200, 200, 200),
    "erase_plans": (401, 403, 403, 403, 403, 403, 200),
    "list_events": (401, 200, 404, 200, 200, 200, 200),
    "signal_plan": (401, 200, 404, 403, 403, 403, 200),
    "hold_plan": (401, 200, 404, 403, 403, 403, 200),
    "resume_plan": (401, 200, 404, 403, 403, 403, 200),
    "cancel_plan": (401, 200, 404, 403, 403, 403, 200),
    "rollback_plan": (401, 200, 404, 403, 403, 403, 200),
    "erase_plan": (401, 403, 404, 403, 403, 403, 204),
    "list_escalations": (401, 200, 200, 200, 200, 200, 200),
    "get_escalation": (401, 200, 404, 200, 200, 200, 200),
    "resolve_escalation": (401, 403, 403, 204, 204, 403, 204),
    "list_tools": (401, 200, 200, 200, 200, 200, 200),
    "get_schema": (401, 200, 200, 403, 200, 403, 200),
    "list_stop_switches": (401, 403, 403, 200, 200, 200, 200),
    "hold_tools": (401, 403, 403, 403, 403, 403, 204),
    "resume_tools": (401, 403, 403, 403, 403, 403, 204),
    "call": (401, 200, 200, 403, 200, 403, 200),
    "get_call": (401, 200, 404, 404, 404, 404, 404),
    "mcp": (401, 200, 200, 403, 200, 403, 200),
    "call_back": (404, 404, 404, 404, 404, 404, 404),
    "get_metrics": (401, 403, 403, 200, 200, 200, 200),
    "get_health": (200, 200, 200, 200, 200, 200, 200),
    "get_readiness": (200, 200, 200, 200, 200, 200, 200),
    "openapi": (200, 200, 200, 200, 200, 200, 200),
}
BODIES = {
    "erase_plans": {"correlation_id": "nobody's"},
    "mcp": {"jsonrpc": "2.0", "id": 1, "method": "ping"},
    "call": {"tool": "bank.balance", "args": {"ref": "b"}},
    "submit_plan": {"steps": [balance("b")]},
    "check_plan": {"steps": [balance("b")]},
    "resolve_escalation": {"action": "reject"},
}
ROUTES = list(iter_route_contexts(create_api(None, None, lambda: False).routes))


def a_path_for(api, route):
    """With a new plan, case or switch for the route to act on."""
    ids = {"name": "go", "pattern": "bank.show", "token": "wrong"}
    if "{escalation_id}" in route.path:
        plan_id = api.submit("billing", balance("b", requires_approval=True), until_it_is="escalated")
        ids["escalation_id"] = api.site.case(plan_id).escalation_id
    elif route.name == "upload_file":
        return f"{route.path}?name=empty"
    elif route.name == "download_file":
        file = api.ask("billing", "POST /v1/files?name=empty").json()
        ids["plan_id"] = api.submit("billing", balance("b"), inputs={"file": file}, until_it_is="success")
        ids["digest"] = file["digest"]
    elif route.name == "get_call":
        ids["plan_id"] = api.ask("billing", "POST /v1/calls", BODIES["call"]).json()["plan_id"]
    elif "{plan_id}" in route.path and "POST" in route.methods:
        ids["plan_id"] = api.submit("billing", WAIT, until_it_is="running")
    elif "{plan_id}" in route.path:
        ids["plan_id"] = api.submit("billing", balance("b"), until_it_is="success")
    elif route.name == "resume_tools":
        api.service.hold_tools(ids["pattern"], by="otto")
    return route.path.format(**ids)


def test_the_table_has_every_principal_and_no_other_route():
    assert {*CALLERS} == {None, *ROLES}
    assert sorted(STATUSES) == sorted(route.name for route in ROUTES)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.name)
@pytest.mark.slow
def test_each_role_gets_what_the_table_says_and_the_document_lists(api, route):
    [method] = route.methods - {"HEAD"}
    replies = [api.ask(name, f"{method} {a_path_for(api, route)}", BODIES.get(route.name)) for name in CALLERS]
    api.ask("otto", "DELETE /v1/stop-switches/bank.show")

    assert tuple(reply.status_code for reply in replies) == STATUSES[route.name]
    if route.name not in ("openapi", "mcp"):
        described = api.ask(None, "GET /openapi.json").json()["paths"][route.path][method.lower()]
        assert {*STATUSES[route.name]} <= {*map(int, described["responses"])}
        assert ("security" in described) == (replies[0].status_code == 401)


def test_nobody_approves_their_own_plan_whatever_their_roles(api):
    for name in ("sam", "otto"):
        ref = api.unique("own")
        plan_id = api.submit(name, send(ref, requires_approval=True))
        resolve = f"POST /v1/escalations/{api.site.case(plan_id).escalation_id}/resolve"
        for body in ({"action": "approve"}, {"action": "approve", "args": {"ref": ref, "cents": 1}}):
            refused = api.ask(name, resolve, body)
            assert (refused.status_code, refused.json()["code"]) == (403, "forbidden")
        assert api.ask(name, resolve, {"action": "approve", "by": "rita"}).json()["problems"][0]["path"] == "by"
        assert api.ask(name, resolve, {"action": "done"}).json()["code"] == "invalid_action"
        assert not api.site.bank.made(ref)

        assert api.ask("rita", resolve, {"action": "approve"}).status_code == 204
        assert api.site.ended(plan_id).status == "success"
        assert api.ask("rita", resolve, {"action": "approve"}).json()["code"] == "already_resolved"


def test_to_a_submitter_the_plans_and_cases_of_others_do_not_exist(api):
    theirs = api.submit("billing", balance("b", requires_approval=True), until_it_is="escalated")
    own = api.submit("shop", balance("b", requires_approval=True), until_it_is="escalated")
    erased = api.submit("billing", balance("b"), until_it_is="success")
    api.service.record.erase(erased, by="otto")

    def answer(line, name, body=None):
        return api.ask("shop", line.format(name), body and body | {"plan_id": name}).text.replace(name, "ID")

    for plan_id in (theirs, erased):
        for line in ("GET /v1/plans/{}", "POST /v1/plans/{}/cancel", "GET /v1/escalations?plan_id={}"):
            assert answer(line, plan_id) == answer(line, "no-such-plan")
        denied = {"steps": [send("x")]}
        assert answer("POST /v1/plans", plan_id, denied) == answer("POST /v1/plans", "no-such-plan", denied)
    assert answer("GET /v1/escalations/{}", api.site.case(theirs).escalation_id) == answer(
        "GET /v1/escalations/{}", "zz"
    )

    assert {theirs, own} & {*api.all("shop", "/v1/plans", "plan_id")} == {own}
    assert {*api.all("shop", "/v1/escalations", "principal")} == {"shop"}
    assert {theirs, own} <= {*api.all("audrey", "/v1/escalations", "plan_id")}
    assert api.all("shop", "/v1/tools", "name") == ["bank.balance", "py.ask"]


def test_a_submitter_cannot_get_round_an_operators_hold(api):
    plan_id = api.submit("billing", WAIT, until_it_is="running")
    assert api.ask("otto", f"POST /v1/plans/{plan_id}/hold").json()["status"] == "held"
    api.ask("billing", f"POST /v1/plans/{plan_id}/hold")
    for command in ("resume", "cancel", "rollback"):
        assert api.ask("billing", f"POST /v1/plans/{plan_id}/{command}").status_code == 403
    assert api.ask("otto", f"POST /v1/plans/{plan_id}/resume").json()["status"] == "running"


def test_an_operators_hold_replaces_the_senders_own(api):
    plan_id = api.submit("billing", WAIT, until_it_is="running")
    for name in ("billing", "otto"):
        assert api.ask(name, f"POST /v1/plans/{plan_id}/hold").json()["status"] == "held"
    assert "otto has held" in api.ask("billing", f"POST /v1/plans/{plan_id}/resume").json()["detail"]


def test_only_its_sender_gets_a_plan_unmasked_and_ids_are_never_masked(api):
    # These cards read like the plan's id and like a status, and one is in no call.
    plan_id = api.submit(
        "billing",
        {"step_id": "pay", "tool": "bank.send", "args": {"ref": "r", "cents": 1, "card": "success"}},
        plan_id="4242-4242",
        inputs={"card": "4242-4242"},
        outputs={"paid_with": "${inputs.card}"},
        goal="Charge 4242-4242",
        until_it_is="success",
    )
    own, other = (api.ask(name, f"GET /v1/plans/{plan_id}").json() for name in ("billing", "otto"))
    assert (own["output"], own["steps"]["pay"]["output"]["card"]) == ({"paid_with": "4242-4242"}, "success")
    assert (other["output"], other["steps"]["pay"]["output"]["card"]) == ({"paid_with": "•••"}, "•••")
    assert (other["plan_id"], other["status"], other["goal"]) == (plan_id, "success", "Charge •••")

    last = api.ask("rita", f"GET /v1/plans/{plan_id}/changes").json()["items"][-1]
    assert (last["plan_id"], last["status"], last["output"]) == (plan_id, "success", {"paid_with": "•••"})
    assert '"paid_with":"•••"' in api.ask("rita", f"GET /v1/plans/{plan_id}/changes/stream").text

    refused = api.site.submit(send("r"), metadata={"card": "5555-5555"})  # with no token, so it is never accepted
    assert api.site.ended(refused).status == "failed"
    assert api.ask("rita", f"GET /v1/plans/{refused}").json()["metadata"] == {"card": "•••"}
