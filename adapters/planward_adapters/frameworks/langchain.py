"""Tools for LangChain and LangGraph. A pending call is an `interrupt`, after which the tool runs again from its top."""

from collections.abc import Iterable
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import interrupt
from pydantic import Field

from planward import AsyncClient, CallResult, Client
from planward_adapters.frameworks.shared import OfferedTool, Scope, Wait, blocking, call_within, for_model, offered

__all__ = ["tools"]

_ADVICE = 'Run the agent with {"configurable": {"thread_id": …}}, or give tools() a `scope`.'


def tools(
    client: Client | AsyncClient,
    *,
    scope: Scope[RunnableConfig] = None,
    tenant: Scope[RunnableConfig] = None,
    only: Iterable[str] | None = None,
    pause: bool = True,
    wait: Wait = 30,
) -> list[BaseTool]:
    """The principal's tools, or those that match a glob in `only`. With no `scope` it is the run's `thread_id`."""
    options: dict[str, Any] = {"scope": _thread_id if scope is None else scope, "pause": pause, "wait": wait}
    return [
        _Tool(
            name=tool.name, description=tool.description, args_schema=tool.schema, tool=tool, tenant=tenant, **options
        )
        for tool in offered(client, only)
    ]


class _Tool(BaseTool):
    """Its methods name no parameter, since a tool may have an argument called `config` or `self`."""

    tool: OfferedTool = Field(exclude=True)
    scope: Any = Field(exclude=True)
    tenant: Any = Field(exclude=True)
    pause: bool
    wait: Any
    handle_tool_error: Any = True

    def _run(self, /, **args: Any) -> str:
        config = ensure_config()
        within, saver = call_within(self.scope, self.tenant, config, _ADVICE), _saver(config)
        saved = saver.get_tuple(_checkpoint(config)) if saver and _is_resuming(config) else None
        return self._answer(blocking(self.tool.call(args, within, self.wait, _paused(saved, config))), config)

    async def _arun(self, /, **args: Any) -> str:
        config = ensure_config()
        within, saver = call_within(self.scope, self.tenant, config, _ADVICE), _saver(config)
        saved = await saver.aget_tuple(_checkpoint(config)) if saver and _is_resuming(config) else None
        return self._answer(await self.tool.call(args, within, self.wait, _paused(saved, config)), config)

    def _answer(self, result: CallResult, config: RunnableConfig) -> str:
        # `interrupt` returns once for each earlier resume. Whatever those said, the call is still pending.
        while result.state == "pending" and self.pause and _saver(config):
            interrupt(self.tool.pause_for(result) | {"tool_call_id": _call_id(config)})
        if result.state != "done":
            raise ToolException(for_model(result))
        return for_model(result)


def _thread_id(config: RunnableConfig) -> Any:
    return config["configurable"].get("thread_id")


def _call_id(config: RunnableConfig) -> Any:
    return config["metadata"].get("lc_tool_call_id")


def _saver(config: RunnableConfig) -> Any:
    return config["configurable"].get(CONFIG_KEY_CHECKPOINTER)


def _is_resuming(config: RunnableConfig) -> bool:
    return bool(config["configurable"].get("__pregel_resuming"))


def _checkpoint(config: RunnableConfig) -> RunnableConfig:
    """The one that the running node started from."""
    graph = config["configurable"]["checkpoint_ns"].rpartition("|")[0]
    checkpoint_id = config["configurable"]["checkpoint_map"].get(graph)
    return {"configurable": {"thread_id": _thread_id(config), "checkpoint_ns": graph, "checkpoint_id": checkpoint_id}}


def _paused(saved: CheckpointTuple | None, config: RunnableConfig) -> object:
    """The value of the interrupt that this very call raised. A node that has several calls keeps only one."""
    if not saved or not (call_id := _call_id(config)):
        return None
    for task_id, channel, interrupts in saved.pending_writes or ():
        if channel == "__interrupt__" and config["configurable"]["checkpoint_ns"].endswith(task_id):
            for one in interrupts:
                if isinstance(one.value, dict) and one.value.get("tool_call_id") == call_id:
                    return one.value
    return None
