"""What a real deployment cannot cheaply be made to show: a store that is away, and outputs that break their schema."""

import asyncio
from dataclasses import replace

import pytest
from mcp import Client, MCPError

import planward
from planward.contracts.messages import CallResult
from planward.contracts.values import size_of
from planward.gateway import server
from planward.gateway.tools import output_schema
from planward.machine.call_result import SUCCEEDED
from planward.machine.tool_spec import Backoff, Listing, ToolSpec
from support.gateway import about, text

pytestmark = pytest.mark.anyio

OUTPUT = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOL = Listing(ToolSpec("write", Backoff(), 1, 1, 1, 1, 1), "", {}, OUTPUT, None, None, None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def client_of(call=None, tools=lambda: {"t.pay@1": TOOL}):
    return Client(server.Gateway(tools, call, lambda: None)._server())


@pytest.mark.parametrize(("output", "shown"), [({"id": "seven"}, '{"id":"seven"}'), (None, SUCCEEDED)])
async def test_a_success_whose_output_breaks_its_schema_is_still_a_success(output, shown):
    async def call(*_):
        return CallResult(state="done", output=output, message=SUCCEEDED)

    async with client_of(call) as client:
        result = await client.call_tool("t__pay")
    assert (result.is_error, result.structured_content, text(result)) == (False, {}, shown)


@pytest.mark.parametrize("hangs", [False, True])
async def test_without_the_store_a_call_is_unknown_and_says_to_repeat_it(monkeypatch, hangs):
    async def call(*_):
        if hangs:
            await asyncio.Event().wait()
        raise planward.PlanwardError("store_unavailable", "Redis at secret.internal is away.")

    if hangs:
        monkeypatch.setattr(server, "_ANSWER_WITHIN", 0.05)
    async with client_of(call) as client:
        result = await client.call_tool("t__pay")
    assert result.is_error and about(result)["state"] == "unknown" and "with the same arguments" in text(result)
    assert "secret.internal" not in result.model_dump_json()


async def test_the_list_waits_for_a_first_worker_and_is_never_empty_for_want_of_one(monkeypatch):
    catalogs = [{"t.pay@1": TOOL}, None]

    def tools():
        if catalog := catalogs and catalogs.pop():
            return catalog
        raise planward.PlanwardError("not_found", "No worker has published its tools.")

    async with client_of(tools=tools) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["t__pay"]
        monkeypatch.setattr(server, "WAIT", 0)
        with pytest.raises(MCPError, match="No worker"):
            await client.list_tools()


@pytest.mark.parametrize("width", [1, 3, 7, 40])
def test_an_output_schema_stays_small_when_its_parts_refer_to_each_other(width):
    node = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"$ref": "#"}}, {"$ref": "#"}]}
    schema = {"type": "object", "properties": {f"field_{number}": node for number in range(width)}}
    assert size_of(output_schema(replace(TOOL, output=schema))) < 20_000


def test_a_wrong_annotation_is_refused_where_it_is_declared():
    with pytest.raises(planward.PlanwardError, match="readonly"):
        planward.Tool("t.a", print, input={}, annotations={"readonly": True})
