"""Submitting, watching and steering plans. A client needs no configuration file and no tool code.

`api.py` gives each method its signature and says how it is done over HTTP. `direct.py` does the same on Redis.
"""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeGuard, TypeVar, get_args

from planward.client.api import Api, needs_redis
from planward.client.requests import Exchange
from planward.contracts.messages import Escalation, LiveEvent, StateChange
from planward.envelopes import RESULTS_QUEUE

if TYPE_CHECKING:
    from planward.client.direct import Direct
    from planward.client.transport import AsyncTransport, Transport

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _as_published(method: Callable[..., Any], function: F) -> F:
    """For `help` and for whoever inspects it, the function is the method with the result of its exchange."""
    signature = inspect.signature(method)
    result = get_args(signature.return_annotation)[-1]
    function.__name__, function.__qualname__, function.__doc__ = method.__name__, method.__name__, method.__doc__
    function.__annotations__ = method.__annotations__ | {"return": result}
    vars(function)["__signature__"] = signature.replace(return_annotation=result)
    return function


def _blocking(method: Callable[Concatenate[Api, P], Exchange[T]]) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._http:
            return self._http.run(method(Api(), *args, **kwargs))
        direct: Callable[P, T] = getattr(self._service, method.__name__)
        return direct(*args, **kwargs)

    return _as_published(method, call)


def _awaited(
    method: Callable[Concatenate[Api, P], Exchange[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._http:
            return await self._http.run(method(Api(), *args, **kwargs))
        waits: Callable[P, Coroutine[Any, Any, T]] | None = getattr(self._service, f"{method.__name__}_async", None)
        if waits:
            return await waits(*args, **kwargs)
        direct: Callable[P, T] = getattr(self._service, method.__name__)
        return await asyncio.to_thread(direct, *args, **kwargs)

    return _as_published(method, call)


def _is_http(url: str | None) -> TypeGuard[str]:
    return isinstance(url, str) and url.lower().startswith(("http://", "https://"))


def _direct(url: str | None, token: str | None) -> "Direct":
    from planward.client.direct import Direct

    return Direct(url, token)


class Client:
    """`redis_url` is that of Redis, or the `https://` one of `planward serve`. Threads may share a client.

    With none it uses PLANWARD_REDIS_URL, or else the embedded server.
    `token`, or else PLANWARD_TOKEN, names the principal of its plans and calls.
    """

    def __init__(self, redis_url: str | None = None, token: str | None = None) -> None:
        self._http: Transport | None = None
        if _is_http(redis_url):
            from planward.client import transport

            self._http = transport.Transport(redis_url, token)
        else:
            self._service = _direct(redis_url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        (self._http or self._service).close()

    call = _blocking(Api.call)
    call_result = _blocking(Api.call_result)
    tools = _blocking(Api.tools)
    submit = _blocking(Api.submit)
    upload = _blocking(Api.upload)
    download = _blocking(Api.download)
    status = _blocking(Api.status)
    wait = _blocking(Api.wait)
    changes = _blocking(Api.changes)
    events = _blocking(Api.events)
    hold = _blocking(Api.hold)
    resume = _blocking(Api.resume)
    cancel = _blocking(Api.cancel)
    rollback = _blocking(Api.rollback)
    signal = _blocking(Api.signal)
    plans = _blocking(Api.plans)
    decisions = _blocking(Api.decisions)
    erase = _blocking(Api.erase)
    escalations = _blocking(Api.escalations)
    resolve = _blocking(Api.resolve)
    hold_tools = _blocking(Api.hold_tools)
    resume_tools = _blocking(Api.resume_tools)

    def listen(self, plan_id: str) -> Iterator[LiveEvent]:
        """Token deltas and progress notes from this moment on, until the plan has ended, is held or is escalated."""
        return self._on_redis("listen").listen(plan_id)

    def consume_results(
        self, queue: str = RESULTS_QUEUE, *, name: str = "default", follow: bool = True
    ) -> Iterator[StateChange]:
        """A results queue, with no repeat and no gap. Each change counts as handled when the next is asked for."""
        return self._on_redis("consume_results").consume_results(queue, name=name, follow=follow)

    def consume_escalations(self, *, follow: bool = True) -> Iterator[Escalation]:
        """The open escalations on the escalation queue. Each leaves the queue when the next is asked for."""
        return self._on_redis("consume_escalations").consume_escalations(follow=follow)

    def _on_redis(self, method: str) -> "Direct":
        if self._http:
            raise needs_redis(method)
        return self._service


class AsyncClient:
    """`Client` for asyncio. A wait holds no thread, and can be cancelled: the plan or the call then goes on."""

    def __init__(self, redis_url: str | None = None, token: str | None = None) -> None:
        self._http: AsyncTransport | None = None
        if _is_http(redis_url):
            from planward.client import transport

            self._http = transport.AsyncTransport(redis_url, token)
        else:
            self._service = _direct(redis_url, token)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await (self._http.close() if self._http else asyncio.to_thread(self._service.close))

    call = _awaited(Api.call)
    call_result = _awaited(Api.call_result)
    tools = _awaited(Api.tools)
    submit = _awaited(Api.submit)
    upload = _awaited(Api.upload)
    download = _awaited(Api.download)
    status = _awaited(Api.status)
    wait = _awaited(Api.wait)
    changes = _awaited(Api.changes)
    events = _awaited(Api.events)
    hold = _awaited(Api.hold)
    resume = _awaited(Api.resume)
    cancel = _awaited(Api.cancel)
    rollback = _awaited(Api.rollback)
    signal = _awaited(Api.signal)
    plans = _awaited(Api.plans)
    decisions = _awaited(Api.decisions)
    erase = _awaited(Api.erase)
    escalations = _awaited(Api.escalations)
    resolve = _awaited(Api.resolve)
    hold_tools = _awaited(Api.hold_tools)
    resume_tools = _awaited(Api.resume_tools)

    def listen(self, plan_id: str) -> AsyncIterator[LiveEvent]:
        """Token deltas and progress notes from this moment on, until the plan has ended, is held or is escalated."""
        if self._http:
            raise needs_redis("listen")
        return self._service.listen_async(plan_id)
