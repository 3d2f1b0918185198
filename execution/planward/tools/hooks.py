"""Python functions that see every call that a plan asks for, and every event."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from planward.contracts.errors import PlanwardError
from planward.tools.declaration import record_declaration
from planward.tools.models.prompting import AgentTurn


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call, as a hook sees it. `args` is the hook's own copy."""

    tool: str
    version: str
    args: dict[str, Any]
    plan_id: str
    step_id: str
    principal: str | None
    tenant: str | None = None


@dataclass(frozen=True)
class Deny:
    """What a `before_call` hook returns to stop a call."""

    reason: str


@dataclass(frozen=True)
class Hook:
    moment: Literal["before", "after", "request", "context", "event"]
    function: Callable[..., Any]


Before = TypeVar("Before", bound=Callable[[ToolCall], Deny | None])
After = TypeVar("After", bound=Callable[[ToolCall, Any], Any])
Context = TypeVar("Context", bound=Callable[[AgentTurn, list[dict[str, Any]]], list[dict[str, Any]]])
Listener = TypeVar("Listener", bound=Callable[[Any], object])


def before_call(function: Before) -> Before:
    """Run `function(call)` before each attempt. It returns a `Deny` or None, and anything else denies too.

    It may run more than once for one attempt, so it should be quick and change nothing.
    """
    _declare(Hook("before", function))
    return function


def after_call(function: After) -> After:
    """Run `function(call, output)` on each output before it is recorded. It returns the new output, or None."""
    _declare(Hook("after", function))
    return function


def before_request(function: Before) -> Before:
    """Run `function(call)` before each request to a model. A `Deny` ends the turn as if its tokens had run out.

    `call.tool` is `model:<name>`, and `call.args` has the step's `iterations`, `tool_calls` and `tokens` so far.
    """
    _declare(Hook("request", function))
    return function


def agent_context(function: Context) -> Context:
    """Make the messages of each request to a model with `function(turn, messages)`. It gets the default ones."""
    _declare(Hook("context", function))
    return function


def listener(function: Listener) -> Listener:
    """Give `function(event)`, sync or async, each ExecutionEvent, StateChange and Escalation once it is committed.

    It runs in a worker, on a thread of its own, and cannot affect a plan. One that falls far behind misses events.
    """
    try:
        inspect.signature(function).bind("event")
    except TypeError:
        message = "A listener takes one event: write @planward.listener above `def name(event)`."
        raise PlanwardError("invalid_config", message) from None
    record_declaration(function, Hook("event", function))
    return function


def _declare(hook: Hook) -> None:
    if inspect.iscoroutinefunction(hook.function):
        raise PlanwardError("invalid_config", f"The hook {hook.function.__name__} must not be async.")
    record_declaration(hook.function, hook)
