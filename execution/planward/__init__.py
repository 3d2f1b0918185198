"""Planward turns an ExecutionPlan into side effects: no write happens twice and no plan is lost."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planward.client import AsyncClient, Client
    from planward.contracts.errors import (
        InvalidArgs,
        NeedsAnswer,
        NeedsApproval,
        NotFound,
        PlanwardError,
        Rejected,
        Unauthorized,
        Unavailable,
    )
    from planward.contracts.files import File
    from planward.contracts.messages import (
        CallResult,
        Escalation,
        ExecutionEvent,
        LiveEvent,
        StateChange,
        StateSnapshot,
        ToolInfo,
    )
    from planward.contracts.options import Options
    from planward.contracts.plan import ExecutionPlan
    from planward.tools.credentials import Credentials
    from planward.tools.declaration import Adapter, Tool, ToolContext, tool
    from planward.tools.hooks import Deny, ToolCall, after_call, agent_context, before_call, before_request, listener
    from planward.tools.models.drivers import ModelDriver, ModelReply, ModelRequest
    from planward.tools.models.prompting import AgentTurn
    from planward.tools.resolvers import credentials
    from planward.tools.templates import Condition, ConfigPath, Template

__all__ = [
    "Adapter",
    "AgentTurn",
    "AsyncClient",
    "CallResult",
    "Client",
    "Condition",
    "ConfigPath",
    "Credentials",
    "Deny",
    "Escalation",
    "ExecutionEvent",
    "ExecutionPlan",
    "File",
    "InvalidArgs",
    "LiveEvent",
    "ModelDriver",
    "ModelReply",
    "ModelRequest",
    "NeedsAnswer",
    "NeedsApproval",
    "NotFound",
    "Options",
    "PlanwardError",
    "Rejected",
    "StateChange",
    "StateSnapshot",
    "Template",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolInfo",
    "Unauthorized",
    "Unavailable",
    "after_call",
    "agent_context",
    "before_call",
    "before_request",
    "credentials",
    "listener",
    "tool",
]

# Searched in this order, lightest first, so that `planward --help` and a tool module load only what they use.
_HOMES = (
    "contracts.errors",
    "contracts.options",
    "contracts.files",
    "contracts.messages",
    "contracts.plan",
    "tools.declaration",
    "tools.hooks",
    "tools.resolvers",
    "tools.templates",
    "tools.models.drivers",
    "client",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                if found := getattr(import_module(f"planward.{home}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'planward' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
