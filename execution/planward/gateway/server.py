"""The server's two methods, and its two transports. It keeps nothing between requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from planward import traceparent
from planward.calls import CallRequest, while_connected
from planward.contracts.agent import offered_as, offered_names
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import CallResult, Error
from planward.gateway.results import tool_result
from planward.gateway.tools import described
from planward.machine.call_result import refusal
from planward.machine.tool_spec import Listing, name_of

WAIT = 30.0  # seconds, for a call or for a first worker
_ANSWER_WITHIN = 50.0  # whatever the store does, since common clients give up after 60 s
_VERSION = version("planward")
_INSTRUCTIONS = (
    "A call that changes something is made only once, however often you repeat it with the same arguments. "
    "PENDING means that it is not done yet: tell the user, with any link, and later make the same call again. "
    "UNKNOWN means that it may have happened: do not try to get the same effect in another way."
)
_CALLERS_FAULTS = ("invalid_input", "unauthenticated", "forbidden")  # which are raised before a call is stored
_STORE_IS_AWAY = "Planward's store is unavailable."  # where it is, and why, is for operators

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Gateway:
    """For one caller. `tools` raises `not_found` until a worker has published some."""

    tools: Callable[[], Mapping[str, Listing]]
    call: Callable[[CallRequest, float, str | None], Awaitable[CallResult]]  # with its wait and its trace
    console: Callable[[], str | None]
    tenant: str | None = None  # that all of its calls are for

    async def over_stdio(self) -> None:
        server = self._server()
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())

    async def over_http(self, scope: Scope, receive: Receive, send: Send, longest_body: int) -> None:
        """Answer one request. With no sessions, any server can answer the next."""
        manager = StreamableHTTPSessionManager(
            self._server(),
            stateless=True,
            json_response=True,
            json_cancel_on_disconnect=True,  # which ends only the wait
            max_request_body_size=longest_body,
        )
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    def _server(self) -> Server[Any]:
        server: Server[Any] = Server(
            "planward",
            version=_VERSION,
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda name: None,  # or the SDK would list all tools before each call
        )
        server.middleware.clear()  # its spans would go to any provider that a tool's module has set up
        return server

    async def _list_tools(self, ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        """In one page, since some clients ask for no second. Clients keep an empty list, so no worker is an error."""
        give_up = asyncio.get_running_loop().time() + WAIT
        while True:
            try:
                return await asyncio.to_thread(self._listed)
            except PlanwardError as error:
                if error.code != "not_found" or asyncio.get_running_loop().time() > give_up:
                    is_for_the_caller = error.code in (*_CALLERS_FAULTS, "not_found")
                    _log.warning(error.message)
                    raise MCPError(
                        types.INTERNAL_ERROR, error.message if is_for_the_caller else _STORE_IS_AWAY
                    ) from None
            await asyncio.sleep(0.2)

    def _listed(self) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[described(name, tool) for name, (_, tool) in self._offered().items()])

    def _offered(self) -> dict[str, tuple[str, Listing]]:
        tools = {name_of(pin): tool for pin, tool in self.tools().items()}
        return {offered: (name, tools[name]) for name, offered in offered_names(tools).items()}

    async def _call_tool(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta: Mapping[str, Any] = ctx.meta or {}
        headers = ctx.request.headers if ctx.request else {}
        scope = headers.get("planward-scope") if meta.get("planward/scope") is None else meta["planward/scope"]
        trace = traceparent.valid(meta.get("traceparent") or headers.get("traceparent"))
        try:
            async with asyncio.timeout(_ANSWER_WITHIN):
                name, tool = await asyncio.to_thread(self._meant_by, params.name)
                tenant = _agreed(self.tenant, headers.get("planward-tenant"), meta.get("planward/tenant"))
                request = CallRequest(name, params.arguments, scope, meta.get("planward/key"), tenant=tenant)
                waiting = self.call(request, WAIT, trace)
                # The SDK notices a disconnect only in the revision of 2026.
                result = await (while_connected(waiting, ctx.request.receive) if ctx.request else waiting)
                console = await asyncio.to_thread(self.console) if result.escalation_id else None
        except (PlanwardError, TimeoutError) as error:
            return tool_result(_failure(error))
        return tool_result(result, tool, console)

    def _meant_by(self, name: str) -> tuple[str, Listing | None]:
        """A name that is not on offer is left to a worker, which refuses it on the record."""
        try:
            offered = self._offered()
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            offered = {}
        if name in offered:
            return offered[name]
        if others := [other for other, (tool, _) in offered.items() if offered_as(tool) == name]:
            raise PlanwardError("invalid_input", f"There is no tool {quoted(name)}. Call {' or '.join(others)}.")
        return name.replace("__", "."), None


def _agreed(*tenants: Any) -> Any:
    """A request cannot override the tenant that its connection was set up for."""
    first, *others = [tenant for tenant in tenants if tenant is not None] or [None]
    if any(other != first for other in others):
        raise PlanwardError("invalid_input", f"This connection is for the tenant {quoted(first)}, and no other.")
    return first


def _failure(error: PlanwardError | TimeoutError) -> CallResult:
    if isinstance(error, PlanwardError) and error.code in _CALLERS_FAULTS:
        return refusal(Error(kind=error.code, message=error.message))
    _log.warning(str(error) or "The store did not answer in time.", extra={"action": "store_unavailable"})
    advice = "The call may have been made. Make it again later with the same arguments, which will not do it twice."
    cause = Error(kind="store_unavailable", message=_STORE_IS_AWAY)
    return CallResult(state="unknown", error=cause, message=f"{_STORE_IS_AWAY} {advice}")
