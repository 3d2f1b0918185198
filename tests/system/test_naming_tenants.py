"""Each way in names a tenant, on one Redis, one worker and one server."""

import asyncio
import json
import subprocess
import uuid

import httpx2
import pytest
from mcp import Client, StdioServerParameters

import planward
from planward.testing import Rehearsal
from support.bank import Bank
from support.deployment import Deployment, send
from support.gateway import about, connected, text
from support.processes import PLANWARD, until
from support.web import PRINCIPALS, TOKENS, Server, bearer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("tenants"), Bank())
    site.write("nightly.json", json.dumps({"steps": [send("nightly")]}))
    site.env |= {"PLANWARD_TOKEN": TOKENS["billing"]}
    nightly = {"cron": "0 0 29 2 *", "plan": "nightly.json", "principal": "billing", "tenant": "eu-night"}
    try:
        site.start(
            principals=PRINCIPALS | {"billing": PRINCIPALS["billing"] | {"tenants": ["eu-*"]}},
            schedules={"nightly": nightly},
        )
        site.server = Server(site)
        site.await_workers()
        yield site
    finally:
        site.close()
        site.bank.close()


def transfer():
    return {"ref": uuid.uuid4().hex, "cents": 100}


def command(site, *words):
    return subprocess.run([PLANWARD, *words], cwd=site.folder, env=site.env, capture_output=True, text=True)


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_single_call_is_made_once_for_each_tenant_even_after_its_plan_is_erased(shop, is_remote):
    url, args = shop.server.url if is_remote else shop.redis.url, transfer()

    async def call_async(tenant):
        async with planward.AsyncClient(url, TOKENS["billing"]) as client:
            return await client.call("bank.send", args, tenant=tenant)

    with planward.Client(url, TOKENS["billing"]) as client:
        first = client.call("bank.send", args, tenant="eu-a")
        assert client.status(first.plan_id).tenant == "eu-a"
        shop.client.erase(first.plan_id, by="otto")
        assert [asyncio.run(call_async(tenant)).repeated for tenant in ("eu-b", "eu-a")] == [False, True]
        assert [client.call("bank.send", args, tenant=one).error.kind for one in ("us-a", None)] == ["denied"] * 2
    assert len(shop.bank.made(args["ref"])) == 2


@pytest.mark.parametrize("path", ["/v1/plans", "/v1/plans/check"])
def test_over_http_a_plan_for_a_stranger_is_denied_at_once(shop, path):
    plan = {"tenant": "us-a", "steps": [send("a")]}
    reply = httpx2.post(shop.server.url + path, json=plan, headers=bearer("billing"), trust_env=False).json()
    assert (reply["code"], reply["problems"][0]["path"]) == ("denied", "tenant")


def test_an_mcp_request_names_a_tenant_but_cannot_override_its_connections(shop):
    async def tenants_of(connection, *named):
        async with connection as client:
            results = [await client.call_tool("bank__send", transfer(), meta={"planward/tenant": one}) for one in named]
        return [text(one) if one.is_error else shop.client.status(about(one)["plan_id"]).tenant for one in results]

    assert asyncio.run(tenants_of(connected(shop), "eu-a")) == ["eu-a"]
    stdio = StdioServerParameters(command=PLANWARD, args=["mcp", "--tenant", "eu-b"], env=shop.env)
    for connection in (connected(shop, headers={"Planward-Tenant": "eu-b"}), Client(stdio)):
        own, other = asyncio.run(tenants_of(connection, None, "eu-a"))
        assert own == "eu-b" and 'is for the tenant "eu-b"' in other


def test_a_schedule_runs_for_its_tenant(shop):
    assert command(shop, "schedules", "run", "nightly").returncode == 0
    until(lambda: shop.bank.made("nightly"))
    listed = json.loads(command(shop, "schedules", "--json").stdout)
    assert listed["tenant"] == shop.client.status(listed["runs"][0]["plan_id"]).tenant == "eu-night"


def test_the_commands_give_a_file_its_tenant_and_never_another(shop):
    shop.write("plain.json", json.dumps({"steps": [send("file")]}))
    shop.write("theirs.json", json.dumps({"tenant": "us-a", "steps": [send("file")]}))
    plan = shop.client.wait(
        command(shop, "submit", "plain.json", "--tenant", "eu-a", "--priority", "low").stdout.strip()
    )
    assert (plan.status, plan.tenant, plan.priority) == ("success", "eu-a", "low")
    assert 'The plan names "us-a", not "eu-a"' in command(shop, "run", "theirs.json", "--tenant", "eu-a").stderr
    assert "tenant: No principal's tenants match us-a" in command(shop, "check", "theirs.json").stderr


def test_a_rehearsal_takes_a_tenant(shop):
    with Rehearsal(shop.folder / "planward.yaml") as stage:
        ran = [stage.run(shop.folder / "nightly.json", principal="billing", tenant=one) for one in ("eu-a", "us-a")]
    assert [(plan.tenant, plan.status) for plan in ran] == [("eu-a", "success"), ("us-a", "failed")]


def test_the_schema_for_a_model_has_no_tenant(shop):
    def fields(query):
        return httpx2.get(f"{shop.server.url}/v1/schema?{query}", headers=bearer("billing"), trust_env=False).text

    assert ['"tenant"' in fields(query) for query in ("", "tools=true", "strict=true")] == [True, False, False]
