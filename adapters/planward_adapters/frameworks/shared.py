"""What every framework needs: the tools as a model is offered them, their calls, and what the model is told."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from planward import AsyncClient, CallResult, Client, PlanwardError, ToolInfo
from planward.contracts.agent import offered_names
from planward_adapters.models.schemas import Aliases, object_schema
from planward_adapters.settings import matches

T = TypeVar("T")

Scope = str | int | UUID | Callable[[T], str | int | UUID | None] | None
Wait = float | timedelta | None

_NO_OBJECT = "Nothing was done. The arguments must be a JSON object. You may correct the call and try again."
_FORGOTTEN = "It is not known whether the call took effect, since Planward no longer has it. Do not try it again."


class Within(NamedTuple):
    """The parts of a call that the application sets, and the model never does."""

    scope: str
    tenant: str | None


class OfferedTool:
    def __init__(self, client: Client | AsyncClient, info: ToolInfo, name: str) -> None:
        self._client, self._tool = client, info.name
        aliases = Aliases(info.input)
        self.name, self.description, self.schema = name, info.description or info.name, aliases.schema()
        self._true_names = aliases.for_model({true: true for true in object_schema(info.input)["properties"]})

    async def call(self, args: object, within: Within, wait: Wait, paused: object = None) -> CallResult:
        """`paused` is what the framework has kept of `pause_for`. Without it a resumed call is its own repeat."""
        match paused:
            case {"plan_id": str(plan_id), "repeated": False, "tool": self._tool}:
                return await self.follow(plan_id, wait)
        if not isinstance(args, Mapping):
            return CallResult(state="refused", message=_NO_OBJECT)
        args = {self._true_names.get(name, name): value for name, value in args.items()}
        result: CallResult = await _ask(self._client, "call", self._tool, args, **within._asdict(), wait=wait)
        return result

    async def follow(self, plan_id: str, wait: Wait) -> CallResult:
        """Wait for a call's result while a worker has it, but not while a person does."""
        try:
            result: CallResult = await _ask(self._client, "call_result", plan_id)
            if result.state == "pending" and not result.escalation_id:
                result = await _ask(self._client, "call_result", plan_id, wait=wait)
        except PlanwardError as error:
            if error.code != "not_found":
                raise
            return CallResult(state="unknown", message=_FORGOTTEN, plan_id=plan_id)
        return result

    def pause_for(self, result: CallResult) -> dict[str, Any]:
        """What the application is told of a pending call."""
        fields = {"plan_id", "escalation_id", "repeated", "message"}
        return {"tool": self._tool, **result.model_dump(include=fields)}


def offered(client: Client | AsyncClient, only: Iterable[str] | None) -> list[OfferedTool]:
    if not isinstance(client, Client | AsyncClient):
        raise PlanwardError("invalid_input", "Give tools() a planward.Client or a planward.AsyncClient.")
    infos: dict[str, ToolInfo] = {info.name: info for info in blocking(_ask(client, "tools"))}
    names = offered_names(infos)  # of all of them, so that a tool's name does not depend on `only`
    if only is not None:
        globs = [only] if isinstance(only, str) else list(only)
        for glob in globs:
            if not any(fnmatchcase(name, glob) for name in infos):
                advice = "Write it like shop.refund or shop.*, and check the principal's `allow`."
                raise PlanwardError("not_found", f"only: {glob!r} matches no tool that this client may call. {advice}")
        infos = {name: info for name, info in infos.items() if matches(name, globs)}
    return [OfferedTool(client, info, names[name]) for name, info in infos.items()]


def call_within(scope: Scope[T], tenant: Scope[T], context: T, advice: str) -> Within:
    if not (scope_name := _name(scope, context)):
        raise no_scope(advice)
    if not (tenant_name := _name(tenant, context)) and tenant is not None:  # or it would run as nobody's work
        raise PlanwardError("invalid_input", "The `tenant` of tools() must be, or return, text, a number or a UUID.")
    return Within(scope_name, tenant_name)


def _name(source: Scope[T], context: T) -> str | None:
    found = source(context) if callable(source) else source
    # The text of any other object may hold its address, which changes with the process.
    return str(found) if isinstance(found, str | int | UUID) else None


def no_scope(advice: str) -> PlanwardError:
    need = "To recognise a repeated call, Planward needs a scope that is the same after a crash, such as a ticket's id."
    return PlanwardError("invalid_input", f"{need} {advice}")


def for_model(result: CallResult) -> str:
    """Always with the state, so that no output can pass for another state, and no other state for an output."""
    told = {"state": result.state, "message": result.message}
    if result.message.endswith("See its args."):  # an amendment too long to be in the message
        told["args"] = result.args
    if result.state == "done":
        told["output"] = result.output
    return json.dumps(told, ensure_ascii=False)


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """On a thread of its own, since this one may be running a loop."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy_context().run, lambda: asyncio.run(work)).result()


async def _ask(client: Client | AsyncClient, method: str, *args: Any, **options: Any) -> Any:
    if isinstance(client, AsyncClient):
        return await getattr(client, method)(*args, **options)
    return await asyncio.to_thread(getattr(client, method), *args, **options)
