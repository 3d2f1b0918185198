"""A model wrapped as a read tool, so that its requests get the retries, limits and records of any other call."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from planward.contracts.agent import CAPTURE, offered_as
from planward.contracts.references import as_text
from planward.contracts.values import Json, encode
from planward.machine.tool_spec import model_named, name_of
from planward.tools.declaration import Tool, ToolContext
from planward.tools.hooks import Hook
from planward.tools.models import prompting
from planward.tools.models.cutting import cut
from planward.tools.models.drivers import ModelDriver, ModelRequest
from planward.tools.schemas import has_field

_REPLY = {
    "type": "object",
    "required": ["text", "calls", "stop", "tokens"],
    "properties": {
        "text": {"type": "string"},
        "calls": {
            "type": "array",
            "items": {"type": "object", "required": ["name", "arguments"], "additionalProperties": {"type": "string"}},
        },
        "stop": {"enum": ["done", "cut_off", "blocked"]},
        "tokens": {"type": "integer", "minimum": 0},
    },
}
_MOST_TOOLS = 128  # that OpenAI takes in one request. More are described in the text.
_CHARACTERS_A_TOKEN = 3  # on the high side, for a provider that does not count


def model_tool(name: str, driver: ModelDriver, hooks: Sequence[Hook], find: Callable[[str], Tool]) -> Tool:
    """Its arguments are the turn so far. `find` gives a tool by its pinned name."""
    assemblers = [hook.function for hook in hooks if hook.moment == "context"]

    def ask(so_far: dict[str, Json], ctx: ToolContext) -> dict[str, Any]:
        offered = [] if so_far["last"] else [find(pin) for pin in so_far["actions"]]
        named = {offered_as(tool.name): tool for tool in offered}
        endings = prompting.offers_to_end(so_far["last"], so_far.get("answer"))
        is_native = driver.native_tools and len(so_far["actions"]) + len(endings) <= _MOST_TOOLS
        capturable = [name for name, tool in named.items() if is_native and not _may_take_capture(tool)]
        tools = [
            prompting.offer(name, tool.description, tool.input.json_schema(), capturable=name in capturable)
            for name, tool in named.items()
        ]
        turn = prompting.AgentTurn(
            goal=cut(as_text(so_far["goal"]), driver.skill_chars),
            inputs={key: prompting.fence(value, driver.input_chars) for key, value in so_far["inputs"].items()},
            skills=[cut(as_text(skill), driver.skill_chars) for skill in so_far["skills"]],
            tools=[*tools, *endings],
            missing=so_far["missing"],
            history=prompting.history(so_far["exchanges"], driver.observation_chars),
            native_tools=is_native,
            last=so_far["last"],
            answer=so_far.get("answer"),
            earlier=prompting.earlier_turns(so_far.get("earlier", []), driver),
        )
        messages = prompting.assemble(turn)
        for assembler in assemblers:
            messages = assembler(turn, messages)
        request = ModelRequest(
            messages=messages,
            tools=turn.tools if is_native else [],
            timeout=ctx.remaining,
            on_chunk=lambda text: ctx.tell("delta", text),
        )
        reply = driver.ask(request)
        if reply.tokens is None:
            sent = encode([request.messages, request.tools, reply.text, reply.calls])
            reply = replace(reply, tokens=len(sent) // _CHARACTERS_A_TOKEN)
        # The journal keeps what was offered, so that the reply means the same whatever a deploy does to the tools.
        return asdict(reply) | {"capturable": capturable}

    policy = {field: getattr(driver, field) for field in ("retry", "timeout", "rate_limit", "concurrency")}
    tool = Tool(name, ask, input={"additionalProperties": True}, output=_REPLY, effect="read", **policy)
    tool.name = name_of(model_named(name))  # which no plan can write, since a tool's name has no colon
    return tool


def _may_take_capture(tool: Tool) -> bool:
    """As a payment's `capture: false`, which must reach the tool."""
    return has_field(tool.input, [CAPTURE]) or f'"{CAPTURE}"' in encode(tool.input.json_schema())
