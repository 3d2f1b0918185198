"""A process's link to one server: connected on first use, shared by its calls, and replaced when it fails."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp import ClientSession, types

import planward
from planward_adapters.exchanges import longest_reply
from planward_adapters.mcp.connection import Connection, Opener
from planward_adapters.mcp.transports import refusal_in


def list_tools(opener: Opener) -> list[types.Tool]:
    """Leaves no thread and no process behind, since a worker may fork next."""

    async def ask() -> list[types.Tool]:
        connection = Connection(opener)
        try:
            await connection.session()
            return list(connection.tools.values())
        finally:
            connection.close()
            await connection.closed()

    with ThreadPoolExecutor(1) as thread:  # this thread may have a running loop
        return thread.submit(asyncio.run, ask()).result()


class Link:
    """`opener_for` is given the size of the longest reply to take."""

    def __init__(self, opener_for: Callable[[int], Opener]) -> None:
        self._opener_for, self._lock = opener_for, threading.Lock()
        self._by_process: dict[int, _Calls] = {}  # a forked child must not speak on its parent's pipes

    def call(self, name: str, args: dict[str, Any], ctx: planward.ToolContext) -> types.CallToolResult:
        with self._lock:
            if not (calls := self._by_process.get(os.getpid())):
                calls = self._by_process[os.getpid()] = _Calls(self._opener_for(longest_reply(ctx.max_output_bytes)))
                weakref.finalize(self, calls.stop).atexit = False
        return asyncio.run_coroutine_threadsafe(calls.make(name, args, ctx), calls.loop).result()


class _Calls:
    """Every method but `stop` runs on this object's own event loop, which outlives any caller's."""

    def __init__(self, opener: Opener) -> None:
        self.loop, self._opener = asyncio.new_event_loop(), opener
        self._current: Connection | None = None
        self._stopping = asyncio.Event()
        threading.Thread(target=self._run, name="planward-mcp", daemon=True).start()

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stopping.set)

    def _run(self) -> None:
        async def serve() -> None:
            await self._stopping.wait()
            if self._current:
                self._current.close()
                await self._current.closed()

        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(serve())

    async def make(self, name: str, args: dict[str, Any], ctx: planward.ToolContext) -> types.CallToolResult:
        try:
            async with asyncio.timeout(ctx.remaining):
                connection, session = await self._join(name)
        except TimeoutError:
            raise planward.Unavailable("The server was not ready in time, so the call was not sent.") from None
        try:
            async with asyncio.timeout(ctx.remaining):
                # `Client.call_tool` sends a call again after some replies. The session's never does.
                result = await session.call_tool(name, args, allow_input_required=True)
        except TimeoutError:
            self._retire(connection)
        except Exception as error:
            raise refusal_in(error) or error from None
        else:
            if not isinstance(result, types.CallToolResult):
                raise RuntimeError("The server asked for more input, which Planward does not give.")
            return result
        finally:
            self._leave(connection)
        if ctx.effect != "read":
            await connection.closed()  # a lookup starts once the call returns, so the write must have stopped by then
        raise TimeoutError("The server did not reply in time.")

    async def _join(self, name: str) -> tuple[Connection, ClientSession]:
        """A connection that works. One that was there already may have died since, and gets one replacement."""
        if self._current and self._current.started:
            try:
                return await self._join_current(name)
            except planward.Unavailable as error:
                if error.retry_after:
                    raise
        return await self._join_current(name)

    async def _join_current(self, name: str) -> tuple[Connection, ClientSession]:
        connection = self._current = self._current or Connection(self._opener)
        connection.callers += 1
        try:
            session = await connection.session()
            if name not in connection.tools:
                raise planward.Unavailable(f"The server does not list a tool {name}.")
        except BaseException:
            if connection.started:  # a slow start goes on, for the next attempt
                self._retire(connection)
            self._leave(connection)
            raise
        return connection, session

    def _retire(self, connection: Connection) -> None:
        """Send no new calls on a connection. Running ones may finish, since stopping them puts them in doubt."""
        if self._current is connection:
            self._current = None

    def _leave(self, connection: Connection) -> None:
        connection.callers -= 1
        if connection is not self._current and not connection.callers:
            connection.close()
