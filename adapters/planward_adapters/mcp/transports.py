"""The two ways to reach a server, and what their failures prove."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

import planward

_TURNED_AWAY = (401, 403, 408, 425, 429)
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_LARGEST_EVENT = 10_000_000  # above the cap on outputs, so that a large reply is reported as one


@asynccontextmanager
async def stdio(command: list[str], env: Mapping[str, str], cwd: Path) -> AsyncIterator[Any]:
    if not shutil.which(cwd / command[0] if "/" in command[0] else command[0], path=env.get("PATH")):
        raise FileNotFoundError(f"There is no program {command[0]}")
    tether = ["-I", "-S", str(Path(__file__).with_name("tether.py")), str(os.getpid())]
    parameters = StdioServerParameters(command=sys.executable, args=[*tether, *command], env=dict(env), cwd=cwd)
    async with stdio_client(parameters, sys.__stderr__ or sys.stderr) as streams:  # Celery's has no descriptor
        yield streams


@asynccontextmanager
async def http(url: str, headers: Mapping[str, str]) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=10),  # each call has its own deadline
            max_redirects=0,  # the SDK would send a write again after a 307
            event_hooks={"response": [_notice_refusal]},
        ) as client,
        streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=_LARGEST_EVENT
        ) as streams,
    ):
        yield streams


class _TurnedAway(httpx2.RequestError):
    """The SDK hides a reply's status, but hands an error of this family to the call that met it."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"The server answered {response.status_code}.", request=response.request)
        self.status, self.retry_after = response.status_code, _seconds(response.headers.get("Retry-After", ""))


async def _notice_refusal(response: httpx2.Response) -> None:
    if response.status_code in _TURNED_AWAY:
        raise _TurnedAway(response)


def _seconds(retry_after: str) -> float | None:
    try:
        if retry_after.isdigit():
            return float(retry_after)
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None


def refusal_in(error: BaseException) -> planward.Unavailable | planward.Unauthorized | None:
    """What to raise if the error proves that the server did not take the request."""
    cause = error.__cause__
    # A GET resumes the reply to a request that did arrive.
    if not isinstance(cause, (_TurnedAway, *_NEVER_SENT)) or cause.request.method != "POST":
        return None
    if not isinstance(cause, _TurnedAway):
        return planward.Unavailable(f"There was no connection: {type(cause).__name__}.")
    if cause.status in (401, 403):
        return planward.Unauthorized(str(cause))
    return planward.Unavailable(str(cause), retry_after=cause.retry_after)
