"""The TypeScript SDK's client, which most desktop clients are built on. Node finds it through NODE_PATH."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.gateway import running_gateway
from support.processes import PLANWARD, required_program
from support.web import TOKENS, bearer

SCRIPT = Path(__file__).parents[1] / "support/mcp_client.cjs"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    probe = [required_program("node"), "-e", "require.resolve('@modelcontextprotocol/sdk/client/index.js')"]
    if subprocess.run(probe, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The SDK is not in NODE_PATH. .ci/run installs it.")
    with running_gateway(tmp_path_factory.mktemp("gateway")) as site:
        yield site


def visit(site, transport, *calls):
    ways = {
        "stdio": {"command": PLANWARD, "args": ["mcp"], "env": site.env | {"PLANWARD_TOKEN": TOKENS["billing"]}},
        "http": {"url": f"{site.server.url}/mcp", "headers": bearer("billing")},
    }
    given = json.dumps({transport: ways[transport], "calls": calls})
    done = subprocess.run(["node", SCRIPT], input=given, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_it_takes_every_schema_and_result_and_pays_once(gateway, transport):
    pay, tree = ("bank__send", {"ref": transport, "cents": 5000}), {"at": "2026-01-02T03:04:05", "children": []}
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    look = ("up__look", {"reply": {"result": {"content": [image]}}})
    odd = [("odd__tree", tree), ("odd__nothing", tree), ("odd__list", {"give": [1]}), ("odd__loose", {"give": 7})]
    seen = visit(gateway, transport, pay, look, *odd)
    pending, picture, *others = seen["results"]
    assert len(seen["names"]) > 300 and picture["content"] == [image]
    assert [result["structuredContent"] for result in others] == [tree, {}, {"result": [1]}, {"result": 7}]
    assert pending["isError"] and pending["content"][0]["text"].startswith("PENDING")

    gateway.client.resolve(gateway.case().escalation_id, "approve", by="rita")
    results = visit(gateway, transport, pay, pay)["results"]
    assert [result["structuredContent"] for result in results] == gateway.bank.made(transport) * 2
