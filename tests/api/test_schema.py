import json

import jsonschema_rs


def named_in(schema):
    calls = (node.get("properties", {}).get("tool", {}) for node in schema["$defs"].values())
    return {name for call in calls for name in [call.get("const"), *call.get("enum", ())] if name and "@" not in name}


def test_a_principal_is_shown_only_the_tools_that_it_may_call(api):
    for option in ("tools", "strict"):
        assert named_in(api.ask("shop", f"GET /v1/schema?{option}=true").json()) == {"bank.balance", "py.ask"}
    assert named_in(api.ask("shop", "GET /v1/schema?only=bank.*").json()) == {"bank.balance"}
    assert named_in(api.ask("shop", "GET /v1/schema").json()) == set()
    hidden = api.ask("shop", "GET /v1/schema?only=bank.balance&only=bank.send")
    assert (hidden.status_code, hidden.json()["detail"]) == (422, 'No tool on offer matches "bank.send".')


def test_a_plan_written_under_the_strict_schema_runs(api):
    reply = api.ask("billing", "GET /v1/schema?strict=true&only=bank.send")
    ref = api.unique("folded")
    args = {"ref": ref, "cents": "${steps.sum.output.cents}", "_more": []}
    steps = [
        {"id": "sum", "compute": {"_more": [{"name": "cents", "value": "6 * 7"}]}, "_more": []},
        {"id": "pay", "tool": "bank.send", "args": args, "_more": []},
    ]
    written = {"goal": "Pay.", "steps": steps, "_more": [{"deadline": "5m"}]}
    jsonschema_rs.validate(reply.json(), written)
    assert "Planward-Warning" not in reply.headers

    assert api.ask("billing", "POST /v1/plans", written | {"plan_id": ref}).status_code == 202
    ended = api.site.ended(ref)
    assert (ended.status, ended.steps["pay"].args) == ("success", {"ref": ref, "cents": 42})
    assert json.loads(api.site.cli("schema", "--strict", "--only", "bank.send").stdout) == reply.json()


def test_a_schema_over_a_limit_comes_with_a_warning(api, monkeypatch):
    monkeypatch.setattr("planward.tools.plan_schema.excesses", lambda schema: ["It is too large."])
    reply = api.ask("shop", "GET /v1/schema?strict=true")
    assert reply.status_code == 200
    assert reply.headers["Planward-Warning"] == "It is too large. Choose fewer tools with the parameter only."
