"""One session with a server, from its start to its end."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context
from typing import Any

from mcp import Client, ClientSession, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

import planward
from planward_adapters.mcp.transports import refusal_in

Opener = Callable[[], AbstractAsyncContextManager[Any]]

START_TIMEOUT = 60
_CLOSE_TIMEOUT = 10


class Connection:
    """A task of its own holds it, since the SDK must be left by the task that entered it."""

    def __init__(self, opener: Opener) -> None:
        self.tools: dict[str, types.Tool] = {}
        self.callers = 0
        self._session: ClientSession | None = None
        self._failure: BaseException | None = None
        self._started, self._closing = asyncio.Event(), asyncio.Event()
        # In a context of its own, or all that it logs would bear the ids of the call that has opened it.
        self._holder = asyncio.create_task(self._hold(opener), context=Context())

    async def session(self) -> ClientSession:
        """The session, just after the server has answered on it. Sending to a dead one would leave a needless doubt."""
        fresh = not self._started.is_set()
        await self._started.wait()
        if not (session := self._session):
            raise _no_effect(self._failure)
        try:
            if fresh:
                return session
            if session.protocol_version in MODERN_PROTOCOL_VERSIONS:
                await session.send_discover(session.protocol_version)
            else:
                await session.send_ping()
        except Exception as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
                raise _no_effect(error) from None
        return session

    @property
    def started(self) -> bool:
        return self._started.is_set()

    def close(self) -> None:
        self._closing.set()

    async def closed(self) -> None:
        await asyncio.wait([self._holder])

    async def _hold(self, opener: Opener) -> None:
        try:
            async with (
                asyncio.timeout(START_TIMEOUT) as limit,
                Client(opener(), cache=None, validate_tool_results=False) as client,
            ):
                cursor, asked = None, set[str | None]()
                while cursor not in asked:  # an empty cursor is valid, and some servers end every list with one
                    asked.add(cursor)
                    page = await client.list_tools(cursor=cursor)
                    self.tools |= {tool.name: tool for tool in page.tools}
                    cursor = page.next_cursor
                limit.reschedule(None)
                self._session = client.session
                self._started.set()
                await self._closing.wait()
                limit.reschedule(asyncio.get_running_loop().time() + _CLOSE_TIMEOUT)
        except Exception as error:
            self._failure = error
        finally:
            self._session = None
            self._started.set()


def _no_effect(error: BaseException | None) -> Exception:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return planward.Unavailable(f"The server was not ready within {START_TIMEOUT}s.")
    reason = str(error or "").rstrip(".") or type(error).__name__
    refusal = refusal_in(error) if error else None
    return refusal or planward.Unavailable(f"The server cannot be reached: {reason}.")
