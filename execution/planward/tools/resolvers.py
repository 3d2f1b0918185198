"""The functions that give each tenant's credentials: declaring them, asking them, and caching their answers."""

import asyncio
import inspect
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache

from planward.contracts.errors import PlanwardError, Unauthorized, Unavailable, did_you_mean, quoted
from planward.tools.credentials import Credentials, UnusableCredentials
from planward.tools.declaration import Tool, ToolContext, record_declaration

CACHED_FOR = 60.0
MOST_CACHED = 10_000
TIMEOUT = 10.0
_GRACE = 0.1  # for an async resolver to be cancelled in

WaitFor = Callable[[Awaitable[Any]], Any]
Isolate = Callable[[Callable[[], None]], None]


@dataclass(frozen=True)
class Resolver:
    name: str
    function: Callable[[ToolContext], Any]


Function = TypeVar("Function", bound=Callable[[ToolContext], Credentials | Awaitable[Credentials | None] | None])


def credentials(name: str) -> Callable[[Function], Function]:
    """Declare `function(ctx)`, sync or async, as the resolver of `auth: {from: name}`. If it raises, nothing is sent.

    Its answer is cached for a minute, so `ctx` has only what the cache tells apart: `tenant`, `principal`, `effect`
    and `purpose`.
    """
    usage = 'Write @planward.credentials("name") above `def name(ctx)`.'
    if not (isinstance(name, str) and name):
        raise PlanwardError("invalid_config", f"A resolver of credentials needs a name. {usage}")

    def declare(function: Function) -> Function:
        try:
            inspect.signature(function).bind("ctx")
        except TypeError:
            raise PlanwardError("invalid_config", f"A resolver of credentials takes one argument. {usage}") from None
        record_declaration(function, Resolver(name, function))
        return function

    return declare


class _Key(NamedTuple):
    """A resolver's name, and all that it is told of a call."""

    name: str
    principal: str | None
    tenant: str | None
    effect: str
    purpose: str

    @classmethod
    def of(cls, name: str, ctx: ToolContext) -> "_Key":
        return cls(name, ctx.principal, ctx.tenant, ctx.effect, ctx.purpose)

    def __str__(self) -> str:
        whose = f"the tenant {quoted(self.tenant)}" if self.tenant else "a plan with no tenant"
        return f"There are no credentials for {whose}, so nothing was sent. The resolver {quoted(self.name)}"


class _Fetch(NamedTuple):
    """One run of a resolver, which every call with its key waits for. A failure is its result, and is not raised."""

    answer: Future[Credentials | Unavailable | Unauthorized]
    deadline: float

    def is_usable(self) -> bool:
        if self.answer.done():
            return isinstance(self.answer.result(), Credentials)
        return time.monotonic() < self.deadline


class Resolvers:
    def __init__(self, declared: Iterable[Resolver] = ()) -> None:
        self._functions: dict[str, Callable[[ToolContext], Any]] = {}
        for resolver in declared:
            if self._functions.setdefault(resolver.name, resolver.function) is not resolver.function:
                raise PlanwardError(
                    "invalid_config", f"Two resolvers of credentials are named {quoted(resolver.name)}."
                )
        self._fetches: TTLCache[_Key, _Fetch] = TTLCache(MOST_CACHED, CACHED_FOR)
        self._lock = threading.Lock()

    def require(self, tool: Tool) -> Tool:
        if (name := tool.credentials) is not None and name not in self._functions:
            remedy = f" Declare it with @planward.credentials({quoted(name)}) in one of the modules."
            hint = did_you_mean(name, self._functions) or remedy
            raise PlanwardError("invalid_config", f"{tool.name}: There is no resolver {quoted(name)}.{hint}")
        return tool

    def get(self, name: str, ctx: ToolContext, wait_for: WaitFor, isolate: Isolate) -> Credentials:
        """Raises only Unavailable and Unauthorized, which no lookup takes for proof that a write is absent."""
        key = _Key.of(name, ctx)
        with self._lock:
            fetch = self._fetches.get(key)
            if is_new := not (fetch and fetch.is_usable()):
                fetch = self._fetches[key] = _Fetch(Future(), time.monotonic() + TIMEOUT)
        assert fetch
        if is_new:
            # On its own thread, so that a call can give up on it.
            run = partial(self._run, key, fetch, wait_for)
            try:
                threading.Thread(target=isolate, args=(run,), name="planward-credentials", daemon=True).start()
            except RuntimeError:
                fetch.answer.set_result(Unavailable(f"{key} could not be given a thread."))
        try:
            # Giving up early, since an attempt that times out is in doubt though it has sent nothing.
            answer = fetch.answer.result(min(ctx.remaining * 0.4, fetch.deadline + _GRACE - time.monotonic()))
        except TimeoutError:
            raise Unavailable(f"{key} did not answer in time.") from None
        if isinstance(answer, Unavailable):
            raise Unavailable(str(answer), retry_after=answer.retry_after)
        if isinstance(answer, Unauthorized):
            raise Unauthorized(str(answer))
        return answer

    def forget(self, name: str, ctx: ToolContext) -> None:
        """So that the next answer is a fresh one."""
        with self._lock, suppress(KeyError):
            del self._fetches[_Key.of(name, ctx)]

    def discard(self, name: str, ctx: ToolContext, used: Credentials) -> None:
        """Forget credentials, unless another call has replaced them already."""
        with self._lock:
            fetch = self._fetches.get(key := _Key.of(name, ctx))
            if fetch and fetch.answer.done() and fetch.answer.result() is used:
                with suppress(KeyError):  # it has just expired
                    del self._fetches[key]

    def _run(self, key: _Key, fetch: _Fetch, wait_for: WaitFor) -> None:
        ctx = ToolContext(
            plan_id="",
            step_id="",
            attempt=1,
            idempotency_key="",
            principal=key.principal,
            tenant=key.tenant,
            effect=key.effect,
            purpose=key.purpose,
            deadline=fetch.deadline,
        )
        try:
            answer = self._functions[key.name](ctx)
            if inspect.isawaitable(answer):
                answer = wait_for(asyncio.wait_for(answer, ctx.remaining))
            if not isinstance(answer, Credentials):
                kind = "None" if answer is None else f"a {type(answer).__name__}"
                answer = Unauthorized(f"{key} returned {kind}, and not planward.Credentials.")
        except BaseException as error:
            answer = _failure(key, error, self._functions[key.name])
        fetch.answer.set_result(answer)


def _failure(key: _Key, error: BaseException, function: Callable[..., Any]) -> Unavailable | Unauthorized:
    """An exception's text may hold a secret that nothing knows to redact, so it is given by its type and place."""
    if isinstance(error, UnusableCredentials):
        return Unauthorized(f"{key} made some that cannot be used: {error}")
    file = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", "")
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    where = f" ({Path(file).name}, line {lines[-1]})" if lines else ""
    message = f"{key} raised {type(error).__name__}{where}."
    if isinstance(error, Unauthorized):
        return Unauthorized(message)
    return Unavailable(message, retry_after=error.retry_after if isinstance(error, Unavailable) else None)
