"""Tools for the OpenAI Agents SDK.

It can pause only before a tool runs, and only the call shows whether it must. So the call is made when the SDK asks
`needs_approval`, and the tool hands its result over.
"""

import json
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState
from agents.tool_context import ToolContext
from cachetools import LRUCache

from planward import AsyncClient, CallResult, Client, PlanwardError
from planward_adapters.frameworks.shared import (
    OfferedTool,
    Scope,
    Wait,
    Within,
    call_within,
    for_model,
    no_scope,
    offered,
)

__all__ = ["approve_ended", "tools"]

_ADVICE = "The Agents SDK has none. Give tools() a `scope`: text, or a function of the run's context."


def tools(
    client: Client | AsyncClient,
    *,
    scope: Scope[RunContextWrapper[Any]] = None,
    tenant: Scope[RunContextWrapper[Any]] = None,
    only: Iterable[str] | None = None,
    pause: bool = True,
    wait: Wait = 30,
) -> list[FunctionTool]:
    """The principal's tools, or those that match a glob in `only`. `scope` is required."""
    if scope is None:
        raise no_scope(_ADVICE)
    within = partial(call_within, scope, tenant, advice=_ADVICE)
    return [_Invoker(tool, within, pause, wait).function_tool for tool in offered(client, only)]


async def approve_ended(state: RunState[Any, Any], *, wait: Wait = 30) -> list[dict[str, Any]]:
    """Let a paused run go on with each of Planward's calls that is no longer pending, and give those that still are."""
    waiting, followed, context = [], set(), state._context
    for item in state.get_interruptions():
        named = (tool for tool in item.agent.tools if isinstance(tool, FunctionTool) and tool.name == item.tool_name)
        if not (tool := next(named, None)) or not isinstance(invoker := tool.on_invoke_tool, _Invoker) or not context:
            continue
        args = _parsed(item.arguments)
        result = await invoker.result(context, args, item.call_id, wait)
        if result.state == "pending":
            waiting.append(invoker.tool.pause_for(result) | {"tool_call_id": item.call_id})
            continue
        # The state has no place for a plan's id, so the call has joined itself. To the model that is no repeat.
        if result.repeated and result.plan_id and result.plan_id not in followed:
            followed.add(result.plan_id)
            result = await invoker.tool.follow(result.plan_id, wait)
        invoker.keep(context, args, item.call_id, result)
        state.approve(item)
    return waiting


class _Invoker:
    def __init__(
        self, tool: OfferedTool, within: Callable[[RunContextWrapper[Any]], Within], pause: bool, wait: Wait
    ) -> None:
        self.tool, self._within, self._wait, self._lock = tool, within, wait, threading.Lock()
        # A run that is cancelled collects nothing. A result that is dropped is found again as a repeat.
        self._kept: LRUCache[tuple[object, ...], CallResult] = LRUCache(1000)
        needs_approval = self._is_pending if pause else False
        self.function_tool = FunctionTool(
            tool.name, tool.description, tool.schema, self, strict_json_schema=False, needs_approval=needs_approval
        )

    async def __call__(self, context: ToolContext[Any], arguments: str) -> str:
        return for_model(await self.result(context, _parsed(arguments), context.tool_call_id, self._wait))

    async def result(
        self, context: RunContextWrapper[Any], args: object, call_id: str | None, wait: Wait
    ) -> CallResult:
        within = self._within(context)
        with self._lock:
            kept = self._kept.pop((within, call_id, repr(args)), None)
        return kept or await self.tool.call(args, within, wait)

    def keep(self, context: RunContextWrapper[Any], args: object, call_id: str | None, result: CallResult) -> None:
        within = self._within(context)
        with self._lock:
            self._kept[within, call_id, repr(args)] = result

    async def _is_pending(self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str) -> bool:
        if self.function_tool.tool_input_guardrails:
            why = f"The input guardrails of {self.tool.name} would run after its call was made."
            raise PlanwardError("invalid_input", f"{why} Use a rule in Planward, or give tools() pause=False.")
        result = await self.tool.call(args, self._within(context), self._wait)
        if result.state != "pending":
            self.keep(context, args, call_id, result)
        return result.state == "pending"


def _parsed(arguments: str | None) -> object:
    """As the SDK parses them for `needs_approval`, so that both make the same call."""
    try:
        return json.loads((arguments or "").strip() or "{}")
    except ValueError:
        return None
