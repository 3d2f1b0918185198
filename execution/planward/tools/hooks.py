"""Python functions that see every call that a plan asks for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from planward.contracts.errors import PlanwardError
from planward.tools.declaration import remember


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call, as a hook sees it. `args` is the hook's own copy."""

    tool: str
    version: str
    args: dict[str, Any]
    plan_id: str
    step_id: str
    principal: str | None


@dataclass(frozen=True)
class Deny:
    """What a `before_call` hook returns to stop a call."""

    reason: str


@dataclass(frozen=True)
class Hook:
    moment: Literal["before", "after"]
    function: Callable[..., Any]


Before = TypeVar("Before", bound=Callable[[ToolCall], Deny | None])
After = TypeVar("After", bound=Callable[[ToolCall, Any], Any])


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


def _declare(hook: Hook) -> None:
    if inspect.iscoroutinefunction(hook.function):
        raise PlanwardError("invalid_config", f"The hook {hook.function.__name__} must not be async.")
    remember(hook.function, hook)
