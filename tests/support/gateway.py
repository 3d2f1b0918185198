"""A deployment for MCP clients: a bank, awkward tools and an upstream MCP server, over both transports."""

from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from support.bank import Bank
from support.deployment import Deployment
from support.mcp_server import COMMAND
from support.processes import PLANWARD
from support.web import PRINCIPALS, TOKENS, Server, bearer

MODULE = str(Path(__file__).with_name("gateway_tools.py"))


@contextmanager
def running_gateway(folder):
    site = Deployment(folder, Bank())
    try:
        site.start(
            modules=[MODULE],
            mcp={"up": {"command": COMMAND, "trust_hints": True}},
            principals=PRINCIPALS | {"shop": PRINCIPALS["shop"] | {"allow": ["bank.balance"]}},
            public_url="https://planward.example.com/",
            rules=[{"name": "large", "tool": "bank.send", "when": "${args.cents} > 1000", "then": "require_approval"}],
        )
        site.server = Server(site)
        site.await_workers()
        yield site
    finally:
        site.close()
        site.bank.close()


@asynccontextmanager
async def connected(site, transport="http", mode="auto", name="billing", headers=None):
    if transport == "stdio":
        server = StdioServerParameters(command=PLANWARD, args=["mcp"], env=site.env | {"PLANWARD_TOKEN": TOKENS[name]})
        async with Client(server, mode=mode) as client:
            yield client
        return
    async with (
        httpx2.AsyncClient(headers=bearer(name) | (headers or {}), timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{site.server.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


def about(result):
    return result.meta["planward/call"]


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")
