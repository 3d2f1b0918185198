"""Tenants in lists, pages and commands, and what each door tells a submitter about others."""

import json
from datetime import timedelta

import pytest
from starlette.testclient import TestClient

from planward.contracts.storage import Storage
from planward.store.redis import keys, retention
from support.bank import LOST_REPLY, Bank
from support.console import console_of, listed, post, values, words
from support.deployment import Deployment, balance, send
from support.processes import until
from support.web import PRINCIPALS, bearer, client_of

pytestmark = pytest.mark.slow

APPROVE = balance("b", requires_approval=True)
SENDERS = {
    "billing": PRINCIPALS["billing"] | {"tenants": ["*"]},
    "shop": PRINCIPALS["shop"] | {"tenants": ["*"], "allow": ["bank.send", "bank.balance"]},
    "sam": PRINCIPALS["sam"] | {"roles": ["submitter"], "allow": ["bank.balance"]},
}
TOOLS = {
    "bank.send": {"idempotency_key": "${args.ref}"},
    "bank.balance": {"deprecated": {"replacement": "bank.send_keyed"}},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("tenants"), Bank())
    try:
        site.start(principals=PRINCIPALS | SENDERS, tools=TOOLS)
        site.await_workers()
        with console_of(site) as site.console, TestClient(site.console.app) as site.http:
            yield site
    finally:
        site.close()
        site.bank.close()


def submit(site, name, plan_id, tenant, step, status, **fields):
    with client_of(site, name) as client:
        client.submit({"plan_id": plan_id, "tenant": tenant, "steps": [step], **fields})
    until(lambda: site.console.service.known_status(plan_id) == status)


def ids(site, name, path, **params):
    """From pages of one item."""
    page = site.http.get(path, params=params | {"limit": 1}, headers=bearer(name)).json()
    rest = ids(site, name, path, **params | {"after": page["next"]}) if page["next"] else []
    return [item["plan_id"] for item in page["items"]] + rest


def test_lists_show_and_filter_by_tenant_and_bulk_decisions_keep_to_it(site):
    for name, plan_id, tenant in [("billing", "a1", "acme"), ("shop", "a2", "acme"), ("shop", "b1", "acme.eu")]:
        submit(site, name, plan_id, tenant, APPROVE, "escalated", priority="high")
    for path, order in (("/v1/plans", -1), ("/v1/escalations", 1)):
        assert ids(site, "otto", path, tenant="acme") == ["a1", "a2"][::order]
        assert ids(site, "shop", path, tenant="acme") == ["a2"]
        assert ids(site, "billing", path, tenant="acme.eu") == []
        for wrong in ("", "acme:shop", "ac*"):
            assert "is not a tenant" in site.http.get(path, params={"tenant": wrong}, headers=bearer("otto")).text
    assert [ids(site, "otto", "/v1/escalations", plan_id="a1", tenant=one) for one in ("acme", "x")] == [["a1"], []]
    assert site.http.get("/v1/plans", headers=bearer("shop")).json()["items"][0]["tenant"] == "acme.eu"

    rita, other = site.console("rita"), site.case("b1").escalation_id
    assert listed(rita.get("/plans?tenant=acme&id=a")) == ["a2", "a1"]
    assert "Tenant acme Priority high" in words(rita.get("/plans/a1"))
    assert "Tenant acme.eu" in words(rita.get(f"/cases/{other}"))
    shown = values(rita.get("/?tenant=acme"), "shown")
    assert shown == [site.case(plan).escalation_id for plan in ("a1", "a2")]
    outcome = post(rita, "/bulk?tenant=acme", action="reject", case=[shown[0], other], confirmed="yes")
    assert "It is not an escalation of the tenant acme." in words(rita.get(outcome.headers["location"]), 200)

    assert "tenant: acme\n  priority: high" in site.cli("status", "a2").stdout
    assert json.loads(site.cli("plans", "--tenant", "acme.eu", "--json").stdout)["tenant"] == "acme.eu"
    assert "--tenant is blank" in site.cli("escalations", "resolve", "reject", "--all", "--yes", "--tenant", "").stderr
    done = site.cli("escalations", "resolve", "reject", "--tenant", "acme", "--yes")
    assert "TENANT" in done.stdout and "Resolved 1 escalation." in done.stderr
    assert ids(site, "otto", "/v1/escalations") == ["b1"]

    site.client.resolve(other, "reject", by="rita")
    for plan_id in ("a1", "a2", "b1"):
        site.ended(plan_id)
    site.client.erase("a1", by="otto")
    assert "1 escalation, newest first" in words(rita.get("/closed?tenant=acme"))
    assert ids(site, "otto", "/v1/plans", tenant="acme") == ["a2"]
    retention.expire(site.connection, Storage().model_copy(update={"retention": timedelta(0)}))
    assert site.redis.client.keys("planward:closed*") == []
    assert not site.redis.client.keys("planward:tenant-plans:*")
    assert not site.redis.client.exists(keys.TENANTS, keys.OPEN_BY_TENANT, keys.OPEN_BY_GROUP, keys.PLANS)


def test_no_door_tells_a_submitter_of_anothers_plan_or_of_other_tools(site):
    site.bank.plan("send", "shared", LOST_REPLY)
    submit(site, "billing", "hidden-plan", "acme", send("shared"), "escalated")
    submit(site, "shop", "mine", "acme", send("shared"), "running")
    until(lambda: site.client.status("mine").steps["shared"].waiting_on)
    shop = site.console("shop")
    assert "shares its idempotency key with plan hidden-plan" in words(site.console("rita").get("/plans/mine"))
    assert "hidden-plan" in site.cli("status", "mine").stdout

    def ask(path, body=None, name="shop"):
        headers = bearer(name) | {"Accept": "application/json, text/event-stream"}
        return site.http.request("POST" if body else "GET", path, json=body, headers=headers).text

    def mcp(method, **params):
        return ask("/mcp", {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, "sam")

    def everything():
        paths = ["plans", "plans?tenant=acme", "plans/mine", "plans/mine/changes", "plans/mine/events", "escalations"]
        paths += ["tools", "tools?to_call=true", "schema?tools=true", "schema?strict=true", "schema?only=bank.send_key"]
        yield from (ask(f"/v1/{path}") for path in paths)
        pages = ["/", "/plans", "/plans/mine", "/plans/mine/steps/shared", "/tools"]
        yield from (words(shop.get(page), 200) for page in pages)
        yield from (words(shop.get(f"/cases/{case.escalation_id}"), 200) for case in site.client.escalations("mine"))
        yield ask("/v1/plans/check", {"tenant": "acme", "steps": [balance("b")]})
        yield mcp("tools/list")

    waiting = " ".join(everything())
    site.client.resolve(site.case("hidden-plan").escalation_id, "fail", by="rita")
    site.case("mine")
    said = waiting + " ".join(everything())
    assert "another plan, which holds" in said and "Another plan made this call" in said and "is deprecated" in said
    assert [secret for secret in ("hidden-plan", "billing", "send_keyed", "py.ask") if secret in said] == []

    site.client.hold_tools("bank.*", by="otto", tenant="frozen")
    assert "stopped by the switch on bank.* for tenant frozen" in words(shop.get("/tools"))
    assert "frozen" not in words(site.console("sam").get("/tools"))  # which may name no tenant
    site.client.resume_tools("bank.*", by="otto", tenant="frozen")

    def refusals(tool):
        plan = {"steps": [{"tool": tool, "args": {"reff": 1}}]}
        by_mcp = mcp("tools/call", name=tool, arguments={})
        call = json.loads(ask("/v1/calls", {"tool": tool}, "sam"))
        answers = [
            ask("/v1/plans", plan, "sam"),
            ask("/v1/plans/check", plan, "sam"),
            call["message"],
            call["error"]["kind"],
        ]
        return [text.replace(tool, "X") for text in (*answers, json.loads(by_mcp)["result"]["content"][0]["text"])]

    real = refusals("bank.send_keyed")
    assert real == refusals("bank.send_keyer") and "sam may not call X" in real[2]
