"""The official Python client, against `planward serve` and against `planward mcp` with a Redis URL."""

import asyncio
import json
import re
import uuid

import pytest

from planward.contracts.agent import offered_names
from support.bank import HANG, LOST_REPLY
from support.gateway import about, connected, running_gateway, text
from support.processes import until
from support.web import Server

pytestmark = [pytest.mark.slow, pytest.mark.anyio]

EVERY_WAY = pytest.mark.parametrize(
    ("transport", "mode", "revision"),
    [(way, *mode) for way in ("http", "stdio") for mode in [("legacy", "2025-11-25"), ("auto", "2026-07-28")]],
)
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with running_gateway(tmp_path_factory.mktemp("gateway")) as site:
        yield site


def transfer(cents=100):
    return {"ref": uuid.uuid4().hex, "cents": cents}


@EVERY_WAY
async def test_a_write_is_made_once_through_repeats_an_approval_and_a_cancellation(gateway, transport, mode, revision):
    small, large, slow = transfer(), transfer(5000), transfer()
    async with connected(gateway, transport, mode) as client:
        assert client.protocol_version == revision
        first, again = [await client.call_tool("bank__send", small) for _ in range(2)]
        assert not first.is_error and json.loads(text(first)) == first.structured_content == again.structured_content
        assert about(again)["repeated"] and "nothing new was done" in text(again)

        for waiting in [await client.call_tool("bank__send", large) for _ in range(2)]:
            case = gateway.case(about(waiting)["plan_id"]).escalation_id
            assert waiting.is_error and waiting.structured_content is None
            assert text(waiting).startswith("PENDING") and "again with the same arguments" in text(waiting)
            assert text(waiting).endswith(f" https://planward.example.com/cases/{case}")
        gateway.client.resolve(case, "approve", by="rita", args=large | {"cents": 900})
        amended = await client.call_tool("bank__send", large)
        assert amended.structured_content["cents"] == 900 and "rita changed the arguments" in text(amended)

        gateway.bank.wake.clear()
        gateway.bank.plan("send", slow["ref"], HANG)
        abandoned = asyncio.create_task(client.call_tool("bank__send", slow))
        await asyncio.to_thread(until, lambda: gateway.bank.asked("send", slow["ref"]))
        abandoned.cancel()
        await asyncio.wait([abandoned])
        await client.call_tool("bank__balance", {"ref": "a"})  # by now the server has seen the cancellation
        gateway.bank.wake.set()
        assert about(await client.call_tool("bank__send", slow))["state"] == "done"
    assert [len(gateway.bank.asked("send", args["ref"])) for args in (small, large, slow)] == [1, 1, 1]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_awkward_tools_are_listed_and_their_results_pass_the_clients_checks(gateway, mode):
    tree = {"at": "2026-01-02T03:04:05", "children": [{"at": "2026-01-02T03:04:05", "children": []}]}
    async with connected(gateway, mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert len(tools) > 300 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in tools)
        assert tools["odd__tree"].output_schema["properties"]["at"] == {"type": "string"}
        assert (tools["up__look"].title, tools["up__look"].annotations.idempotent_hint) == ("Have a look", None)
        hints = [tools[name].annotations for name in ("bank__balance", "bank__send_idempotent", "bank__send_keyed")]
        assert [(one.read_only_hint, one.idempotent_hint) for one in hints] == [(1, 1), (0, 1), (0, 0)]
        for name, args, structured in [
            ("odd__tree", tree, tree),
            ("odd__nothing", tree, {}),
            ("odd__list", {"give": [1, 2]}, {"result": [1, 2]}),
            ("odd__loose", {"give": 7}, {"result": 7}),
            ("odd__with-dash", {"give": {"a": None, "b": "${inputs.b}"}}, {"a": None, "b": "${inputs.b}"}),
            ("odd__with-dash", {"give": False}, {"result": False}),
        ]:
            result = await client.call_tool(name, args)
            assert (result.is_error, result.structured_content) == (False, structured)
        odd = [name for name in tools if name.startswith(("odd__a", "odd__has", "odd__very"))]
        reached = [(await client.call_tool(name)).structured_content["result"] for name in odd]
        assert list(offered_names(reached).values()) == odd and len(odd) == 5
        shared = await client.call_tool("odd__a__b")
        assert shared.is_error and all(name in text(shared) for name in odd if name.startswith("odd__a"))


async def test_a_servers_text_and_images_arrive_as_they_were(gateway):
    content = [{"type": "text", "text": 'A "dot"\n'}, {"type": "image", "data": "AAAA", "mimeType": "image/png"}]
    async with connected(gateway) as client:
        result = await client.call_tool("up__look", {"reply": {"result": {"content": content}}})
    assert [block.model_dump(by_alias=True, exclude_none=True) for block in result.content] == content
    assert result.structured_content == {"text": 'A "dot"\n'}


async def test_a_doubt_is_an_error_and_its_settling_a_success_whatever_the_output(gateway):
    args = transfer()
    gateway.bank.plan("send", args["ref"], LOST_REPLY)
    async with connected(gateway) as client:
        doubt = await client.call_tool("bank__send", args)
        assert doubt.is_error and text(doubt).startswith("UNKNOWN")
        gateway.client.resolve(about(doubt)["escalation_id"], "done", by="rita", output={"id": 1})
        assert (await client.call_tool("bank__send", args)).structured_content == {"id": 1}
        gateway.client.erase(about(doubt)["plan_id"], by="otto")
        erased = await client.call_tool("bank__send", args)
    assert not erased.is_error and "erased" in text(erased) and len(gateway.bank.made(args["ref"])) == 1


async def test_a_scope_or_a_key_tells_calls_apart(gateway):
    args = transfer()
    async with connected(gateway, headers={"Planward-Scope": "one"}) as client:
        metas = [None, {"planward/scope": "one"}, {"planward/scope": "two"}, *[{"planward/key": "k"}] * 2]
        results = [await client.call_tool("bank__send", args, meta=meta) for meta in metas]
        wrong = await client.call_tool("bank__send", args, meta={"planward/scope": 0})
    assert [about(result)["repeated"] for result in results] == [False, True, False, False, True]
    assert wrong.is_error and "A scope is text" in text(wrong) and len(gateway.bank.made(args["ref"])) == 3


async def test_a_principal_has_only_its_own_tools(gateway):
    async with connected(gateway, name="shop") as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["bank__balance"]
        results = [await client.call_tool(name, transfer()) for name in ("bank__send", "bank__balance", "no such", "")]
    assert {(result.is_error, about(result)["state"]) for result in results} == {(True, "refused")}
    assert about(results[0])["error"]["kind"] == "denied" and 'no argument "cents"' in text(results[1])


def test_a_request_needs_a_submitters_token_and_no_other_sites_page(gateway):
    def status(name, **headers):
        with gateway.server.as_(name) as http:
            return http.post("/mcp", json=PING, headers=headers).status_code

    assert [status(None), status(None, Authorization="Bearer wrong"), status("rita")] == [401, 401, 403]
    assert [status("shop", Origin=origin) for origin in ("https://other.example", gateway.server.url)] == [403, 200]


def test_serve_works_without_the_sdk(gateway):
    server = Server(gateway, "--config", gateway.write("bare.yaml", {}), lacking="mcp")
    token = re.search(r"Token +(\S+)", server.process.output())[1]
    with server.as_() as http:
        reply = http.post("/mcp", json=PING, headers={"Authorization": f"Bearer {token}"})
    assert reply.status_code == 404 and "mcp extra" in reply.json()["detail"]
