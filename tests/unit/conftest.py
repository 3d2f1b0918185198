import asyncio
import time

import pytest
from msgspec.structs import replace

from planward.machine.events import Intent
from planward.machine.ports import Call
from planward.tools.schemas.model import ModelSchema


@pytest.fixture
def perform():
    """Make a call through a gate as a worker would. `about` is the tool that a lookup or verification is for."""

    def perform(gate, tool, args=None, *, purpose="call", about=None, scope=None, timeout=30):
        entry = gate.registry[tool]
        intent = Intent("token", entry.pin, "digest", 2, purpose, entry.policy.effect, "key-1")
        call = Call("plan", "step", "step", intent, args or {}, timeout, timeout, about or entry.pin, scope or {})
        if isinstance(entry.tool.input, ModelSchema):
            call = replace(call, for_tool=gate.read(tool, call.args).for_tool)
        return gate.perform(call, time.monotonic() + timeout, asyncio.run)

    return perform
