"""A client's methods, as requests to the HTTP API. Their signatures and docstrings are the public ones."""

import sys
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from planward import calls
from planward.blobs.files import chunks_of, described
from planward.client.local_files import Location, Source, opened
from planward.client.requests import Exchange, Reply, Request, as_a_download, as_json, as_nothing, ask
from planward.contracts.commands import require_decider, require_json, require_switch
from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.files import File
from planward.contracts.limits import Limits
from planward.contracts.messages import (
    AT_REST,
    CallResult,
    Escalation,
    ExecutionEvent,
    StateChange,
    StateSnapshot,
    ToolInfo,
)
from planward.contracts.plan import ExecutionPlan
from planward.contracts.record import Decision, Erasure, PlanFilter, PlanSummary, When, erasing
from planward.contracts.segments import segment
from planward.contracts.soundness import parse_plan
from planward.contracts.values import DEEPEST, Json, json_problems

T = TypeVar("T")

LONGEST_WAIT = 55.0  # seconds in one request, which is all that the server grants
_SHORTEST_ROUND = 0.1  # seconds from one request of a wait to the next, in case the server does not wait
_PAGE = 500
# The limits are the server's to know. Here only what could not be sent is refused.
_ANY_SIZE = Limits.model_construct(plan_size=sys.maxsize, steps=sys.maxsize, depth=DEEPEST)

_as_a_snapshot = as_json(StateSnapshot.model_validate)
_as_a_plan_id: Callable[..., str] = as_json(lambda status: str(status["plan_id"]))


class Api:
    def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        scope: str | None = None,
        key: str | None = None,
        tenant: str | None = None,
        wait: float | timedelta | None = 30,
    ) -> Exchange[CallResult]:
        """Call one tool, and wait until that has ended or needs a person. A repeat gets the first call's result."""
        deadline, plan_id = calls.deadline_of(wait), str(uuid.uuid4())
        request = calls.CallRequest(tool, args, scope, key, plan_id, tenant)
        if isinstance(refused := calls.plan_of(request, _ANY_SIZE), CallResult):
            return refused
        body = request._asdict() | {"args": dict(args or {})}
        try:
            return (yield from _await_result(Request("POST", "/v1/calls", body=body, plan_id=plan_id), deadline))
        except PlanwardError as error:
            if error.code != "too_large":
                raise
            return calls.refusal(error)

    def call_result(self, plan_id: str, *, wait: float | timedelta | None = 0) -> Exchange[CallResult]:
        """Where a call stands. Unlike `call`, it waits on if the call is with a person already."""
        return _await_result(Request("GET", f"/v1/calls/{segment(plan_id)}"), calls.deadline_of(wait))

    def tools(self) -> Exchange[list[ToolInfo]]:
        """Those that the token's principal may call, each in the version that its name means."""
        return _all("/v1/tools", ToolInfo.model_validate, to_call=True)

    def submit(self, plan: ExecutionPlan | Mapping[str, Any]) -> Exchange[str]:
        """Store a plan and return its id. Submitting the same plan again changes nothing."""
        data: Json = plan.model_dump(exclude_defaults=True) if isinstance(plan, ExecutionPlan) else plan
        if not isinstance(data, Mapping) or any(json_problems(data := dict(data))):
            parse_plan(data, limits=_ANY_SIZE)  # it raises, and names each problem
        if data.get("plan_id") is None:
            data["plan_id"] = str(uuid.uuid4())
        return ask(Request("POST", "/v1/plans", body=data, plan_id=str(data["plan_id"])), _as_a_plan_id)

    def upload(
        self, source: Source, *, name: str | None = None, type: str | None = None, tenant: str | None = None
    ) -> Exchange[File]:
        """Store a file for this principal's and tenant's plans. Give its path, or bytes or a stream and a `name`."""
        with opened(source, name) as (content, name):
            file = described(name, type)
            query = {"name": file.name, "tenant": tenant}
            request = Request("POST", "/v1/files", query, upload=(chunks_of(content), file.type))
            return (yield from ask(request, as_json(File.model_validate)))

    def download(self, plan_id: str, digest: str, to: Location) -> Exchange[None]:
        """Write one of the plan's files to a path."""
        return ask(Request("GET", f"{_plan(plan_id)}/files/{segment(digest)}", download_to=to), as_a_download)

    def status(self, plan_id: str, *, at: int | None = None) -> Exchange[StateSnapshot]:
        """The plan as it stands, or as it stood after entry number `at` of its journal."""
        if at is not None:
            raise needs_redis("status(at=…)")
        return ask(Request("GET", _plan(plan_id)), _as_a_snapshot)

    def wait(self, plan_id: str, timeout: float | timedelta | None = 30) -> Exchange[StateSnapshot]:
        """The plan's status, once it has ended, is held or is escalated."""
        request, deadline = Request("GET", _plan(plan_id)), time.monotonic() + seconds_of(timeout)
        while True:
            began = time.monotonic()
            if (plan := (yield from ask(_waiting(request, deadline), _as_a_snapshot))).status in AT_REST:
                return plan
            if time.monotonic() >= deadline:
                raise still_under_way(plan_id, plan.status)
            yield max(0.0, began + _SHORTEST_ROUND - time.monotonic())

    def changes(self, plan_id: str) -> Exchange[list[StateChange]]:
        """The plan's StateChanges so far, from its journal."""
        return _all(f"{_plan(plan_id)}/changes", StateChange.model_validate)

    def events(self, plan_id: str) -> Exchange[list[ExecutionEvent]]:
        """One for each call that the plan has made."""
        return _all(f"{_plan(plan_id)}/events", ExecutionEvent.model_validate)

    def hold(self, plan_id: str, *, by: str, note: str | None = None) -> Exchange[None]:
        """Start no further call of the plan. One in flight finishes."""
        return _steer(plan_id, "hold", by, note)

    def resume(self, plan_id: str, *, by: str, note: str | None = None) -> Exchange[None]:
        """Lift a hold."""
        return _steer(plan_id, "resume", by, note)

    def cancel(self, plan_id: str, *, by: str, note: str | None = None) -> Exchange[None]:
        """End the plan once its writes in flight or in doubt are settled. What it has done stands."""
        return _steer(plan_id, "cancel", by, note)

    def rollback(self, plan_id: str, *, by: str, note: str | None = None) -> Exchange[None]:
        """Cancel the plan if it has not ended, and undo its writes, latest first."""
        return _steer(plan_id, "rollback", by, note)

    def signal(self, plan_id: str, name: str, data: Any = None) -> Exchange[None]:
        """End the steps that `wait_for` this signal, now or when they begin. `data` is their output."""
        require_json(name=name, data=data)
        yield from ask(Request("POST", f"{_plan(plan_id)}/signals/{segment(name)}", body={"data": data}), _as_a_plan_id)

    def plans(
        self,
        *,
        status: str | None = None,
        correlation_id: str | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: When | None = None,
        until: When | None = None,
        text: str | None = None,
    ) -> Exchange[list[PlanSummary]]:
        """All the plans that match, newest first. `text` is part of an id, goal, correlation id or metadata value."""
        wanted = PlanFilter.of(
            status=status,
            correlation_id=correlation_id,
            tenant=tenant,
            metadata=metadata,
            since=since,
            until=until,
            text=text,
        )
        pairs = {f"metadata.{key}": value for key, value in wanted.metadata.items()}
        return _all("/v1/plans", PlanSummary.model_validate, **_filters(wanted), **pairs)

    def decisions(self, plan_id: str) -> Exchange[list[Decision]]:
        """What people have decided about the plan, oldest first."""
        return _all(f"{_plan(plan_id)}/decisions", Decision.model_validate)

    def erase(
        self,
        plan_id: str | None = None,
        *,
        by: str,
        note: str | None = None,
        status: str | None = None,
        correlation_id: str | None = None,
        tenant: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        since: When | None = None,
        until: When | None = None,
        text: str | None = None,
    ) -> Exchange[Erasure]:
        """Remove the data of a plan that has ended, or of all that match. Ids and idempotency keys stay taken.

        It raises if the one plan cannot be erased. With filters, such plans are in the result's `refused`.
        """
        require_decider(by, note)
        wanted = erasing(
            plan_id,
            status=status,
            correlation_id=correlation_id,
            tenant=tenant,
            metadata=metadata,
            since=since,
            until=until,
            text=text,
        )
        if plan_id is None:
            return (yield from _erase_matching(wanted, note))
        yield from ask(Request("DELETE", _plan(plan_id), {"note": note}), as_nothing)
        return Erasure(erased=[plan_id], refused={}, dead_letters=[])

    def escalations(self, plan_id: str | None = None) -> Exchange[list[Escalation]]:
        """The open escalations, oldest first."""
        return _all("/v1/escalations", Escalation.model_validate, plan_id=plan_id)

    def resolve(
        self,
        escalation_id: str,
        action: str,
        *,
        by: str,
        args: Mapping[str, Any] | None = None,
        output: Any = None,
        answer: Any = None,
        note: str | None = None,
    ) -> Exchange[None]:
        """Answer an escalation with one of its `actions`. `args` replaces all of the call's arguments.

        On Redis, an approval whose `args` a rule denies fails the step, unless the call's rule has several `approvers`
        or `reviewers`. Any other refused amendment comes back as a `failed` escalation, which you can retry.
        """
        details = {"args": dict(args) if isinstance(args, Mapping) else args, "output": output, "answer": answer}
        require_decider(by, note, **details)
        body = {"action": action, "note": note, **details}
        return ask(Request("POST", f"/v1/escalations/{segment(escalation_id)}/resolve", body=body), as_nothing)

    def hold_tools(
        self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None
    ) -> Exchange[None]:
        """Stop the calls of every plan, or of a tenant's, to the tools that match a name or a glob, such as `*`."""
        require_decider(by, note, pattern=pattern)
        require_switch(pattern, tenant)
        body = {"note": note} | ({"tenant": tenant} if tenant else {})
        return ask(Request("PUT", f"/v1/stop-switches/{segment(pattern)}", body=body), as_nothing)

    def resume_tools(
        self, pattern: str, *, by: str, note: str | None = None, tenant: str | None = None
    ) -> Exchange[None]:
        """Lift a stop switch."""
        require_decider(by, note, pattern=pattern)
        require_switch(pattern, tenant)
        query = {"note": note, "tenant": tenant}
        return ask(Request("DELETE", f"/v1/stop-switches/{segment(pattern)}", query), as_nothing)


def seconds_of(timeout: float | timedelta | None) -> float:
    return float("inf") if timeout is None else parse_duration(timeout).total_seconds()


def still_under_way(plan_id: str, status: str) -> PlanwardError:
    hint = " Is a worker running?" if status == "queued" else ""
    return PlanwardError("wait_timeout", f"Plan {quoted(plan_id, 210)} is still {status}.{hint}")


def needs_redis(method: str) -> PlanwardError:
    return PlanwardError("invalid_config", f"{method} needs a client with a Redis URL: the HTTP API does not have it.")


def _plan(plan_id: str) -> str:
    return f"/v1/plans/{segment(plan_id)}"


def _steer(plan_id: str, command: str, by: str, note: str | None) -> Exchange[None]:
    require_decider(by, note)
    yield from ask(Request("POST", f"{_plan(plan_id)}/{command}", body={"note": note}), _as_a_plan_id)


def _all(path: str, item: Callable[[Json], T], **query: Any) -> Exchange[list[T]]:
    found: list[T] = []
    as_a_page = as_json(lambda page: ([item(one) for one in page["items"]], page["next"]))
    while True:
        items, query["after"] = yield from ask(Request("GET", path, query | {"limit": _PAGE}), as_a_page)
        found += items
        if query["after"] is None:
            return found


def _filters(wanted: PlanFilter) -> dict[str, Json]:
    """Without the metadata, which a query and a body spell differently."""
    times = {"since": wanted.since and wanted.since.isoformat(), "until": wanted.until and wanted.until.isoformat()}
    exact = {"status": wanted.status, "correlation_id": wanted.correlation_id, "tenant": wanted.tenant}
    return exact | times | {"q": wanted.text}


def _erase_matching(wanted: PlanFilter, note: str | None) -> Exchange[Erasure]:
    body = _filters(wanted) | {"metadata": dict(wanted.metadata), "note": note}
    done = Erasure(erased=[], refused={}, dead_letters=[])
    as_a_page = as_json(lambda page: (Erasure.model_validate(page), page["next"]))
    while True:
        page, body["after"] = yield from ask(Request("POST", "/v1/erasures", body=dict(body)), as_a_page)
        done.erased.extend(page.erased)
        done.refused.update(page.refused)
        done.dead_letters.extend(page.dead_letters)
        if body["after"] is None:
            return done


def _waiting(request: Request, deadline: float) -> Request:
    return replace(request, wait=max(0.0, min(deadline - time.monotonic(), LONGEST_WAIT)))


def _as_a_result(reply: Reply) -> tuple[CallResult, bool]:
    """And whether the server's wait ran out with no news."""
    return as_json(CallResult.model_validate)(reply), "retry-after" in reply.headers


def _await_result(request: Request, deadline: float) -> Exchange[CallResult]:
    before: CallResult | None = None
    while True:
        began = time.monotonic()
        result, ran_out = yield from ask(_waiting(request, deadline), _as_a_result, may_have_come=before is not None)
        # The server takes an escalation that was opened between two requests for one that the caller knows of.
        is_news = before and result.escalation_id not in (None, before.escalation_id)
        if not ran_out or is_news or time.monotonic() >= deadline:
            return result
        before = result
        yield max(0.0, began + _SHORTEST_ROUND - time.monotonic())
