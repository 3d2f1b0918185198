"""The page's gateway, in front of a real upstream server."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from support.gateway import about, text
from support.processes import PLANWARD, required_program


def test_a_commit_waits_for_approval_and_is_made_once(checkout, site):
    required_program("git")
    [config], [entry], [told] = (checkout.blocks("docs/guides/gateway.md", kind) for kind in ("yaml", "json", "text"))
    site.write("planward.yaml", config)
    checkout.shell("git init -q notes && echo 1 > notes/agenda.txt")
    words = json.loads(entry.replace("/home/anna/gateway", str(site.folder)))["mcpServers"]["planward"]["args"]
    env = {"PATH": "/usr/bin:/bin", "PYTHONPATH": site.env.get("PYTHONPATH", "")}
    commit = {"repo_path": "notes", "message": "Add the agenda"}

    async def visit():
        async with Client(StdioServerParameters(command=PLANWARD, args=words, env=env, cwd="/")) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["git__git_reset"].annotations.destructive_hint is True
            assert tools["git__git_commit"].annotations.destructive_hint is False
            await client.call_tool("git__git_add", {"repo_path": "notes", "files": ["agenda.txt"]})
            pending = await client.call_tool("git__git_commit", commit)
            assert all(line.removesuffix(" …") in text(pending) for line in told.splitlines()[:2])
            checkout.shell(f"planward escalations resolve {about(pending)['escalation_id']} approve")
            return [await client.call_tool("git__git_commit", commit) for _ in range(2)]

    assert all(result.content[0].text.startswith("Changes committed") for result in asyncio.run(visit()))
    assert checkout.shell("git -C notes log --format=%s") == "Add the agenda\n"
