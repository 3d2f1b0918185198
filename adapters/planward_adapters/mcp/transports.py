"""The two ways to reach a server, and what their failures prove."""

import codecs
import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

import planward
from planward.payloads import retry_after
from planward_adapters.exchanges import NEVER_SENT
from planward_adapters.mcp.stderr import lines_to

_TURNED_AWAY = (401, 403, 425, 429)  # not 408, which a gateway also sends after the tool has run


@asynccontextmanager
async def stdio(
    command: list[str], env: Mapping[str, str], cwd: Path, hear: Callable[[str], None]
) -> AsyncIterator[Any]:
    """`hear` is given each line of its standard error."""
    if not shutil.which(cwd / command[0] if "/" in command[0] else command[0], path=env.get("PATH")):
        raise FileNotFoundError(f"There is no program {command[0]}")
    tether = ["-I", "-S", str(Path(__file__).with_name("tether.py")), str(os.getpid())]
    parameters = StdioServerParameters(
        command=sys.executable, args=[*tether, *command], env=dict(env), cwd=cwd, encoding_error_handler="strict"
    )
    with lines_to(hear) as stderr:
        async with stdio_client(parameters, stderr) as streams:
            yield streams


@asynccontextmanager
async def http(url: str, headers: Mapping[str, str], longest: int) -> AsyncIterator[Any]:
    """`longest` is the most bytes that one message may have."""

    async def guard(response: httpx2.Response) -> None:
        # The SDK bounds each event of a stream, and reads any other body whole.
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            if "content-encoding" not in response.headers:  # a server may compress it unasked
                response.stream = _Utf8(response.stream)
        else:
            response.stream = _Bounded(response.stream, longest)

    async with (
        httpx2.AsyncClient(
            headers={"Accept-Encoding": "identity", **headers},
            timeout=httpx2.Timeout(None, connect=10),  # each call has its own deadline
            max_redirects=0,  # the SDK would send a write again after a 307
            event_hooks={"response": [_notice_refusal, guard]},
        ) as client,
        streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=longest
        ) as streams,
    ):
        yield streams


class ReplyTooLong(httpx2.RequestError):
    """The SDK reports this by its name alone."""


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any, longest: int) -> None:
        self._stream, self._room = stream, longest

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for part in self._stream:
            self._room -= len(part)
            if self._room < 0:
                raise ReplyTooLong("The reply is too long.")
            yield part

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Utf8(httpx2.AsyncByteStream):
    """Fails at a byte that is not UTF-8, which the reader of events would silently replace."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._decoder = stream, codecs.getincrementaldecoder("utf-8")()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for part in self._stream:
            try:
                self._decoder.decode(part)
            except UnicodeDecodeError:
                raise httpx2.DecodingError("The reply is not UTF-8.") from None
            yield part

    async def aclose(self) -> None:
        await self._stream.aclose()


class _TurnedAway(httpx2.RequestError):
    """The SDK hides a reply's status, but hands an error of this family to the call that met it."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"The server answered {response.status_code}.", request=response.request)
        self.status, self.retry_after = response.status_code, retry_after(response.headers)


async def _notice_refusal(response: httpx2.Response) -> None:
    if response.status_code in _TURNED_AWAY:
        raise _TurnedAway(response)


def refusal_in(error: BaseException) -> planward.Unavailable | planward.Unauthorized | None:
    """What to raise if the error proves that the server did not take the request."""
    cause = error.__cause__
    # A GET resumes the reply to a request that did arrive.
    if not isinstance(cause, (_TurnedAway, *NEVER_SENT)) or cause.request.method != "POST":
        return None
    if not isinstance(cause, _TurnedAway):
        return planward.Unavailable(f"There was no connection: {type(cause).__name__}.")
    if cause.status in (401, 403):
        return planward.Unauthorized(str(cause))
    return planward.Unavailable(str(cause), retry_after=cause.retry_after)
