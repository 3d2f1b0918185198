"""Tools for pydantic-ai.

A pending call raises `ApprovalRequired`, whose resume runs the tool again. After `CallDeferred` the application would
supply the result, and could pass a pending call off as done.
"""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter
from pydantic_ai import ApprovalRequired, RunContext, Tool, ToolFailed

from planward import AsyncClient, Client
from planward_adapters.frameworks.shared import OfferedTool, Scope, Wait, call_within, for_model, offered

__all__ = ["tools"]

_AN_OBJECT = TypeAdapter(dict[str, Any]).validator
_ADVICE = (
    "Run the agent with conversation_id=…, or give tools() a `scope`. A UUID is taken for one that pydantic-ai has "
    "made up. If it is your own, use scope=lambda ctx: ctx.conversation_id."
)


def tools(
    client: Client | AsyncClient,
    *,
    scope: Scope[RunContext[Any]] = None,
    tenant: Scope[RunContext[Any]] = None,
    only: Iterable[str] | None = None,
    pause: bool = True,
    wait: Wait = 30,
) -> list[Tool[Any]]:
    """The principal's tools, or those that match a glob in `only`. With no `scope` it is the `conversation_id`."""
    scope = _conversation if scope is None else scope
    return [_tool(tool, scope, tenant, pause, wait) for tool in offered(client, only)]


def _tool(
    tool: OfferedTool, scope: Scope[RunContext[Any]], tenant: Scope[RunContext[Any]], pause: bool, wait: Wait
) -> Tool[Any]:
    async def call(context: RunContext[Any], /, **args: Any) -> str:
        result = await tool.call(args, call_within(scope, tenant, context, _ADVICE), wait, context.tool_call_metadata)
        if result.state == "pending" and pause:
            raise ApprovalRequired(tool.pause_for(result))
        if result.state != "done":
            raise ToolFailed(for_model(result))  # ModelRetry would add that the model is to try again
        return for_model(result)

    made = Tool.from_schema(call, tool.name, tool.description, tool.schema, takes_ctx=True, strict=False)
    made.function_schema.validator = _AN_OBJECT  # its own lets a list through, which would crash the run
    return made


def _conversation(context: RunContext[Any]) -> str | None:
    given: str = context.conversation_id or ""
    try:
        UUID(given)
    except ValueError:
        return given
    return None
